import base64
import contextlib
import hashlib
import itertools
import json
import pickle
import random

import pytest
import rfc8785

from aacp_protocol.descriptor import parse_descriptor
from aacp_protocol.encoding import b64url, format_time, parse_time, unb64url
from aacp_protocol.errors import InputError, LimitError
from aacp_protocol.evidence import auth_context
from aacp_protocol.rendering import render, rendering_text
from aacp_protocol.request import new_request, parse_request, parse_request_id
from aacp_protocol.status import UnobtainableStatus, parse_status
from tests.protocol.samples import FLIGHT, mutated, showing

ID = "9b1deb4d-3b7d-4bad-9bdd-2b0d7b3dcb6d"
REQUEST = {
    "version": "1",
    "request-id": ID,
    "action-digest": "A" * 43,
    "challenge": "A" * 22,
    "lifetime": 300,
    "audience": "https://air.example",
    "subject": "user:zoë",
}


def test_the_action_digest_is_sha256_of_the_jcs_form():
    expected = hashlib.sha256(rfc8785.dumps(json.loads(FLIGHT))).digest()
    descriptor = parse_descriptor(FLIGHT)
    assert descriptor.digest == base64.urlsafe_b64encode(expected).decode().rstrip("=")
    assert descriptor.confirmed_parameters == ("card", "flight", "price")
    assert (descriptor.type, descriptor.effect, descriptor.reversible) == (
        "flight_booking",
        "financial",
        False,
    )
    assert descriptor.expires == 1893542400
    assert "tok_8841" not in repr(descriptor)


