"""The bounded queue of signing calls. Groups form from whatever is waiting when a worker is free."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec
import structlog

from aacp_protocol.reasons import Reason, RefusalError
from aacp_signer.logs import fault
from aacp_signer.signing.groups import Answers, Call
from aacp_signer.workers.handle import Lane, WorkerLostError
from aacp_signer.workers.pool import WorkerPool
from aacp_signer.workers.turns import Turns

_GROUP_ITEMS = 256
_GROUP_BYTES = 1 << 20
_QUEUE_BYTES = 32 << 20
# Seconds. On a slow token a full queue is minutes of work, which would outlast the overload that made it.
_LONGEST_WAIT = 3.0
# For a group: a worker that is stuck in the store, or on a token that is absurdly slow.
_TIMEOUT, _TIMEOUT_PER_ITEM = 30.0, 0.2

log = structlog.get_logger(__name__)


class _Waiting(msgspec.Struct):
    call: Call
    items: int
    reply: "asyncio.Future[bytes | RefusalError]"
    queued_at: float
    lost_once: bool = False


class Dispatcher:
    def __init__(
        self,
        pool: WorkerPool,
        capacity: int,
        without_token: Callable[[list[Call]], Answers],
        observe: Callable[[Answers], None],
    ) -> None:
        self._pool = pool
        self._without_token, self._observe = without_token, observe
        self._loop = asyncio.get_running_loop()
        self._queue: Turns[_Waiting] = Turns(capacity, _QUEUE_BYTES)
        self._scheduled = self._falling_back = False
        pool.on_change = self._schedule

    @property
    def depth(self) -> int:
        return self._queue.items

    def submit(self, call: Call, items: int) -> "asyncio.Future[bytes | RefusalError]":
        if not self._queue.has_room(call.caller.identity, items):
            raise RefusalError(Reason.OVERLOADED)
        waiting = _Waiting(call, items, self._loop.create_future(), time.perf_counter())
        self._add(waiting)
        self._schedule()
        return waiting.reply

    def _add(self, waiting: _Waiting) -> None:
        call = waiting.call
        self._queue.add(
            call.caller.identity, waiting, waiting.items, len(call.payload), ahead=waiting.lost_once
        )

    def _schedule(self) -> None:
        # At the end of this turn of the loop, so that calls which arrived together stay together.
        if not self._scheduled:
            self._scheduled = True
            self._loop.call_soon(self._dispatch)

    def _dispatch(self) -> None:
        self._scheduled = False
        running = [worker for worker in self._pool.workers if not worker.ended.done()]
        while self._queue and running:
            worker = min(running, key=lambda worker: (len(worker.missing or ()), worker.load))
            # A quick token keeps one thread busy, and a second group would only contend with it.
            if worker.load >= (len(worker.signing) if worker.slow else 1):
                return
            if group := self._take():
                self._send(next(lane for lane in worker.signing if not lane.busy), group)
        if self._queue and not self._falling_back and (group := self._take()):
            self._fall_back(group)

    def _take(self) -> list[_Waiting]:
        group: list[_Waiting] = []
        items = size = 0
        now = time.perf_counter()
        while (
            self._queue
            and size < _GROUP_BYTES
            and (not group or items + self._queue.peek().items <= _GROUP_ITEMS)
        ):
            waiting = self._queue.pop()
            if (
                now - waiting.queued_at > _LONGEST_WAIT
                and self._queue.items_of(waiting.call.caller.identity) > _GROUP_ITEMS
                and not waiting.reply.done()
            ):
                waiting.reply.set_result(RefusalError(Reason.OVERLOADED))
            # A call that was cancelled or ran out of time costs no signature.
            if not waiting.reply.done():
                group.append(waiting)
                items += waiting.items
                size += len(waiting.call.payload)
        return group

    def _send(self, lane: Lane, group: list[_Waiting]) -> None:
        timeout = _TIMEOUT + _TIMEOUT_PER_ITEM * sum(waiting.items for waiting in group)
        lane.send([waiting.call for waiting in group], self._finisher(group), timeout)

    def _fall_back(self, group: list[_Waiting]) -> None:
        """With no worker, retries are still answered from the store."""
        self._falling_back = True
        finish = self._finisher(group)

        def done(future: "asyncio.Future[Answers]") -> None:
            self._falling_back = False
            if error := future.exception():
                log.error("fault while answering without the token", **fault(error))
            finish(RefusalError(Reason.INTERNAL_ERROR) if error else future.result())

        calls = [waiting.call for waiting in group]
        self._loop.run_in_executor(None, self._without_token, calls).add_done_callback(done)

    def _finisher(self, group: list[_Waiting]) -> Callable[[Any], None]:
        return partial(self._finish, group, time.perf_counter() - min(w.queued_at for w in group))

    def _finish(self, group: list[_Waiting], waited: float, answer: Answers | Exception) -> None:
        replies: list[bytes | RefusalError]
        if isinstance(answer, Answers):
            answer.timings["queue"] = waited
            replies = answer.replies
        else:
            if isinstance(answer, WorkerLostError):
                group = self._requeue(group)
            refusal = answer if isinstance(answer, RefusalError) else RefusalError(Reason.HSM_UNAVAILABLE)
            replies = [refusal] * len(group)
        # The worker gets its next group before the replies take up the loop.
        self._schedule()
        for waiting, reply in zip(group, replies, strict=True):
            if not waiting.reply.done():
                waiting.reply.set_result(reply)
        if isinstance(answer, Answers):
            # After the replies, which need not wait for the metrics.
            self._loop.call_soon(self._observe, answer)

    def _requeue(self, group: list[_Waiting]) -> list[_Waiting]:
        """Signing is idempotent, so a lost call gets one more go. Returns those that have had it."""
        spent = [waiting for waiting in group if waiting.lost_once]
        for waiting in reversed(group):
            if not waiting.lost_once:
                waiting.lost_once = True
                self._add(waiting)
        return spent
