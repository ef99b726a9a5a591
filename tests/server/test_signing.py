"""SignerService, through plain gRPC stubs."""

import json
import time
import uuid

import grpc
import httpx
import pytest

from aacp_protocol.encoding import digest, parse_time
from aacp_protocol.keys import parse_jwk, verify_signature
from aacp_protocol.tokens import open_token
from aacp_protocol.v1 import signer_pb2 as pb
from tests.server.support import (
    PAYMENT,
    changed,
    decision,
    details,
    open_channel,
    refusal,
    request_id,
    with_request,
)

EXPIRED = PAYMENT | {"expires": "2020-01-01T00:00:00Z"}


@pytest.mark.parametrize("format", [pb.EVIDENCE_FORMAT_UNSPECIFIED, pb.EVIDENCE_FORMAT_COSE])
def test_evidence_repeats_the_request_under_a_published_key(service, signer, format):
    handoff = [digest(b"first hop")]
    message = decision(age=20, format=format, asked={"handoff_digests": handoff})
    before = time.time()
    signed = signer.SignEvidence(message)

    token = open_token(signed.cose if format else signed.jws)
    keys = httpx.get(f"{service.issuer_url}/jwks.json", trust_env=False).json()["keys"]
    (key,) = (parse_jwk(key) for key in keys if key["kid"] == signed.kid)
    assert verify_signature(key, token.signing_input, token.signature)
    assert signed.evidence_digest == digest(token.signing_input)
    evidence, request = json.loads(token.evidence().canonical()), json.loads(message.request_json)
    assert before - 0.001 <= parse_time(evidence.pop("confirmed-at")) <= time.time()
    del request["lifetime"]
    assert evidence == request | {
        "decision": "confirmed",
        "auth-context": {"method": "passkey", "loa": 3},
        "rendering-digest": message.rendering_digest,
    }


def test_a_front_end_needs_no_canonical_json_of_its_own(signer):
    as_saved = b"\xef\xbb\xbf" + json.dumps(PAYMENT, indent="\t").replace("\n", "\r\n").encode()
    rendered = signer.RenderAction(pb.RenderActionRequest(descriptor_json=as_saved))
    message = decision()
    assert rendered.action_digest == json.loads(message.request_json)["action-digest"]
    assert rendered.rendering_digest == digest(rendered.rendering_json.encode()) == message.rendering_digest
    assert signer.SignEvidence(changed(message, descriptor_json=as_saved)) == signer.SignEvidence(message)


def test_a_retry_gets_the_stored_bytes_even_when_it_would_be_late_by_now(signer):
    message = decision()
    first = signer.SignEvidence(message)
    assert signer.SignEvidence(changed(with_request(message), decide_time={"seconds": 1000})) == first
    outcome = signer.GetOutcome(pb.GetOutcomeRequest(request_id=request_id(message).upper()))
    assert (outcome.signed, outcome.decision) == (first, pb.DECISION_CONFIRMED)


@pytest.mark.parametrize(
    "change",
    [
        lambda message: changed(message, decision=pb.DECISION_DENIED),
        lambda message: changed(message, format=pb.EVIDENCE_FORMAT_COSE),
        lambda message: changed(message, auth_context={"method": "passkey", "loa": 4}),
        lambda message: with_request(message, subject="another user"),
        lambda message: with_request(message, lifetime=301),
        lambda message: with_request(decision(PAYMENT | {"type": "refund"}), request_id=request_id(message)),
    ],
)
def test_other_inputs_cannot_reuse_a_request_id(signer, change):
    message = decision()
    first = signer.SignEvidence(message)
    assert refusal(signer.SignEvidence, change(message))[:2] == ("ALREADY_EXISTS", "REQUEST_ID_CLOSED")
    assert signer.SignEvidence(message) == first


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"age": 200}, "DECISION_TOO_LATE"),
        ({"age": 45, "asked": {"lifetime": 5}}, "DECISION_TOO_LATE"),
        ({"age": -600}, "DECISION_IN_FUTURE"),
        ({"action": EXPIRED}, "DESCRIPTOR_EXPIRED"),
        ({"loa": 2, "asked": {"min_loa": 3}}, "ASSURANCE_TOO_LOW"),
    ],
)
def test_a_denial_is_signed_where_a_confirmation_is_refused(signer, options, reason):
    message = decision(**options)
    assert refusal(signer.SignEvidence, message)[:2] == ("FAILED_PRECONDITION", reason)
    signed = signer.SignEvidence(changed(message, decision=pb.DECISION_DENIED))
    assert open_token(signed.jws).evidence().decision == "denied"


