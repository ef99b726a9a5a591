"""Rotation, revocation and the trust key, one behaviour at a time, on a moved clock."""

import pytest

from aacp_client.verifier import UnverifiableEvidenceError
from aacp_protocol.errors import InputError
from aacp_signer.keys import publication, schedule
from aacp_signer.settings import DAY, HOUR
from aacp_signer.suspensions import parse_caller
from tests.keys.world import BANK, FRONT_END, OPERATOR, START, refused


def kids(jwks):
    return [jwk.kid for jwk in jwks]


def key_set(world):
    return kids(publication.current_keys(world.state, BANK, world.now))


def test_a_key_from_publication_to_destruction(world):
    first, (second,) = world.active, world.prepared
    assert key_set(world) == kids(world.history().keys) == [first.kid, second.kid]
    assert (first.jwk.nbf, first.jwk.exp) == (START - 30, None)

    world.tick(30 * DAY - 1)
    signed = world.sign()
    assert signed.entry.kid == first.kid
    world.tick(1)
    assert world.sign().entry.kid == second.kid and len(world.prepared) == 1
    assert world.state.keys[first.kid].jwk.exp == world.now + HOUR + 30

    world.tick(HOUR - 1)
    assert first.label in world.token.keys
    world.tick(1)
    assert first.label not in world.token.keys and first.kid in key_set(world)
    world.tick(DAY)
    assert first.kid not in key_set(world)
    assert first.kid in kids(publication.keys_at(world.state, BANK, world.verify(signed)[0].confirmed_at))
    assert world.events(first.kid) == [
        ("prepared", "command:init"),
        ("activated", "command:init"),
        ("retired", "schedule"),
        ("destroyed", "schedule"),
    ]


def test_a_service_that_was_off_for_many_periods_comes_back_signing(world):
    before, (successor,) = world.sign(), world.prepared
    world.now += 400 * DAY
    world.restart()
    at_once = world.sign()
    assert not world.tick() and not world.tick(1)
    assert world.active.kid == successor.kid and len(world.state.keys) == 3
    world.verify(before, at_once, world.sign())


def test_the_window_covers_the_longest_lifetime_that_was_ever_allowed(world):
    world.configure(max_lifetime="20h")
    signed = world.sign(lifetime=20 * HOUR)
    world.configure(max_lifetime="1m", rotation={"overlap": "1m"})
    world.rotate(now=True, force=True)
    world.tick(20 * HOUR)
    assert signed.entry.kid in key_set(world)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"max_lifetime": "2d"}, "must overlap for the longest evidence lifetime"),
        ({"rotation": {"overlap": "59m"}}, r"overlap \(59m\) is shorter than max_lifetime \(1h\)"),
        ({"rotation": {"cache_time": "1h"}}, "must be longer than cache_time"),
        ({"rotation": {"period": "30m"}}, "must be at least lead_time"),
    ],
)
def test_a_policy_that_would_break_verification_is_refused_with_the_reason(world, change, words):
    with pytest.raises(ValueError, match=words):
        world.configure(**change)


def test_rotate_waits_for_the_lead_time_unless_forced(world):
    first, (second,) = world.active, world.prepared
    with refused("SUCCESSOR_TOO_YOUNG", "--force"):
        world.rotate(now=True)
    assert world.rotate() == world.rotate() == START + HOUR
    world.restart()
    world.tick(HOUR - 1)
    assert world.active == first
    world.tick(1)
    assert world.events(second.kid)[1:] == [("booked", OPERATOR), ("activated", OPERATOR)]

    world.tick(HOUR)
    assert world.active.kid == second.kid, "one booking is one rotation"
    for options in ({"now": True}, {"now": True, "force": True}):
        (successor,) = world.prepared
        assert world.rotate(**options) is None and world.active.kid == successor.kid
        assert world.prepared[0].kid in kids(world.history().keys)


def test_a_repeated_rotation_does_not_rotate_twice(world):
    first, (second,) = world.active, world.prepared
    for _ in range(2):
        world.keys.rotate(BANK, at_once=True, force=True, active_kid=first.kid, actor=OPERATOR)
    assert world.active.kid == second.kid