@pytest.mark.parametrize("bom", ["", "\ufeff"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("indent", [0, 4, "\t"])
def test_a_file_as_editors_save_it_gives_the_same_descriptor(bom, newline, indent):
    reordered = json.loads(FLIGHT, object_pairs_hook=lambda pairs: dict(reversed(pairs)))
    saved = bom + (json.dumps(reordered, indent=indent) + "\n").replace("\n", newline)
    assert parse_descriptor(saved.encode()) == parse_descriptor(saved) == parse_descriptor(FLIGHT)


def test_unknown_members_are_digested_at_every_level():
    plain = showing(1)
    in_parameter = showing(1)
    in_parameter["parameters"]["v"]["unit"] = "cents"
    variants = [plain, plain | {"x": 1}, in_parameter, showing(1, colour="red")]
    assert len({parse_descriptor(variant).digest for variant in variants}) == 4


def test_only_expiry_is_left_out_of_the_action_that_a_denial_covers():
    def action(**members):
        return parse_descriptor(showing(1) | members).digest_without_expiry

    assert action() == action(expires="2030-01-01T00:00:00Z") == action(expires="2031-01-01T00:00:00Z")
    assert action() != action(effect="financial", expires="2030-01-01T00:00:00Z")


@pytest.mark.parametrize(
    ("descriptor", "field", "message"),
    [
        ("[]", "", "expected object, got array"),
        ({}, "type", "a required member is missing"),
        ({"type": ""}, "type", "must not be empty"),
        ({"type": 7}, "type", "expected string, got integer"),
        ({"type": "t", "actions": "book"}, "actions", "expected array, got string"),
        ({"type": "t", "locations": ["a", 1]}, "locations[1]", "expected string, got integer"),
        ({"type": "t", "reversible": 1}, "reversible", "expected boolean, got integer"),
        ({"type": "t", "expires": "SECRET"}, "expires", "must be an RFC 3339 time"),
        ({"type": "t", "parameters": []}, "parameters", "expected object, got array"),
        ({"type": "t", "parameters": {"a": "SECRET"}}, "parameters.a", "expected object, got string"),
        ({"type": "t", "parameters": {"a": {"value": 1}, "b\n": {}}}, "parameters.b\\n.value", "a required"),
        (showing("SECRET", label=None), "parameters.v.render.label", "a parameter that is to be confirmed"),
        (showing("SECRET", label="  "), "parameters.v.render.label", "a parameter that is to be confirmed"),
        (showing(1, **{"value-label": 1}), "parameters.v.render.value-label", "expected string, got integer"),
    ],
)
def test_a_bad_descriptor_is_refused_by_field(descriptor, field, message):
    with pytest.raises(InputError) as refusal:
        parse_descriptor(descriptor)
    assert (refusal.value.field, refusal.value.message[: len(message)]) == (field, message)
    assert "SECRET" not in str(refusal.value)


def test_parameters_are_limited():
    def having(count):
        return {"type": "t", "parameters": {f"p{i}": {"value": i} for i in range(count)}}

    assert len(parse_descriptor(having(1000)).value["parameters"]) == 1000
    with pytest.raises(LimitError, match="1,000 parameters"):
        parse_descriptor(having(1001))


def test_a_request_keeps_its_members():
    full = REQUEST | {"handoff-digests": ["A" * 43], "channel": {"min-loa": 3, "modes": ["push"]}}
    assert parse_request(full).canonical() == rfc8785.dumps(full)
    assert (parse_request(full).min_loa, parse_request(REQUEST).min_loa) == (3, 0)


def test_new_requests_are_fresh_and_checked():
    descriptor = parse_descriptor(FLIGHT)
    first, second = (new_request(descriptor, audience="a", subject="s") for _ in range(2))
    assert first.request_id != second.request_id and first.challenge != second.challenge
    assert set(json.loads(first.canonical())) == set(REQUEST)
    assert first.action_digest == descriptor.digest
    for bad in ({"lifetime": 0}, {"min_loa": 6}, {"modes": "push"}, {"handoff_digests": ["x"]}):
        with pytest.raises(InputError):
            new_request(descriptor, audience="a", subject="s", **bad)


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"version": "SECRET"}, "version"),
        ({"version": 1}, "version"),
        ({"request-id": ID.upper()}, "request-id"),
        ({"request-id": ID + "\n"}, "request-id"),
        ({"request-id": ID.replace("-4bad", "-1bad")}, "request-id"),
        ({"action-digest": "A" * 42 + "B"}, "action-digest"),
        ({"action-digest": "A" * 43 + "="}, "action-digest"),
        ({"action-digest": "A" * 43 + "\n"}, "action-digest"),
        ({"challenge": "A" * 20}, "challenge"),
        ({"challenge": "A" * 21 + "B"}, "challenge"),
        ({"challenge": "A" * 25}, "challenge"),
        ({"challenge": "A" * 23 + "\n"}, "challenge"),
        ({"lifetime": True}, "lifetime"),
        ({"lifetime": 0}, "lifetime"),
        ({"lifetime": 1.5}, "lifetime"),
        ({"lifetime": "300"}, "lifetime"),
        ({"audience": ""}, "audience"),
        ({"subject": ["SECRET"]}, "subject"),
        ({"handoff-digests": ["SECRET"]}, "handoff-digests[0]"),
        ({"channel": {"min-loa": 6}}, "channel.min-loa"),
        ({"channel": {"min_loa": 3}}, "channel.min_loa"),
        ({"\x1b`": 1}, "\\u001b`"),
    ],
)
def test_a_bad_request_is_refused_by_field(change, field):
    with pytest.raises(InputError) as refusal:
        parse_request(REQUEST | change)
    assert refusal.value.field == field
    assert "SECRET" not in str(refusal.value)
    assert "\\A" not in refusal.value.message


def test_a_canonical_request_is_judged_like_any_other():
    def outcome(document):
        try:
            return parse_request(document)
        except InputError as refusal:
            return refusal.field

    rng, outcomes = random.Random(5), []
    full = rfc8785.dumps(REQUEST | {"handoff-digests": ["A" * 43], "channel": {"min-loa": 3}})
    fragments = [
        b"null",
        b".0",
        b"e0",
        b'"subject":"x",',
        "\uffff".encode(),
        b"\\u0041",
        b"\xed\xa0\x80",
        b"-",
    ]
    for _ in range(4000):
        document = mutated(rng, full, fragments)
        outcomes.append(outcome(document))
        # White space sends it down the general path.
        assert outcomes[-1] == outcome(b" " + document)
    assert sum(not isinstance(each, str) for each in outcomes) > 50
    for inserted in ('","subject":"x', "\uffff", "\ufdd0"):
        assert outcome(full.replace(b'"subject":"', b'"subject":"x' + inserted.encode())) == "subject"