def descriptor(text):
    return lambda message: changed(message, descriptor_json=text)


MANY = json.dumps({"type": "t", "parameters": {f"p{n}": {"value": n} for n in range(1001)}}).encode()
BAD_INPUT = {
    "no request": (lambda m: changed(m, request_json=b""), "MALFORMED_INPUT", "request_json"),
    "version": (lambda m: with_request(m, version="2"), "MALFORMED_INPUT", "request_json.version"),
    "challenge": (lambda m: with_request(m, challenge="AAAA"), "MALFORMED_INPUT", "request_json.challenge"),
    "subject": (lambda m: with_request(m, subject="s" * 2049), "LIMIT_EXCEEDED", "request_json.subject"),
    "lifetime": (lambda m: with_request(m, lifetime=3601), "LIFETIME_TOO_LONG", "request_json.lifetime"),
    "not JSON": (descriptor(b"\xff\xfe{"), "MALFORMED_INPUT", "descriptor_json"),
    "repeated": (descriptor(b'{"type":"a","type":"b"}'), "MALFORMED_INPUT", "descriptor_json"),
    "rounded": (descriptor(b'{"type":"a","n":9007199254740993}'), "MALFORMED_INPUT", "descriptor_json.n"),
    "deep": (descriptor(b"[" * 100_000), "LIMIT_EXCEEDED", "descriptor_json"),
    "large": (descriptor(b" " * (5 << 20)), "LIMIT_EXCEEDED", "descriptor_json"),
    "parameters": (descriptor(MANY), "LIMIT_EXCEEDED", "descriptor_json.parameters"),
    "other action": (descriptor(b'{"type":"a"}'), "ACTION_DIGEST_MISMATCH", "request_json.action-digest"),
    "not shown": (lambda m: changed(m, rendering_digest=""), "MALFORMED_INPUT", "rendering_digest"),
    "other shown": (
        lambda m: changed(m, rendering_digest=digest(b"")),
        "RENDERING_DIGEST_MISMATCH",
        "rendering_digest",
    ),
    "no decision": (lambda m: changed(m, decision=0), "MALFORMED_INPUT", "decision"),
    "format": (lambda m: changed(m, format=9), "MALFORMED_INPUT", "format"),
    "no time": (lambda m: changed(m, decide_time=None), "MALFORMED_INPUT", "decide_time"),
    "no method": (lambda m: changed(m, auth_context=None), "MALFORMED_INPUT", "auth_context.method"),
    "loa": (
        lambda m: changed(m, auth_context={"method": "x", "loa": 6}),
        "MALFORMED_INPUT",
        "auth_context.loa",
    ),
}


@pytest.mark.parametrize(("spoil", "reason", "field"), BAD_INPUT.values(), ids=BAD_INPUT)
def test_bad_input_names_its_field_and_leaves_the_request_id_open(signer, spoil, reason, field):
    message = decision()
    code, given, named = refusal(signer.SignEvidence, spoil(message))
    assert (code, given) == ("INVALID_ARGUMENT", reason)
    assert named.startswith(field)
    lookup = pb.GetOutcomeRequest(request_id=request_id(message))
    assert refusal(signer.GetOutcome, lookup)[:2] == ("NOT_FOUND", "NO_OUTCOME")
    assert signer.SignEvidence(message).jws


