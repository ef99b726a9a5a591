import itertools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from aacp_client.keysource import ResolvedKey, StaticKeySource
from aacp_client.verifier import DeniedError, Policy, Rule, Verifier
from aacp_protocol.descriptor import parse_descriptor
from aacp_protocol.encoding import digest, format_time
from aacp_protocol.keys import Revocation
from tests.acting.support import AUDIENCE, ISSUER, PAYMENT, Clock, SoftIssuer, outcome, with_header

ACTION = parse_descriptor(PAYMENT)
OTHER = digest(b"other")
OTHER_ID = "00000000-0000-4000-8000-000000000000"

# One fault for each check of steps 3 to 8, in the protocol's order.
FAULTS = [
    ({"action_digest": OTHER}, "mismatched"),
    ({"subject": "mallory"}, "mismatched"),
    ({"audience": "https://other.example"}, "diverted"),
    ({"handoff_digests": [OTHER]}, "diverted"),
    ({"decision": "denied"}, "denied"),
    ({"age": 301}, "stale"),
    ({"age": -31}, "stale"),
    ({"challenge": OTHER}, "replay"),
    ({"loa": 1}, "insufficient-assurance"),
    ({"method": "sms"}, "insufficient-assurance"),
    ({"rendering_digest": None}, "unexercised"),
    ({"rendering_digest": OTHER}, "mismatched"),
]
POLICY = Policy({"financial": Rule(min_loa=2, methods={"passkey"})})


def attempt(issuer, verifier, action=ACTION, **changes):
    token = issuer.sign(verifier.issue(action, subject="alice"), action, **changes)
    return outcome(verifier.verify, token, action, subject="alice")


@pytest.mark.parametrize("format", ["jws", "cose"])
def test_evidence_verifies_once(issuer, format):
    verifier = issuer.verifier(policy=POLICY)
    request = verifier.issue(PAYMENT, subject="alice")
    assert request.min_loa == 2
    token = issuer.sign(request, ACTION, format=format)
    verified = verifier.verify(token, PAYMENT, subject="alice")
    assert (verified.evidence.request_id, verified.issuer_url) == (request.request_id, ISSUER)
    assert outcome(verifier.verify, token, ACTION, subject="alice") == "replay"


@pytest.mark.parametrize("format", ["jws", "cose"])
def test_the_first_failure_is_the_outcome(issuer, format):
    for (first, expected), (second, _) in itertools.combinations_with_replacement(FAULTS, 2):
        result = attempt(issuer, issuer.verifier(policy=POLICY), format=format, **second | first)
        assert result == expected, (first, second)


@pytest.mark.parametrize("fault", [fault for fault, expected in FAULTS if expected != "denied"])
def test_a_failure_leaves_the_request_open(issuer, fault):
    verifier = issuer.verifier(policy=POLICY)
    request = verifier.issue(ACTION, subject="alice")
    assert (
        outcome(verifier.verify, issuer.sign(request, ACTION, **fault), ACTION, subject="alice") != "verified"
    )
    assert outcome(verifier.verify, issuer.sign(request, ACTION), ACTION, subject="alice") == "verified"


def test_steps_one_and_two(issuer, clock):
    verifier, stranger = issuer.verifier(), SoftIssuer(clock)
    request = verifier.issue(ACTION, subject="alice")
    good = issuer.sign(request, ACTION, subject="mallory")
    header = {"alg": "ES256", "kid": issuer.jwk.kid, "typ": "aacp-evidence+jws"}
    spaced = with_header("x.IHt9.x", header, issuer.signature)
    cases = [
        (None, "absent"),
        ("", "absent"),
        (b"\xef\xbb\xbf\r\n", "absent"),
        ("not a token", "invalid"),
        ("x" * 100_000, "invalid"),
        (with_header(good, header | {"alg": "none"}), "invalid"),
        (with_header(good, header | {"alg": "EdDSA"}, issuer.signature), "invalid"),
        (with_header(good, header, stranger.signature), "invalid"),
        (spaced, "invalid"),
        (stranger.sign(request, ACTION), "unverifiable"),
        (with_header(spaced, header | {"kid": stranger.jwk.kid}), "unverifiable"),
        (with_header(good, header, issuer.signature), "mismatched"),
    ]
    assert [outcome(verifier.verify, token, ACTION, subject="alice") for token, _ in cases] == [
        e for _, e in cases
    ]


