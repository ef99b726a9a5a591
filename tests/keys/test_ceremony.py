"""The manual policy: people make, activate and destroy keys, and the service only signs."""

import json
from itertools import count

import pytest
import tomli_w

from aacp_client.errors import SignerError
from aacp_protocol.history import follow_endorsements
from aacp_protocol.keys import parse_jwk
from aacp_signer.hsm.token import KeyMissingError
from aacp_signer.settings import DAY, HOUR
from tests.client.support import decision
from tests.harness import merged
from tests.keys import softhsm
from tests.keys.world import BANK, Crash, refused

MANUAL = {"rotation": {"policy": "manual"}}


@pytest.fixture
def world(make_world):
    return make_world({"issuers": {BANK: MANUAL, "shop": MANUAL | {"url": "https://shop.example"}}})


def activated(world):
    ceremony = world.ceremony()
    return ceremony.activate(ceremony.prepare(BANK).kid, force=True)


def test_each_step_is_taken_by_hand_and_audited(world):
    assert not world.state.keys
    first = activated(world)
    signed, second = world.sign(), world.ceremony().prepare(BANK)
    assert second.kid in [key.kid for key in world.history().keys]
    world.tick(HOUR - 1)
    with refused("SUCCESSOR_TOO_YOUNG", "--force"):
        world.ceremony().activate(second.kid, force=False)
    for kid, words in ((first.kid, "Activate another"), (second.kid, "Revoke it")):
        with refused("WRONG_KEY_STATE", words):
            world.ceremony().destroy(kid)

    world.tick(1)
    for _ in range(2):
        world.ceremony().activate(second.kid, force=False)
        world.ceremony().destroy(first.kid)
    assert first.label not in world.token.keys
    assert [each.kid for each in world.verify(signed, world.sign())] == [first.kid, second.kid]
    steps = ("prepared", "activated", "retired", "destroyed")
    assert world.events(first.kid) == [(step, "kim") for step in steps]
    with refused("WRONG_KEY_STATE", "never sign again"):
        world.ceremony().activate(first.kid, force=True)


def test_the_service_neither_makes_nor_destroys_anything(world):
    first, old_trust_key = activated(world), world.state.trust_key
    second = world.ceremony().prepare(BANK)
    world.roll()
    world.token.calls.clear()

    world.revoke(first.kid)
    assert world.sign().entry.kid == second.kid
    for _ in range(3):
        assert not world.tick(100 * DAY)
        world.restart()
    with refused("WRONG_KEY_STATE", "ceremony"):
        world.rotate(now=True, force=True)
    assert world.verify(world.sign()) and world.token.calls.keys() == {"sign"}

    world.ceremony().destroy(old_trust_key.kid)
    assert old_trust_key.label not in world.token.keys
    with refused("WRONG_KEY_STATE", "roll-trust"):
        world.ceremony().destroy(world.state.trust_key.kid)


def test_a_replica_that_starts_does_not_spoil_a_ceremony(world):
    ceremony, world.token.meanwhile = world.ceremony(), world.restart
    assert [ceremony.prepare(BANK)] == world.prepared


def test_revoking_a_spare_key_activates_nothing(world):
    spare, _ = world.ceremony().prepare(BANK), world.ceremony().prepare(BANK)
    world.revoke(spare.kid)
    assert world.active is None


def test_a_key_that_cannot_sign_is_not_activated(world):
    first, second = activated(world), world.ceremony().prepare(BANK)
    del world.token.keys[second.label]
    with pytest.raises(KeyMissingError):
        world.ceremony().activate(second.kid, force=True)
    assert world.active == first


def test_a_key_is_adopted_once_and_never_one_of_ours(world):
    token, own = world.token, activated(world)
    token.generate("ours", "ES256")
    token.generate("edwards", "EdDSA")
    key = world.ceremony().adopt(BANK, "ours")
    assert world.events(key.kid) == [("adopted", "kim")]
    trust_label = world.state.trust_key.label
    token.keys |= {"copy": token.keys["ours"], "trust copy": token.keys[trust_label]}
    for issuer, label, words in [
        (BANK, "ours", "already the prepared key"),
        ("shop", "ours", "of issuer bank"),
        ("shop", "copy", "of issuer bank"),
        ("shop", own.label, "made by aacp-signer"),
        (BANK, trust_label, "made by aacp-signer"),
        (BANK, "trust copy", "a trust key"),
        (BANK, "edwards", "algorithm of issuer bank is ES256"),
    ]:
        with refused("WRONG_KEY_STATE", words):
            world.ceremony().adopt(issuer, label)
    world.revoke(key.kid)
    with refused("WRONG_KEY_STATE", "already the retired key"):
        world.ceremony().adopt(BANK, "ours")