@pytest.mark.parametrize("method", ["SignEvidence", "BatchSignEvidence", "GetOutcome"])
def test_bytes_that_are_not_protobuf_are_refused(service, method):
    with open_channel(service.profile) as channel, pytest.raises(grpc.RpcError) as caught:
        channel.unary_unary(f"/aacp_protocol.v1.SignerService/{method}")(b"\xff\xff\xff")
    assert details(caught.value)[:2] == ("INVALID_ARGUMENT", "MALFORMED_INPUT")


def test_each_item_of_a_batch_has_its_own_result(signer):
    good, other = decision(), decision()
    items = [good, decision(age=999), good, changed(good, decision=2), decision(issuer="nobody"), other]
    results = signer.BatchSignEvidence(pb.BatchSignEvidenceRequest(requests=items)).results
    reasons = [result.refusal.reason for result in results]
    assert reasons == ["", "DECISION_TOO_LATE", "", "REQUEST_ID_CLOSED", "UNKNOWN_ISSUER", ""]
    assert results[0].signed == results[2].signed == signer.SignEvidence(good)
    assert results[5].signed.log_index == results[0].signed.log_index + 1


def test_a_batch_may_be_empty_or_full_but_no_larger(signer):
    def batch(items):
        return pb.BatchSignEvidenceRequest(requests=items)

    assert not signer.BatchSignEvidence(batch([])).results
    items = [decision() for _ in range(1001)]
    too_large = [decision(PAYMENT | {"note": "n" * 250_000})] * 17
    for refused in (items, too_large):
        assert refusal(signer.BatchSignEvidence, batch(refused)) == (
            "INVALID_ARGUMENT",
            "LIMIT_EXCEEDED",
            "requests",
        )
    indexes = [result.signed.log_index for result in signer.BatchSignEvidence(batch(items[:1000])).results]
    assert indexes == list(range(indexes[0], indexes[0] + 1000))


def test_an_unobtainable_report_and_a_decision_exclude_each_other(signer):
    def report(message, reason=pb.UNOBTAINABLE_REASON_DIALOG_EXPIRED):
        return pb.ReportUnobtainableRequest(request_json=message.request_json, reason=reason)

    unanswered, answered = decision(), decision()
    assert refusal(signer.ReportUnobtainable, report(unanswered, 0))[1:] == ("MALFORMED_INPUT", "reason")
    first = signer.ReportUnobtainable(report(unanswered))
    status = json.loads(first.status_json)
    assert parse_time(status.pop("reported-at")) <= time.time()
    assert status == {
        "request-id": request_id(unanswered),
        "status": "unobtainable",
        "reason": "dialog-expired",
    }
    assert signer.ReportUnobtainable(report(unanswered)) == first
    assert signer.GetOutcome(pb.GetOutcomeRequest(request_id=request_id(unanswered))).unobtainable == first

    signer.SignEvidence(answered)
    assert refusal(signer.SignEvidence, unanswered)[1] == "REQUEST_ID_CLOSED"
    assert refusal(signer.ReportUnobtainable, report(answered))[1] == "REQUEST_ID_CLOSED"
    other_reason = report(unanswered, pb.UNOBTAINABLE_REASON_CS_ERROR)
    assert refusal(signer.ReportUnobtainable, other_reason)[1] == "REQUEST_ID_CLOSED"


@pytest.mark.parametrize(
    ("lookup", "reason"),
    [
        ({"request_id": "17"}, "MALFORMED_INPUT"),
        ({"request_id": str(uuid.uuid4()), "issuer": "nobody"}, "UNKNOWN_ISSUER"),
        ({"request_id": str(uuid.uuid4()), "issuer": "*"}, "UNKNOWN_ISSUER"),
    ],
    ids=["id", "issuer", "wildcard"],
)
def test_a_bad_lookup_is_not_reported_as_an_open_request(signer, lookup, reason):
    assert refusal(signer.GetOutcome, pb.GetOutcomeRequest(**lookup))[1] == reason