@pytest.mark.parametrize("loss", ["revoked", "algorithm"])
def test_a_booking_outlasts_its_successor(world, loss):
    first = world.active
    world.rotate()
    world.revoke(world.prepared[0].kid) if loss == "revoked" else world.configure(algorithm="EdDSA")
    world.tick()
    world.tick(HOUR)
    second = world.active
    assert second.kid != first.kid and world.events(second.kid)[-1] == ("activated", OPERATOR)
    world.tick(HOUR)
    world.tick(HOUR)
    assert world.active == second


def test_the_algorithm_changes_at_the_next_rotation(world):
    old, (standby,) = world.sign(), world.prepared
    world.tick(30 * DAY - 10)
    world.configure(algorithm="EdDSA")
    world.tick()
    world.tick(HOUR - 1)
    assert world.active.jwk.alg == "ES256", "the period is over, but not the new successor's lead time"
    assert schedule.standby(world.state, BANK).kid == standby.kid
    world.tick(1)
    assert world.active.jwk.alg == "EdDSA"
    world.tick(HOUR)
    assert [key.jwk.alg for key in world.prepared] == ["EdDSA"]
    world.verify(old, world.sign())


def test_the_lead_time_begins_only_when_a_signed_history_lists_the_key(make_world):
    world = make_world(separate_trust_token=True)
    world.trust_token.down = True
    world.tick(30 * DAY)
    second = world.active
    assert "cannot sign the key history" in world.tick(90 * DAY)[0] and world.active == second
    world.trust_token.down = False
    world.tick()
    world.tick(HOUR - 1)
    assert world.active == second
    world.tick(1)
    assert world.active != second


def test_a_full_token_delays_rotation_but_not_signing(world):
    first = world.active
    world.token.room = len(world.token.keys)
    assert "full" in world.tick(30 * DAY)[0]
    assert world.sign().entry.kid == first.kid and not world.state.intents
    world.token.room += 1
    assert not world.tick(30) and world.active.kid != first.kid


@pytest.mark.parametrize("reason", ["superseded", "compromised"])
def test_revoking_the_active_key_switches_at_once(world, reason):
    signed, (successor,) = world.sign(), world.prepared
    world.revoke(signed.entry.kid, reason)
    assert world.sign().entry.kid == successor.kid and len(world.prepared) == 1
    listed = [key_set(world), kids(publication.keys_at(world.state, BANK, START))]
    if reason == "superseded":
        assert world.verify(signed) and all(signed.entry.kid in each for each in listed)
    else:
        assert not any(signed.entry.kid in each for each in listed)
        with pytest.raises(UnverifiableEvidenceError, match="compromised"):
            world.verify(signed)


def test_a_compromise_is_never_taken_back_or_made_later(world):
    kid = world.active.kid
    world.tick(40 * DAY)
    steps = [("superseded", None, None), ("compromised", 20, 20), ("compromised", 30, 20)]
    for reason, since, began in [*steps, ("superseded", None, 20), ("compromised", None, 0)]:
        world.revoke(kid, reason, since and START + since)
        assert world.history().keys[0].revoked.since == (None if began is None else START + began)
    with refused("MALFORMED_INPUT", "future"):
        world.revoke(kid, since=world.now + 1)
    with refused("UNKNOWN_KEY"):
        world.revoke("-" + "a" * 42)


def test_a_signature_in_flight_is_made_again_when_its_key_is_revoked(world):
    first, (second,) = world.active, world.prepared
    world.token.meanwhile = lambda: world.revoke(first.kid)
    assert world.sign().entry.kid == second.kid


@pytest.mark.parametrize("caller", [FRONT_END.identity, f"sha256:{FRONT_END.fingerprint}"])
def test_a_signature_in_flight_is_dropped_when_its_caller_is_suspended(world, caller):
    world.token.meanwhile = lambda: world.suspend(caller)
    with refused("CALLER_SUSPENDED"):
        world.sign()


