"""How callers drive the service. Every call has a fresh request-id, and every reply is checked."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import TypeVar

from aacp_client.profile import Profile, split_address
from aacp_client.signer import AsyncSignerClient, SignInput
from aacp_client.signer.gathering import EncodedBatchStub
from aacp_protocol.v1.signer_pb2 import BatchSignEvidenceRequest
from bench import inputs
from bench.measure import Sample, prepared
from bench.native import output_of, unary_client

_T = TypeVar("_T")

IN_FLIGHT = 256
BATCHES_IN_FLIGHT = 8


async def _drive(send: Callable[[_T], Awaitable[object]], work: Iterable[_T], in_flight: int) -> Sample:
    waiting, latencies = iter(list(work)), []

    async def caller() -> None:
        for item in waiting:
            started = time.perf_counter()
            await send(item)
            latencies.append(time.perf_counter() - started)

    with prepared():
        began = time.perf_counter()
        await asyncio.gather(*(caller() for _ in range(in_flight)))
        return Sample(time.perf_counter() - began, latencies)


async def sign_calls(client: AsyncSignerClient, count: int, in_flight: int = IN_FLIGHT) -> Sample:
    """Single `await client.sign()` calls."""

    def sign(item: SignInput) -> Awaitable[object]:
        return client.sign(
            item.request,
            item.descriptor,
            rendering_digest=item.rendering_digest,
            decision=item.decision,
            method=item.method,
            loa=item.loa,
        )

    return await _drive(sign, inputs.decisions(count), in_flight)


async def batches(client: AsyncSignerClient, count: int, size: int) -> Sample:
    """BatchSignEvidence with requests that are already encoded, as h2load's are."""

    async def send(batch: bytes) -> None:
        reply = await client.call(EncodedBatchStub, "BatchSignEvidence", batch, timeout=60)
        refusals = [result.refusal for result in reply.results if not result.HasField("signed")]
        if refusals or not reply.results:
            raise RuntimeError(f"the service did not sign the whole batch: {refusals[:1]}")

    sizes = (min(size, count - start) for start in range(0, count, size))
    encoded = (b"".join(map(inputs.encode, inputs.decisions(each))) for each in sizes)
    return await _drive(send, encoded, BATCHES_IN_FLIGHT)


def unary_calls(profile: Profile, scratch: Path, count: int, in_flight: int = IN_FLIGHT) -> Sample:
    """SignEvidence from a client in C that knows only HTTP/2."""
    with open(scratch / "messages", "wb") as file:
        for item in inputs.decisions(count):
            message = BatchSignEvidenceRequest.FromString(inputs.encode(item)).requests[0].SerializeToString()
            file.write(len(message).to_bytes(5) + message)
    port = split_address(profile.addresses[0])[1]
    tls = map(str, (profile.ca, profile.certificate, profile.key))
    method = "/aacp_protocol.v1.SignerService/SignEvidence"
    report = output_of(unary_client(scratch), port, *tls, method, in_flight, file.name)
    seconds, *latencies = map(float, report.split())
    return Sample(seconds, latencies)
