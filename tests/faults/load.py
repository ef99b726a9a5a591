"""Callers who keep signing through a fault, and remember everything that they were told."""

import asyncio
import threading
import time
from collections import Counter
from contextlib import AsyncExitStack

import msgspec

from aacp_client.errors import SignerError
from aacp_client.profile import load_profile
from aacp_client.signer import AsyncSignerClient
from tests.client.support import decision

_CALLERS, _PAUSE, _PATIENCE = 16, 0.05, 90


class Load:
    """Each request-id is confirmed through one replica and denied through another, at once."""

    def __init__(self, replicas, chance):
        self._replicas, self._chance = replicas, chance
        # Request-id, log index and evidence digest.
        self.acknowledged = []
        # Inputs with their answer, to be sent again at the end.
        self.answered = []
        self.refusals = Counter()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._stack, self._stopping = AsyncExitStack(), False
        self.run(self._start())

    def run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _start(self):
        profile, addresses = load_profile(self._replicas[0].profile), [r.address for r in self._replicas]

        async def connect(addresses):
            client = AsyncSignerClient(msgspec.structs.replace(profile, addresses=addresses), timeout=5)
            return await self._stack.enter_async_context(client)

        self._clients = [await connect(addresses[n:] + addresses[:n]) for n in range(len(addresses))]
        self._direct = [await connect([address]) for address in addresses]
        self._callers = [asyncio.create_task(self._call()) for _ in range(_CALLERS)]

    async def _call(self):
        while not self._stopping:
            inputs = decision(decided_at=time.time())
            first, second = self._chance.choices(self._clients, k=2)
            await asyncio.gather(
                self._sign(first, inputs), self._sign(second, inputs | {"decision": "denied"})
            )
            await asyncio.sleep(_PAUSE)

    async def _sign(self, client, inputs):
        """Repeat the call unchanged until it has a final answer."""
        deadline = time.monotonic() + _PATIENCE
        while True:
            try:
                signed = await client.sign(**inputs)
            except SignerError as error:
                if not error.retryable or time.monotonic() > deadline:
                    self.refusals[error.reason] += 1
                    return
                await asyncio.sleep(_PAUSE)
            else:
                self.acknowledged.append((inputs["request"].request_id, signed.log_index, signed.digest))
                self.answered.append((inputs, signed))
                return

    async def seconds_until_all_sign(self):
        """Every replica is asked by itself, with a fresh request-id, so failover hides none."""
        started = time.monotonic()
        # A denial is signed whatever the replica's clock makes of the caller's.
        await asyncio.gather(*(self._sign(client, decision(decision="denied")) for client in self._direct))
        return time.monotonic() - started

    async def changed_answers(self):
        """How many of a sample of calls get other bytes when they are sent again."""
        sample = self._chance.sample(self.answered, min(len(self.answered), 500))
        again = await asyncio.gather(*(self._clients[0].sign(**inputs, timeout=60) for inputs, _ in sample))
        return sum(now != before for now, (_, before) in zip(again, sample, strict=True))

    async def finish(self):
        self._stopping = True
        await asyncio.gather(*self._callers)

    def close(self):
        self._stopping = True
        self.run(self._stack.aclose())
        self.run(self.finish())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
