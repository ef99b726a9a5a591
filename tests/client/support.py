"""Decisions to sign, and a replica whose faults a test chooses."""

import asyncio
import time

import grpc
import msgspec
from google.protobuf import any_pb2
from google.rpc import error_details_pb2, status_pb2
from grpc_status import rpc_status

from aacp_client.profile import load_profile
from aacp_client.signer import AsyncSignerClient
from aacp_protocol.descriptor import parse_descriptor
from aacp_protocol.reasons import DOMAIN
from aacp_protocol.rendering import render
from aacp_protocol.request import new_request
from aacp_protocol.tokens import open_token
from aacp_protocol.v1 import signer_pb2, signer_pb2_grpc
from aacp_signer.config import load_config


def decision(note="", **changes):
    """The arguments of one `sign()` call, for a new request."""
    descriptor = parse_descriptor({"type": "door", "parameters": {"note": {"value": note}}})
    return {
        "request": new_request(descriptor, audience="home-agent", subject="alice"),
        "descriptor": descriptor,
        "rendering_digest": render(descriptor).digest(),
        "decision": "confirmed",
        "method": "passkey",
        "loa": 3,
    } | changes


def answers(signed, arguments):
    """Whether this is the evidence for that call, and not a neighbour's."""
    return open_token(signed.token).evidence().request_id == arguments["request"].request_id


def profile_of(service, **changes):
    return msgspec.structs.replace(load_profile(service.profile), **changes)


async def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        await asyncio.sleep(0.01)


class Replica(signer_pb2_grpc.SignerServiceServicer):
    """Stands in front of the real service. It records batches, and can hold, refuse or spoil them."""

    def __init__(self, service):
        self._tls = load_config(service.config).grpc
        self._upstream = AsyncSignerClient(service.profile, timeout=60)
        self.address = "127.0.0.1:0"
        self.batches = []
        self.gate = asyncio.Event()
        self.gate.set()
        # Each returns a Reason or None.
        self.refuse_call = self.refuse_item = self.fail_after_commit = lambda _: None

    async def start(self):
        pair = (self._tls.key.read_bytes(), self._tls.certificate.read_bytes())
        credentials = grpc.ssl_server_credentials([pair], self._tls.client_ca.read_bytes(), True)
        self._server = grpc.aio.server()
        signer_pb2_grpc.add_SignerServiceServicer_to_server(self, self._server)
        self.address = f"127.0.0.1:{self._server.add_secure_port(self.address, credentials)}"
        await self._server.start()
        return self

    async def stop(self):
        await self._server.stop(None)

    async def close(self):
        await self.stop()
        await self._upstream.close()

    @property
    def items(self):
        return [item for batch in self.batches for item in batch.requests]

    async def WhoAmI(self, request, context):
        await self.gate.wait()
        await _abort_for(self.refuse_call(request), context)
        return await self._upstream.who_am_i()

    async def BatchSignEvidence(self, request, context):
        self.batches.append(request)
        await self.gate.wait()
        await _abort_for(self.refuse_call(request), context)
        reasons = [self.refuse_item(item) for item in request.requests]
        passed = [item for item, reason in zip(request.requests, reasons, strict=True) if not reason]
        results = iter(await self._forward(passed))
        await _abort_for(self.fail_after_commit(request), context)
        return signer_pb2.BatchSignEvidenceResponse(
            results=[_refused(r) if r else next(results) for r in reasons]
        )

    async def _forward(self, items):
        if not items:
            return []
        request = signer_pb2.BatchSignEvidenceRequest(requests=items)
        return (
            await self._upstream.call(signer_pb2_grpc.SignerServiceStub, "BatchSignEvidence", request)
        ).results


def _refused(reason):
    refusal = signer_pb2.Refusal(
        code=reason.code, reason=reason.name, message=reason.meaning, retryable=reason.retryable
    )
    return signer_pb2.SignResult(refusal=refusal)


async def _abort_for(reason, context):
    if reason:
        metadata = {"retryable": str(reason.retryable).lower()}
        detail = any_pb2.Any()
        detail.Pack(error_details_pb2.ErrorInfo(reason=reason.name, domain=DOMAIN, metadata=metadata))
        status = rpc_status.to_status(
            status_pb2.Status(code=reason.code, message=reason.meaning, details=[detail])
        )
        await context.abort(status.code, status.details, status.trailing_metadata)


def times(count, reason):
    """A fault that strikes that often and then ends."""
    left = iter([reason] * count)
    return lambda _: next(left, None)
