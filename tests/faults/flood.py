"""More load than a replica can take, as batches that cost their sender almost nothing to make."""

import asyncio
import time
from collections import Counter
from itertools import count

import grpc

from aacp_client.profile import load_profile
from aacp_client.signer.credentials import load_credentials
from aacp_protocol.v1 import signer_pb2 as pb
from tests.server.support import decision, with_request

_BATCH, _IN_FLIGHT, _CHANNELS = 100, 2000, 4
_STEM = b"ffffffff-0000-4000-8000-"


class Flood:
    def __init__(self, replica, acknowledged):
        self._profile, self._acknowledged = load_profile(replica.profile), acknowledged
        items = [with_request(decision(), request_id=f"{_STEM.decode()}{n:012x}") for n in range(_BATCH)]
        self._pattern = pb.BatchSignEvidenceRequest(requests=items).SerializeToString()
        self._numbers = count()
        # Items, by gRPC status.
        self.results = Counter()

    async def offer(self, seconds, *, rate=float("inf"), in_flight=_IN_FLIGHT):
        """Send fresh request-ids, and return how many a second were sent and were signed."""
        credentials = grpc.ssl_channel_credentials(*load_credentials(self._profile))
        options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
        address = self._profile.addresses[0]
        channels = [grpc.aio.secure_channel(address, credentials, options) for _ in range(_CHANNELS)]
        path = f"/{pb.DESCRIPTOR.services_by_name['SignerService'].full_name}/BatchSignEvidence"
        methods = [channel.unary_unary(path) for channel in channels]
        await asyncio.gather(*(channel.channel_ready() for channel in channels))
        started, signed_before, sent, calls = time.monotonic(), self.results["OK"], 0, set()
        while (elapsed := time.monotonic() - started) < seconds:
            while len(calls) < in_flight and sent * _BATCH <= rate * elapsed:
                calls.add(call := asyncio.create_task(self._send(methods[sent % _CHANNELS])))
                call.add_done_callback(calls.discard)
                sent += 1
            await asyncio.sleep(0.005)
        signed = self.results["OK"] - signed_before
        self._draining = asyncio.create_task(self._drain(calls, channels))
        return sent * _BATCH / elapsed, signed / elapsed

    async def _drain(self, calls, channels):
        await asyncio.gather(*calls)
        for channel in channels:
            await channel.close()

    async def drained(self):
        await self._draining

    async def _send(self, method):
        stem = b"%08x" % next(self._numbers) + _STEM[8:]
        try:
            reply = await method(self._pattern.replace(_STEM, stem), timeout=10)
        except grpc.aio.AioRpcError as error:
            self.results[error.code().name] += _BATCH
            return
        for n, result in enumerate(pb.BatchSignEvidenceResponse.FromString(reply).results):
            self.results[result.refusal.reason or "OK"] += 1
            if result.HasField("signed"):
                signed = result.signed
                self._acknowledged.append(
                    (f"{stem.decode()}{n:012x}", signed.log_index, signed.evidence_digest)
                )