@pytest.mark.parametrize(
    ("window", "expected"),
    [
        ({"nbf": int(Clock.now), "exp": int(Clock.now)}, "verified"),
        ({"nbf": int(Clock.now) + 1}, "unverifiable"),
        ({"exp": int(Clock.now) - 1}, "unverifiable"),
        ({"revoked": Revocation(int(Clock.now) + 99, "superseded")}, "verified"),
        ({"revoked": Revocation(int(Clock.now) + 99, "compromised")}, "unverifiable"),
    ],
)
def test_the_key_must_have_been_good(clock, window, expected):
    issuer = SoftIssuer(clock, **window)
    assert attempt(issuer, issuer.verifier()) == expected


def test_a_window_miss_asks_the_key_source_again(issuer, clock):
    class Outdated:
        def resolve(self, kid, confirmed_at, issuers=None):
            return ResolvedKey(
                issuer.jwk if confirmed_at == clock.now else replace(issuer.jwk, exp=1), ISSUER
            )

    assert attempt(issuer, issuer.verifier(keys=Outdated())) == "verified"


@pytest.mark.parametrize(
    ("dialog", "wait", "expected"),
    [
        (0, 300, "verified"),
        (0, 301, "stale"),
        (600, 300, "verified"),
        (700, 201, "stale"),
        (-30, 0, "verified"),
    ],
)
def test_time_limits(issuer, clock, dialog, wait, expected):
    verifier = issuer.verifier()
    request = verifier.issue(ACTION, subject="alice")
    token = issuer.sign(request, ACTION, age=-dialog)
    clock.now += max(dialog, 0) + wait
    assert outcome(verifier.verify, token, ACTION, subject="alice") == expected


def test_an_expired_descriptor_is_stale(issuer, clock):
    action = parse_descriptor(PAYMENT | {"expires": format_time(clock.now - 1)})
    assert attempt(issuer, issuer.verifier(), action) == "stale"


def test_lifetime_and_assurance_come_from_the_verifiers_copy(issuer):
    verifier = issuer.verifier()
    request = replace(
        verifier.issue(ACTION, subject="alice", lifetime=10, min_loa=4), lifetime=999, channel=None
    )
    for changes, expected in [({"age": 11, "loa": 4}, "stale"), ({"loa": 3}, "insufficient-assurance")]:
        assert (
            outcome(verifier.verify, issuer.sign(request, ACTION, **changes), ACTION, subject="alice")
            == expected
        )


def test_used_evidence_never_verifies_again_as_state_is_purged(issuer, clock):
    verifier = issuer.verifier()
    token = issuer.sign(verifier.issue(ACTION, subject="alice"), ACTION)
    seen = []
    for _ in range(40):
        seen.append(outcome(verifier.verify, token, ACTION, subject="alice"))
        clock.now += 100
        verifier.issue(ACTION, subject="alice")
    assert seen == ["verified"] + ["replay"] * 3 + ["stale"] * 36


def test_a_request_cannot_be_moved_to_another_action_or_user(issuer):
    verifier = issuer.verifier()
    harmless = replace(verifier.issue({"type": "greeting"}, subject="alice"), action_digest=ACTION.digest)
    borrowed = replace(verifier.issue(ACTION, subject="bob"), subject="alice")
    for request in (harmless, borrowed, replace(borrowed, request_id=OTHER_ID)):
        assert outcome(verifier.verify, issuer.sign(request, ACTION), ACTION, subject="alice") == "replay"


def test_handoff_digests_are_those_asked_for_and_those_of_the_call(issuer):
    verifier, path = issuer.verifier(), [OTHER, ACTION.digest]
    request = verifier.issue(ACTION, subject="alice", handoff_digests=path)
    cases = [(None, None), (path[::-1], None), (path[:1], path[:1]), (path, []), (path, path)]
    results = [
        outcome(
            verifier.verify,
            issuer.sign(request, ACTION, handoff_digests=signed),
            ACTION,
            subject="alice",
            handoff_digests=called,
        )
        for signed, called in cases
    ]
    assert results == ["diverted"] * 4 + ["verified"]