def test_an_adopted_key_is_destroyed_only_by_hand_and_no_other_in_its_place(world):
    world.token.generate("ours", "ES256")
    key, original = world.ceremony().adopt(BANK, "ours"), world.token.keys["ours"]
    world.revoke(key.kid)
    del world.token.keys["ours"]
    world.token.generate("ours", "ES256")
    with refused("WRONG_KEY_STATE", "The label is still"):
        world.ceremony().adopt(BANK, "ours")
    with refused("WRONG_KEY_STATE", "Nothing was destroyed"):
        world.ceremony().destroy(key.kid)

    world.token.keys["ours"] = original
    world.configure(rotation={"policy": "scheduled"})
    world.tick(DAY)
    assert "ours" in world.token.keys
    with refused("WRONG_KEY_STATE", "rotate on schedule"):
        world.ceremony().prepare(BANK)
    world.ceremony().destroy(key.kid)
    assert "ours" not in world.token.keys


@pytest.mark.parametrize("step", [lambda c: c.prepare(BANK), lambda c: c.roll_trust(compromised=False)])
def test_the_next_ceremony_sweeps_what_a_crash_left(world, step):
    for edge in count():
        ceremony, world.fuse.left = world.ceremony(), edge
        try:
            step(ceremony)
            break
        except Crash:
            world.ceremony()
            state = world.state
            assert set(world.token.keys) <= {key.label for key in (*state.keys.values(), *state.trust_keys)}
    world.fuse.left = None
    assert edge >= 8


def test_the_commands_on_softhsm_with_their_own_pin(deploy, elsewhere):
    own = deploy({"issuers": {"dev": MANUAL}}, start=False)
    own.start(wait=False)
    # The people at the ceremony cannot read the service's PIN.
    config = own.dir / "ceremony.toml"
    config.write_text(tomli_w.dumps(merged(own.settings, {"token": {"pin_file": "unreadable"}})))
    env = {"AACP_SIGNER_CONFIG": str(config), "OFFICER": (own.dir / "pin").read_text()}

    def run(*arguments, status=0, pin=("--pin-env", "OFFICER")):
        found, out, err = elsewhere(softhsm.command, env, *arguments, *pin)
        assert found == status, err
        return err if status else out.strip()

    assert "cannot read the PIN" in run("ceremony", "prepare", status=78, pin=())
    assert "either --pin-file" in run("ceremony", "prepare", "--pin-file", "pin", status=2)
    assert "no [trust.token]" in run("ceremony", "prepare", "--trust-pin-env", "OFFICER", status=2)
    pinned = parse_jwk(run("init", pin=("--pin-file", own.dir / "pin")))
    first = run("ceremony", "prepare")
    run("ceremony", "activate", first, "--force")

    for label, template, words in [
        ("leaky", {"extractable": True}, "NEVER_EXTRACTABLE is not true"),
        ("versatile", {"derive": True}, "DERIVE is true"),
    ]:
        elsewhere(softhsm.make_unsafe_key, own.config, label, template)
        assert words in run("ceremony", "adopt", label, status=1)
    assert "0 private keys labelled 'typo'" in run("ceremony", "adopt", "typo", status=1)
    second = elsewhere(softhsm.on_token, own.config, "generate", "from the ceremony", "ES256").jwk.kid
    assert run("ceremony", "adopt", "from the ceremony") == second

    own.wait_until_ready()
    with own.client(timeout=60) as client:
        assert client.sign(**decision()).kid == first
        run("ceremony", "activate", "--force", second)
        assert client.sign(**decision()).kid == second
        with pytest.raises(SignerError, match="ceremony roll-trust"):
            client.roll_trust_key()
        run("ceremony", "destroy", first)
        rolled = parse_jwk(run("ceremony", "roll-trust"))
        assert follow_endorsements(pinned, [client.list_trust_keys().keys[-1].endorsement])[-1] == rolled

    for kid in ("-" + "a" * 42, "--" + "a-" * 20 + "h", "-h_-" + "9" * 39):
        for step in ("activate", "destroy"):
            assert f"No issuer has the key '{kid}'" in run("ceremony", step, kid, status=1)

    run("ceremony", "prepare")
    labels = elsewhere(softhsm.on_token, own.config, "labels")
    assert len(labels) == 5 and {"leaky", "versatile", "from the ceremony"} < set(labels)
    assert json.loads(softhsm.command({}, "check", "--json", "--config", own.config)[1])["ok"]
