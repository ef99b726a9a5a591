"""`check` on SoftHSM: each kind of damage is named with its remedy, and nothing is changed."""

import json
import shutil
import sqlite3
import time
from contextlib import closing

import pytest

from aacp_protocol.keys import encode_jwks
from aacp_signer import suspensions
from aacp_signer.anchor import Anchor
from aacp_signer.check import published, survey, tokens
from aacp_signer.check.survey import Survey
from aacp_signer.config import load_config
from aacp_signer.dev import directory as dev
from aacp_signer.files import file_lock
from aacp_signer.keys.making import label_prefix
from aacp_signer.settings import DAY, HOUR
from aacp_signer.store.records import KeyIntent
from aacp_signer.store.store import Store
from tests.harness import Deployment
from tests.keys import softhsm
from tests.keys.world import BANK


@pytest.fixture(scope="module")
def pristine(tmp_path_factory):
    return Deployment(tmp_path_factory.mktemp("pristine"))


@pytest.fixture
def own(pristine, tmp_path):
    directory = shutil.copytree(pristine.dir, tmp_path / "copy")
    return Deployment(
        directory, config=dev.write_files(directory, dict.fromkeys(dev.DEFAULT_PORTS, 0) | {"http": None})
    )


@pytest.fixture
def store(own):
    with closing(Store.open(load_config(own.config))) as opened:
        yield opened


def check(deployment):
    """Each problem as one text, with its remedy."""
    status, out, _ = softhsm.command({}, "check", "--json", "--config", deployment.config)
    report = json.loads(out)
    problems = [each for each in report["findings"] if each["severity"] == "problem"]
    assert status == bool(problems) == (not report["ok"]) and all(each["mend"] for each in problems)
    return [f"{each['area']}: {each['text']} {each['mend']}" for each in problems]


def expect(problems, *wanted):
    """One problem for each tuple of phrases, and no other."""
    matches = [[text for text in problems if all(words in text for words in each)] for each in wanted]
    assert sorted(text for texts in matches for text in texts) == sorted(problems) and all(matches), problems


def execute(deployment, script=""):
    with closing(sqlite3.connect(deployment.dir / "state/signer.db")) as database:
        database.executescript(script)
        return list(database.iterdump())


def test_a_sound_deployment_passes_and_is_left_as_it_was(own, elsewhere):
    elsewhere(softhsm.on_token, own.config, "generate", "the payroll key", "ES256")

    def everything():
        anchor = [path.read_bytes() for path in sorted((own.dir / "state/anchor").iterdir())]
        return execute(own), anchor, sorted(path.name for path in own.dir.glob("tokens/*/*.object"))

    before, done = everything(), own.cli("check")
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "All is well."), done
    assert "left alone: 1" in done.stdout and "Nothing listens" in done.stdout
    assert everything() == before


def test_a_running_service_is_compared_too(service):
    _, out, _ = softhsm.command({}, "check", "--config", service.config)
    assert out == "All is well.\n"


def test_missing_swapped_unknown_and_half_made_keys(own, store, elsewhere):
    state = store.state()
    (active, successor), trust_key = state.keys.values(), state.trust_key
    stray, half_made = label_prefix(state) + "0" * 16, label_prefix(state) + "1" * 16
    for key in (active, successor, trust_key):
        elsewhere(softhsm.on_token, own.config, "destroy", key.label, "")
    for label in (successor.label, stray, half_made):
        elsewhere(softhsm.on_token, own.config, "generate", label, "ES256")
    with store.write() as transaction:
        transaction.save(KeyIntent(half_made, "dev", time.time() - HOUR))
    expect(
        check(own),
        (f"active key {active.kid}", "0 private keys", f"keys revoke {active.kid}"),
        (f"prepared key {successor.kid}", "not the registered key"),
        (f"trust key {trust_key.kid}", "trust roll --compromised"),
        (stray, "the store does not know it"),
        (half_made, "half-made", "aacp-signer init"),
    )
    elsewhere(softhsm.command, {}, "init", "--config", own.config)
    assert sorted(elsewhere(softhsm.on_token, own.config, "labels")) == sorted([successor.label, stray])