def test_a_denial_holds_until_the_next_turn(issuer, clock):
    verifier = issuer.verifier()
    request = verifier.issue(ACTION, subject="alice")
    denial = issuer.sign(request, ACTION, decision="denied", age=9999, loa=0)
    assert outcome(verifier.verify, denial, ACTION, subject="alice") == "denied"
    assert outcome(verifier.verify, issuer.sign(request, ACTION), ACTION, subject="alice") == "replay"
    with pytest.raises(DeniedError):
        verifier.issue(PAYMENT | {"expires": "2099-01-01T00:00:00Z"}, subject="alice")
    verifier.issue(ACTION, subject="bob")
    verifier.new_turn("alice")
    # An old denial, sent again, cannot block the new turn.
    assert outcome(verifier.verify, denial, ACTION, subject="alice") == "denied"
    assert attempt(issuer, verifier) == "verified"


def test_a_denial_without_the_challenge_changes_nothing(issuer):
    verifier = issuer.verifier()
    assert attempt(issuer, verifier, decision="denied", challenge=OTHER) == "denied"
    assert attempt(issuer, verifier) == "verified"


@pytest.mark.parametrize(("options", "expected"), [({}, "denied"), ({"denial_hold": 600}, "verified")])
def test_a_denial_lapses_only_if_asked_to(issuer, clock, options, expected):
    verifier = issuer.verifier()
    attempt(issuer, verifier, decision="denied")
    clock.now += 599
    assert outcome(verifier.issue, ACTION, subject="alice", **options) == "denied"
    clock.now += 10**8
    assert outcome(verifier.issue, ACTION, subject="alice", **options) == expected


def test_policy_is_by_effect_class(issuer):
    lenient = Rule(require_rendering_digest=False)
    verifier = issuer.verifier(
        policy=Policy({"financial": Rule(min_loa=4), "chat": lenient}, Rule(min_loa=2))
    )
    chat, plain = parse_descriptor({"type": "t", "effect": "chat"}), parse_descriptor({"type": "t"})
    reversible = parse_descriptor({"type": "t", "reversible": True})
    assert attempt(issuer, verifier, loa=3) == "insufficient-assurance"
    assert attempt(issuer, verifier, chat, loa=0, rendering_digest=None) == "verified"
    assert attempt(issuer, verifier, plain, loa=1) == "insufficient-assurance"
    assert attempt(issuer, verifier, plain, rendering_digest=None) == "unexercised"
    assert attempt(issuer, verifier, reversible, rendering_digest=None) == "verified"


def test_policy_names_the_accepted_issuers_even_if_another_lists_their_key(issuer, clock):
    lesser = SoftIssuer(clock)
    keys = StaticKeySource({"https://lesser.example": [lesser.jwk, issuer.jwk], ISSUER: [issuer.jwk]})
    verifier = issuer.verifier(keys=keys, policy=Policy({"financial": Rule(issuers={ISSUER})}))
    assert attempt(lesser, verifier) == "insufficient-assurance"
    assert attempt(lesser, verifier, parse_descriptor({"type": "t"})) == "verified"
    assert attempt(issuer, verifier) == "verified"


@pytest.mark.parametrize("options", [{"methods": "passkey"}, {"issuers": ISSUER}, {"min_loa": 6}])
def test_a_rule_that_would_misfire_is_refused(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        Rule(**options)


def test_old_evidence_is_reviewed_as_of_its_time(clock):
    issuer = SoftIssuer(clock, exp=int(clock.now) + 10)
    request = issuer.verifier().issue(ACTION, subject="alice")
    token, then = issuer.sign(request, ACTION), clock.now
    clock.now += 10**8
    review = issuer.verifier().review
    assert outcome(review, token, ACTION, request) == outcome(review, token, ACTION, request) == "verified"
    assert outcome(review, token, ACTION, request, at=then + 301) == "stale"
    assert outcome(review, token, PAYMENT | {"type": "refund"}, request) == "mismatched"
    assert outcome(review, token, ACTION, replace(request, request_id=OTHER_ID)) == "replay"


def test_default_state_survives_a_restart_and_lets_one_racer_through(issuer, clock, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))

    def start():
        return Verifier(audience=AUDIENCE, keys=StaticKeySource({ISSUER: [issuer.jwk]}), clock=clock)

    token = issuer.sign(start().issue(ACTION, subject="alice"), ACTION)
    with ThreadPoolExecutor(8) as pool:
        results = pool.map(lambda _: outcome(start().verify, token, ACTION, subject="alice"), range(16))
    assert sorted(results) == ["replay"] * 15 + ["verified"]


def test_the_acting_side_loads_no_service_or_database_library():
    code = "import sys, aacp_client.verifier, aacp_client.guard, aacp_client.agent; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert not {"grpc", "pkcs11", "psycopg", "sqlalchemy", "fastapi"} & set(loaded)
