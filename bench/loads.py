"""How callers drive the service. Every call has a fresh request-id, and every reply is checked."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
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
    """BatchSignEvidence from Python, with requests that are already encoded."""

    async def send(batch: bytes) -> None:
        reply = await client.call(EncodedBatchStub, "BatchSignEvidence", batch, timeout=60)
        refusals = [result.refusal for result in reply.results if not result.HasField("signed")]
        if refusals or not reply.results:
            raise RuntimeError(f"the service did not sign the whole batch: {refusals[:1]}")

    return await _drive(send, _encoded(count, size), BATCHES_IN_FLIGHT)


def unary_calls(profile: Profile, scratch: Path, count: int, in_flight: int = IN_FLIGHT) -> Sample:
    """SignEvidence from a client in C that knows only HTTP/2."""
    singles = (BatchSignEvidenceRequest.FromString(batch).requests[0] for batch in _encoded(count, 1))
    return _from_c(profile, scratch, "SignEvidence", (one.SerializeToString() for one in singles), in_flight)


def batches_from_c(profile: Profile, scratch: Path, count: int, size: int) -> Sample:
    """BatchSignEvidence from the same client. It reads each call's status, and not its items'."""
    return _from_c(profile, scratch, "BatchSignEvidence", _encoded(count, size), BATCHES_IN_FLIGHT)


def _encoded(count: int, size: int) -> Iterator[bytes]:
    for start in range(0, count, size):
        yield b"".join(map(inputs.encode, inputs.decisions(min(size, count - start))))


def _from_c(
    profile: Profile, scratch: Path, method: str, messages: Iterable[bytes], in_flight: int
) -> Sample:
    with open(scratch / "messages", "wb") as file:
        file.writelines(len(message).to_bytes(5) + message for message in messages)
        # Or the disk would be writing this file while the service waits for its own.
        file.flush()
        os.fsync(file)
    port = split_address(profile.addresses[0])[1]
    tls = map(str, (profile.ca, profile.certificate, profile.key))
    path = f"/aacp_protocol.v1.SignerService/{method}"
    report = output_of(unary_client(scratch), port, *tls, path, in_flight, file.name)
    seconds, *latencies = map(float, report.split())
    return Sample(seconds, latencies)