def test_a_token_is_probed_before_there_is_a_store(own):
    shutil.rmtree(own.dir / "state")
    own.configure({"token": {"private_template": {"extractable": True}}})
    objects = sorted(own.dir.glob("tokens/*/*.object"))
    expect(check(own), ("store:", "aacp-signer init"), ("safe ES256 key", "EXTRACTABLE", "private_template"))
    assert sorted(own.dir.glob("tokens/*/*.object")) == objects and not (own.dir / "state/signer.db").exists()


def test_a_wrong_pin_a_changed_policy_and_a_lost_anchor(own):
    (own.dir / "pin").write_text("not the pin")
    own.configure({"issuers": {"dev": {"algorithm": "EdDSA"}}})
    shutil.rmtree(own.dir / "state/anchor")
    expect(check(own), ("token:", "refused the PIN"), ("policy for issuer dev",), ("There is no anchor",))


def test_a_token_that_does_not_answer_is_given_up_on(own, monkeypatch):
    monkeypatch.setattr(survey, "_patience", lambda order: 1)
    # Every login waits for this lock.
    with file_lock(own.dir / "state/token.lock"):
        expect(check(own), ("token:", "no answer within 1 s"))


def test_a_restored_store_is_reported_but_not_halted(own):
    config = load_config(own.config)
    backup = config.sqlite_path.read_bytes()
    with closing(Store.open(config)) as store:
        with store.write() as transaction:
            suspensions.suspend(transaction, "thief.example", "kim", time.time())
        Anchor(config.anchor_path).record(store)
    config.sqlite_path.write_bytes(backup)
    before = execute(own)
    expect(check(own), ("anchor:", "store recover"))
    assert execute(own) == before


def test_edited_rows(own, store):
    kid = store.state().active["dev"].kid
    execute(
        own,
        "UPDATE keys SET jwk = json_set(jwk, '$.nbf', 0) WHERE state = 'active';"
        "UPDATE keys SET state = 'retired', retired_at = strftime('%s') WHERE state = 'prepared';"
        "INSERT INTO suspensions VALUES ('victim.example', 'nobody', 0)",
    )
    expect(
        check(own),
        ("log:", kid),
        ("log:", "the state of key"),
        ("no successor",),
        ("log:", "victim.example"),
        ("published:", "does not list"),
    )


def test_an_edited_entry_and_a_forged_history(own):
    execute(
        own,
        "UPDATE entries SET body = x'7b7d' WHERE log_index = 1; UPDATE histories SET token = token || 'A'",
    )
    expect(check(own), ("log:", "audit verify"), ("published:", "does not verify"))


def test_a_key_that_outlived_its_grace_or_came_back(world):
    first = world.active
    world.rotate(now=True, force=True)

    def findings(running=True):
        seen = Survey(world.token.serial, [*world.token.labels(), first.label], {}, [])
        found = tokens.compare_evidence_keys(seen, world.state, world.state, world.now, running=running)
        return [(each.severity, each.text.partition(BANK)[2][:19]) for each in found]

    assert findings() == []
    world.now += HOUR
    assert findings() == [("problem", " has not been destr")] and findings(running=False)[0][0] == "note"
    world.tick()
    assert findings() == [("problem", " is on the token ag")]


def test_a_stale_answer_or_an_expired_history_is_noticed(world):
    def served():
        keys = [key.jwk for key in world.state.keys.values() if key.live]
        return encode_jwks(keys), world.state.histories[BANK].token.encode()

    old_state, old_answer, revoked = world.state, served(), world.active.kid
    world.revoke(revoked)
    for answer in (old_answer, served()):
        assert not list(published.compare_served(answer, old_state, world.state, BANK))
    stale = [each.text for each in published.compare_served(old_answer, world.state, world.state, BANK)]
    expect(stale, ("An old key history",), (revoked,), (world.prepared[0].kid,))
    expect([each.text for each in published.check_history(world.state, BANK, world.now + DAY)], ("expired",))