def test_request_strings_are_limited_in_bytes():
    assert parse_request(REQUEST | {"subject": "é" * 1024}).subject == "é" * 1024
    for change in ({"subject": "é" * 1025}, {"challenge": "A" * 2052}, {"handoff-digests": ["A" * 43] * 33}):
        with pytest.raises(LimitError) as refusal:
            parse_request(REQUEST | change)
        assert [refusal.value.field] == list(change)


def test_an_id_is_looked_up_under_one_spelling():
    assert parse_request_id(ID.upper()) == ID
    for text in (ID + "\n", ID.replace("-", ""), f"urn:uuid:{ID}"):
        with pytest.raises(InputError, match="request-id"):
            parse_request_id(text)


@pytest.mark.parametrize(
    ("method", "loa"),
    [("", 1), ("a\n", 1), ("passkey", 6), ("passkey", -1), ("passkey", True), ("\ud800", 1)],
)
def test_a_bad_auth_context_is_refused(method, loa):
    with pytest.raises(InputError, match=r"^auth-context\.(method|loa)"):
        auth_context(method, loa)


def test_status():
    wire = {
        "request-id": ID,
        "status": "unobtainable",
        "reason": "cs-error",
        "reported-at": "2030-01-01T00:00:00Z",
    }
    status = UnobtainableStatus(ID, "cs-error", "2030-01-01T00:00:00Z")
    assert status.canonical() == rfc8785.dumps(wire)
    assert parse_status(wire) == status
    for name in wire:
        for bad in (wire | {name: "denied"}, {key: wire[key] for key in wire if key != name}):
            with pytest.raises(InputError) as refusal:
                parse_status(bad)
            assert refusal.value.field == name


def test_base64url_has_one_spelling():
    for size in range(40):
        data = random.Random(size).randbytes(size)
        assert b64url(data) == base64.urlsafe_b64encode(data).decode().rstrip("=")
        assert unb64url(b64url(data)) == data
    for text in ("A", "AB", "AAB", "AA==", "AA=", "+/+/", "AA A", "AAA\n", "ÀÀÀÀ", "AAAAA"):
        with pytest.raises(InputError):
            unb64url(text)


@pytest.mark.parametrize("start", [b"", b"AAAA" * 20], ids=["short", "long"])
def test_base64url_decodes_only_what_it_writes(start):
    accepted = 0
    for ending in itertools.chain(*(itertools.product(b"AQB-_+/= \n\0\xff", repeat=n) for n in range(5))):
        text = start + bytes(ending)
        with contextlib.suppress(InputError):
            assert b64url(unb64url(text)).encode() == text
            accepted += 1
    # Of the five letters, two may end a group of two or three.
    assert accepted == 1 + 5 * 2 + 5**2 * 2 + 5**4


def test_times():
    assert format_time(1893456000.001) == "2030-01-01T00:00:00.001Z"
    assert format_time(1893456000.9999) == "2030-01-01T00:00:00.999Z"
    for text in ("2030-01-01T00:00:00Z", "2030-01-01t00:00:00.000000000z", "2030-01-01T05:30:00+05:30"):
        assert parse_time(text) == 1893456000
    for text in ("2030-01-01", "2030-01-01T00:00:00", "2030-02-30T00:00:00Z", "2030-01-01T24:00:00Z",
                 "2030-01-01T00:00:00Z\n", "20300101T000000Z", "2030-01-01T00:00:00+24:00"):  # fmt: skip
        with pytest.raises(InputError):
            parse_time(text)


def test_errors_cross_a_process_boundary():
    copy = pickle.loads(pickle.dumps(LimitError("too long", "subject")))
    assert (type(copy), copy.field, str(copy)) == (LimitError, "subject", "subject: too long")


def test_fuzzed_descriptors_and_requests_get_only_named_refusals():
    rng = random.Random(2)
    fragments = [b"null", b'""', b"[]", b"{}", b"1", b"`", b" - at `$", b"\\n", b'"x":1,']
    accepted = 0
    for _ in range(4000):
        try:
            assert rendering_text(render(parse_descriptor(mutated(rng, FLIGHT.encode(), fragments))))
            parse_request(mutated(rng, json.dumps(REQUEST).encode(), fragments))
            accepted += 1
        except InputError as refusal:
            assert str(refusal).isprintable() or not str(refusal).isascii()
    assert accepted > 50
