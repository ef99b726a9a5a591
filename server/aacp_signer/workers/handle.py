"""The front's end of one worker process."""

import asyncio
import pickle
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from aacp_signer.hsm.token import TokenError
from aacp_signer.workers.wire import LENGTH, Pulse, Start, frame

# A slow token needs several groups under way to keep its sessions busy.
SIGNING_LANES = 4
_START_TIMEOUT = 30


class WorkerLostError(TokenError):
    """The worker ended. What it was doing may or may not have been committed."""


class _Channel(asyncio.Protocol):
    def __init__(self, received: Callable[[Any], None], closed: Callable[[], None]) -> None:
        self._received, self._closed = received, closed
        self._buffer = bytearray()

    def data_received(self, data: bytes) -> None:
        buffer = self._buffer
        buffer += data
        while len(buffer) >= LENGTH.size and len(buffer) >= (
            end := LENGTH.size + LENGTH.unpack_from(buffer)[0]
        ):
            message = pickle.loads(buffer[LENGTH.size : end])
            del buffer[:end]
            self._received(message)

    def connection_lost(self, exc: Exception | None) -> None:
        self._closed()


class Lane:
    """Carries one request at a time. `done` gets the answer, which may be an exception."""

    transport: asyncio.Transport

    def __init__(self) -> None:
        self._done: Callable[[Any], None] | None = None
        self._turn = asyncio.Lock()
        self.lost: WorkerLostError | None = None
        # By the loop's clock.
        self.deadline = 0.0

    @property
    def busy(self) -> bool:
        return self._done is not None

    def send(self, request: object, done: Callable[[Any], None], timeout: float) -> None:
        if self.lost is not None:
            return done(self.lost)
        self._done, self.deadline = done, asyncio.get_running_loop().time() + timeout
        return self.transport.write(frame(request))

    def answer(self, message: Any) -> None:
        done, self._done = self._done, None
        if done is not None:
            done(message)

    async def call(self, request: object, timeout: float) -> Any:
        await self._turn.acquire()
        future = asyncio.get_running_loop().create_future()

        def done(message: Any) -> None:
            # The lane is free only now, even if the caller gave up earlier.
            self._turn.release()
            if not future.done():
                future.set_result(message)

        self.send(request, done, timeout)
        if isinstance(message := await future, Exception):
            raise message
        return message


class WorkerHandle:
    def __init__(self, start: Start) -> None:
        self._start = start
        self._loop = asyncio.get_running_loop()
        self.admin, self.probe = Lane(), Lane()
        self.signing = [Lane() for _ in range(SIGNING_LANES)]
        self._lanes = [self.admin, self.probe, *self.signing]
        self._transports: list[asyncio.Transport] = []
        self.slow = False
        # The labels of live keys that this worker cannot use, or None before the first probe.
        self.missing: list[str] | None = None
        self._started = asyncio.Event()
        self.ended: asyncio.Future[Exception] = self._loop.create_future()
        self.started_at = self._loop.time()
        self._pulse_deadline = self.started_at + _START_TIMEOUT

    async def start(self) -> bool:
        """Spawn the process and wait until it has logged in or ended."""
        pairs = [socket.socketpair() for _ in range(len(self._lanes) + 1)]
        descriptors = [theirs.fileno() for _, theirs in pairs]
        # -P keeps the working directory off the import path.
        command = [sys.executable, "-P", "-m", "aacp_signer.workers.process", *map(str, descriptors)]
        try:
            self._process = subprocess.Popen(command, pass_fds=descriptors, stdin=subprocess.DEVNULL)
        finally:
            for _, theirs in pairs:
                theirs.close()
        # The lifeline alone reports the end, so that the worker's last words arrive first.
        channels = [_Channel(self._hear, lambda: self.kill(TokenError("the worker process ended")))]
        channels += [_Channel(lane.answer, lambda: None) for lane in self._lanes]
        for (ours, _), channel in zip(pairs, channels, strict=True):
            transport, _ = await self._loop.create_unix_connection(lambda made=channel: made, sock=ours)  # type: ignore[misc]
            self._transports.append(transport)
        for lane, transport in zip(self._lanes, self._transports[1:], strict=True):
            lane.transport = transport
        self.tell(self._start)
        self._watch()
        await self._started.wait()
        return not self.ended.done()

    def tell(self, message: object) -> None:
        if not self.ended.done():
            self._transports[0].write(frame(message))

    @property
    def load(self) -> int:
        """How many groups are under way."""
        return sum(lane.busy for lane in self.signing)

    def _hear(self, message: Pulse | Exception) -> None:
        if isinstance(message, Exception):
            return self.kill(message)
        self.slow = message.slow
        self._pulse_deadline = self._loop.time() + self._start.token.call_timeout
        return self._started.set()

    def _watch(self) -> None:
        now = self._loop.time()
        if now > self._pulse_deadline:
            self.kill(TokenError("the worker or its token stopped answering"))
        elif any(lane.busy and now > lane.deadline for lane in self._lanes):
            self.kill(TokenError("the worker missed a deadline"))
        elif not self.ended.done():
            self._loop.call_later(0.25, self._watch)

    def kill(self, cause: Exception) -> None:
        if self.ended.done():
            return
        self.ended.set_result(cause)
        self._started.set()
        self._process.kill()
        for lane in self._lanes:
            lane.lost = WorkerLostError(str(cause))
        for lane in self._lanes:
            lane.answer(lane.lost)

    async def stop(self) -> None:
        """Let the process close its sessions, then make sure that it is gone."""
        if not hasattr(self, "_process"):
            return
        if self._transports and not self.ended.done():
            self._transports[0].write_eof()
            with suppress(TimeoutError):
                await asyncio.wait_for(asyncio.shield(self.ended), 1)
        self.kill(TokenError("the worker was stopped"))
        for transport in self._transports:
            transport.abort()
        # A process in an uninterruptible driver call dies later, and Popen reaps it then.
        with suppress(subprocess.TimeoutExpired):
            await asyncio.to_thread(self._process.wait, 2)
