"""Each call against the real service."""

import asyncio
import pickle
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from aacp_client import errors
from aacp_client.signer import AsyncSignerClient, SignerClient, SignInput
from aacp_protocol.keys import parse_jwk, verify_signature
from aacp_protocol.tokens import open_token
from tests.client.support import answers, decision


@pytest.mark.parametrize("format", ["jws", "cose"])
async def test_evidence_verifies_under_the_listed_key_and_a_repeat_returns_it(client, format):
    arguments = decision(format=format, decision="denied", method="device-unlock", loa=2)
    signed = await client.sign(**arguments)

    token = open_token(signed.token)
    [key] = [key for key in (await client.list_keys()).keys if key.kid == signed.kid]
    assert verify_signature(parse_jwk(key.jwk_json), token.signing_input, token.signature)
    assert (token.format, token.digest) == (format, signed.digest)
    evidence = token.evidence()
    assert (evidence.decision, evidence.auth_context.method, evidence.auth_context.loa) == (
        "denied",
        "device-unlock",
        2,
    )
    as_bytes = {"request": arguments["request"].canonical(), "descriptor": arguments["descriptor"].canonical}
    assert await client.sign(**arguments | as_bytes) == signed
    assert await client.get_outcome(evidence.request_id) == signed


async def test_the_services_rendering_has_the_local_digests(client):
    arguments = decision()
    rendered = await client.render_action(arguments["descriptor"])
    assert rendered.rendering["type"] == "door"
    assert rendered.action_digest == arguments["descriptor"].digest
    assert rendered.rendering_digest == arguments["rendering_digest"]


async def test_a_report_closes_the_request(client):
    arguments = decision()
    request = arguments["request"]
    assert await client.get_outcome(request.request_id) is None
    status = await client.report_unobtainable(request, "dialog-expired")
    assert (status.request_id, status.reason) == (request.request_id, "dialog-expired")
    assert await client.get_outcome(request.request_id) == status
    with pytest.raises(errors.RequestClosedError):
        await client.sign(**arguments)


async def test_an_unknown_issuer_is_not_taken_for_an_open_request(client):
    with pytest.raises(errors.NotFoundError, match="UNKNOWN_ISSUER"):
        await client.get_outcome(decision()["request"].request_id, issuer="nobody")


async def test_status_details_become_a_typed_error_with_its_field(client):
    with pytest.raises(errors.InvalidInputError) as caught:
        await client.render_action(b'{"actions": []}')
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.reason, error.code, error.retryable) == ("MALFORMED_INPUT", 3, False)
    assert error.field.endswith("type")


BAD_ITEMS = [
    ({"descriptor": b"{"}, "MALFORMED_INPUT"),
    ({"descriptor": {"type": "a dict"}}, "MALFORMED_INPUT"),
    ({"descriptor": b" " * (300 << 10)}, "LIMIT_EXCEEDED"),
    ({"descriptor": b" " * (5 << 20)}, "LIMIT_EXCEEDED"),
    ({"decision": "maybe"}, "MALFORMED_INPUT"),
    ({"format": "xml"}, "MALFORMED_INPUT"),
    ({"method": "\ud800"}, "MALFORMED_INPUT"),
    ({"loa": 2**40}, "MALFORMED_INPUT"),
    ({"decided_at": float("nan")}, "MALFORMED_INPUT"),
    ({"decided_at": datetime(2020, 1, 1, tzinfo=UTC)}, "DECISION_TOO_LATE"),
    ({"rendering_digest": "A" * 43}, "RENDERING_DIGEST_MISMATCH"),
    ({"issuer": "nobody"}, "UNKNOWN_ISSUER"),
]


async def test_bad_items_leave_their_neighbours_signed(client):
    calls = [decision(**changes) for bad, _ in BAD_ITEMS for changes in (bad, {"decided_at": time.time()})]
    results = await client.sign_batch(SignInput(**arguments) for arguments in calls)
    assert [error.reason for error in results[::2]] == [reason for _, reason in BAD_ITEMS]
    assert all(map(answers, results[1::2], calls[1::2]))


def test_threads_share_one_blocking_client(service):
    calls = [decision() for _ in range(200)]
    with SignerClient(service.profile, timeout=60) as client, ThreadPoolExecutor(32) as threads:
        results = list(threads.map(lambda arguments: client.sign(**arguments), calls))
        with pytest.raises(errors.RequestClosedError):
            client.sign(**calls[0] | {"decision": "denied"})
    assert all(map(answers, results, calls))
    with pytest.raises(errors.SignerError, match="CLIENT_CLOSED"):
        client.who_am_i()


async def test_both_kinds_of_client_work_side_by_side_and_log_nothing(service, client, caplog):
    with SignerClient(service.profile, timeout=60) as blocking:
        for _ in range(50):
            first, second = await asyncio.gather(client.who_am_i(), asyncio.to_thread(blocking.who_am_i))
            assert first == second
    assert not [record.getMessage() for record in caplog.records if record.name == "asyncio"]


def test_the_blocking_client_has_every_method():
    def public(kind):
        return {name for name in vars(kind) if not name.startswith("_")}

    assert public(SignerClient) == public(AsyncSignerClient)
