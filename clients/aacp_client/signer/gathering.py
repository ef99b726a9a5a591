"""Gathers concurrent `sign()` calls into batches. Nothing waits for a batch to fill."""

import asyncio
import math
import time
from collections import deque

import grpc

from aacp_client import errors
from aacp_client.errors import SignerError
from aacp_client.signer.messages import SignedEvidence, read_evidence
from aacp_client.signer.transport import Transport, better_cause
from aacp_protocol.reasons import Code, Reason
from aacp_protocol.v1 import signer_pb2

MAX_BATCH_ITEMS = 1000
MAX_BATCH_BYTES = 4 << 20

# Below this size a further batch in flight costs more, in calls and commits, than it gains.
_SMALLEST_SPLIT = 16
_SWEEP_INTERVAL = 0.02


class EncodedBatchStub:
    """BatchSignEvidence for a request that is already encoded."""

    def __init__(self, channel: grpc.aio.Channel) -> None:
        self.BatchSignEvidence: object = channel.unary_unary(
            "/aacp_protocol.v1.SignerService/BatchSignEvidence",
            response_deserializer=signer_pb2.BatchSignEvidenceResponse.FromString,
        )


class _Item:
    """One decision, encoded once so that every retry sends the same bytes."""

    __slots__ = ("deadline", "encoded", "failures", "future", "last_error", "started")

    def __init__(self, encoded: bytes, future: asyncio.Future[SignedEvidence], timeout: float) -> None:
        self.encoded = encoded
        self.future = future
        self.started = time.monotonic()
        self.deadline = self.started + timeout
        self.failures = 0
        self.last_error: SignerError | None = None


class Gatherer:
    """An item whose future is done (answered, cancelled or expired) is skipped wherever it is met."""

    def __init__(self, transport: Transport, max_batches: int) -> None:
        self._transport = transport
        self._max_batches = max_batches
        self._max_items = MAX_BATCH_ITEMS
        self._open: set[_Item] = set()
        self._queue: deque[_Item] = deque()
        self._batches: set[asyncio.Task[None]] = set()
        self._flush_is_due = False
        # One timer serves all deadlines: a timer for each call would cost a fifth of the call's CPU.
        self._sweep_timer: asyncio.TimerHandle | None = None
        self._sweep_at = math.inf

    async def sign(self, encoded: bytes, timeout: float) -> SignedEvidence:
        """Sign one decision, given as an encoded batch of one."""
        loop = self._transport.bind()
        if len(encoded) > MAX_BATCH_BYTES:
            raise errors.invalid_input("", "the request and descriptor exceed 4 MiB", Reason.LIMIT_EXCEEDED)
        item = _Item(encoded, loop.create_future(), timeout)
        if item.deadline < self._sweep_at:
            self._schedule_sweep(item.deadline)
        self._open.add(item)
        self._enqueue(item)
        try:
            return await item.future
        finally:
            self._open.discard(item)

    def _enqueue(self, item: _Item) -> None:
        self._queue.append(item)
        if not self._flush_is_due:
            self._schedule_flush()

    def _schedule_flush(self) -> None:
        # The flush runs after the tasks that are ready now, and so takes their calls too.
        self._flush_is_due = True
        asyncio.get_running_loop().call_soon(self._flush)

    def _flush(self) -> None:
        self._flush_is_due = False
        # Equal shares keep the client, the front process and the workers busy at the same time.
        share = max(math.ceil(len(self._open) / self._max_batches), _SMALLEST_SPLIT)
        while len(self._batches) < self._max_batches and (items := self._take(min(share, self._max_items))):
            task = asyncio.create_task(self._run(items))
            self._batches.add(task)
            task.add_done_callback(self._release)

    def _release(self, task: asyncio.Task[None]) -> None:
        self._batches.discard(task)
        if self._queue and not self._flush_is_due:
            self._flush()

    def _take(self, count: int) -> list[_Item]:
        queue, room = self._queue, MAX_BATCH_BYTES
        items: list[_Item] = []
        while queue and count and len(queue[0].encoded) <= room:
            item = queue.popleft()
            if not item.future.done():
                items.append(item)
                room -= len(item.encoded)
                count -= 1
        return items

    async def _run(self, items: list[_Item]) -> None:
        try:
            await self._send(items)
        except Exception as error:  # Whatever went wrong, no caller is left waiting.
            for item in items:
                if not item.future.done():
                    item.future.set_exception(error)

    async def _send(self, items: list[_Item]) -> None:
        replica = self._transport.current
        # Protobuf joins repeated fields, so batches of one, end to end, are one batch.
        request = b"".join([item.encoded for item in items])
        deadline = max([item.deadline for item in items])
        try:
            response = await self._transport.attempt(
                replica, EncodedBatchStub, "BatchSignEvidence", request, deadline
            )
        except SignerError as error:
            await self._fail_batch(items, error)
            return
        for item, result in zip(items, response.results, strict=True):
            if result.HasField("signed"):
                if not item.future.done():
                    item.future.set_result(read_evidence(result.signed))
            else:
                why = result.refusal
                refusal = errors.refusal(why.reason, why.code, why.message, why.field, why.retryable)
                self._transport.report(replica, refusal)
                self._fail(item, refusal)

    async def _fail_batch(self, items: list[_Item], error: SignerError) -> None:
        if len(items) == 1 or error.code not in (Code.INVALID_ARGUMENT, Code.INTERNAL):
            for item in items:
                self._fail(item, error)
            return
        # The service has a lower limit than ours, or one item broke the call. Halving spares the rest.
        half = len(items) // 2
        if error.reason == Reason.LIMIT_EXCEEDED.name:
            self._max_items = min(self._max_items, max(half, _SMALLEST_SPLIT))
        await self._send(items[:half])
        await self._send(items[half:])

    def _fail(self, item: _Item, error: SignerError) -> None:
        if item.future.done():
            return
        item.failures += 1
        item.last_error = better_cause(item.last_error, error)
        delay = self._transport.retry_delay(error, item.failures, item.started, item.deadline)
        if delay is None:
            item.future.set_exception(self._transport.final_error(item.last_error))
        else:
            asyncio.get_running_loop().call_later(delay, self._enqueue, item)

    def _schedule_sweep(self, at: float) -> None:
        if self._sweep_timer:
            self._sweep_timer.cancel()
        self._sweep_at = at
        delay = max(at - time.monotonic(), _SWEEP_INTERVAL)
        self._sweep_timer = asyncio.get_running_loop().call_later(delay, self._sweep)

    def _sweep(self) -> None:
        now, self._sweep_at = time.monotonic(), math.inf
        deadlines = []
        for item in self._open:
            if item.deadline > now:
                deadlines.append(item.deadline)
            elif not item.future.done():
                cause = item.last_error or errors.deadline_exceeded()
                item.future.set_exception(self._transport.final_error(cause))
        if deadlines:
            self._schedule_sweep(min(deadlines))

    async def close(self) -> None:
        """Fail the calls that are still open."""
        if self._sweep_timer:
            self._sweep_timer.cancel()
        for item in self._open:
            if not item.future.done():
                item.future.set_exception(errors.client_closed())
        for task in self._batches:
            task.cancel()
        await asyncio.gather(*self._batches, return_exceptions=True)