@pytest.mark.parametrize(
    "spelling", ["{}", "sha256:{}", "SHA256 Fingerprint={}", " sha256 Fingerprint={}\r\n"]
)
def test_a_fingerprint_is_read_as_tools_print_it(spelling):
    for digits in ("ab" * 32, ":".join(["AB"] * 32)):
        assert parse_caller(spelling.format(digits)) == "sha256:" + "ab" * 32
    with refused("MALFORMED_INPUT", "all 64 hex digits"):
        parse_caller(spelling.format("ab" * 20))


def test_a_revocation_is_reported_before_a_slow_token_has_replaced_every_key(make_world):
    world = make_world({"issuers": {"shop": {"url": "https://shop.example"}}})

    def dawdle():
        world.now += 11

    generate = world.token.generate
    world.token.generate = lambda *arguments: dawdle() or generate(*arguments)
    revoked = world.keys.revoke([BANK, "shop"], None, "compromised", None, OPERATOR)
    assert len(revoked) == 4 and not any(map(world.state.history_lags, [BANK, "shop"]))
    assert list(world.state.active) == [BANK]
    world.tick()
    assert sorted(world.state.active) == [BANK, "shop"]


def test_revocation_commits_while_the_token_is_down_and_the_outage_leaves_no_litter(world):
    first, (second,) = world.active, world.prepared
    world.token.down = True
    world.revoke(first.kid)
    assert world.active.kid == second.kid and world.state.history_lags(BANK)
    assert first.kid not in key_set(world)
    for _ in range(50):
        assert world.tick(60)
    assert len(world.state.intents) == 1

    world.token.down = False
    assert not world.tick(1)
    assert world.history().keys[0].compromised and len(world.prepared) == 1 and not world.state.intents
    assert first.label not in world.token.keys


@pytest.mark.parametrize("revoked", ["on the stolen token", "with no token", "on the new token"])
def test_a_stolen_token_is_left_behind(world, revoked):
    stolen = world.token
    stolen.down = revoked == "with no token"
    if revoked == "on the new token":
        world.replace_token()
    world.revoke(None)
    if world.token is stolen:
        world.replace_token()
    with refused("WRONG_KEY_STATE", "--compromised"):
        world.roll()
    world.roll(compromised=True)

    with pytest.raises(InputError, match="not by the trust key"):
        world.history()
    world.pinned = world.state.trust_key.jwk
    world.verify(world.sign())
    held_by_thief = {key.jwk.kid for key in stolen.keys.values()}
    assert all(key.compromised == (key.kid in held_by_thief) for key in world.history().keys)
    assert not world.tick(1) and len(world.prepared) == 1


def test_evidence_outlasts_a_token_that_was_merely_lost(world):
    old = world.sign()
    world.replace_token()
    world.roll(compromised=True)
    world.pinned = world.state.trust_key.jwk
    world.verify(old, world.sign())
    assert world.history().keys[0].revoked.reason == "superseded"


def test_a_key_on_another_token_is_looked_for_ever_less_often(world):
    old = world.token
    world.replace_token()
    world.revoke(None)
    world.roll(compromised=True)
    for _ in range(200):
        world.tick(1)
    assert world.token.calls["destroy"] <= 3 * 10

    world.token.keys |= old.keys
    world.tick(HOUR)
    assert not old.keys.keys() & world.token.keys.keys()


def test_the_first_pin_follows_every_roll_over_and_old_trust_keys_are_destroyed(world):
    signed = world.sign()
    for _ in range(3):
        old = world.state.trust_key
        world.roll()
        assert world.history().trust_key == world.state.trust_key.jwk != old.jwk
        world.tick()
        assert old.label not in world.token.keys and world.events(old.kid)[-1] == ("destroyed", "schedule")
    world.verify(signed)


def test_a_key_that_was_dated_by_a_wrong_clock_signs_again(world):
    world.tick(3000 * DAY)
    world.tick(30 * DAY)
    early = world.sign()
    world.now = START + DAY
    with refused("CLOCK_SKEWED"):
        world.sign()
    world.tick()
    world.verify(early, world.sign())
    assert schedule.next_rotation(world.state, BANK) == world.now + 30 * DAY
