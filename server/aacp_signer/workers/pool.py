"""Keeps a token's workers running, and lets the front's threads use the token through them."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from aacp_protocol.keys import Algorithm, Jwk
from aacp_protocol.reasons import RefusalError
from aacp_signer.config import Config, TokenConfig
from aacp_signer.errors import SetupError
from aacp_signer.hsm.token import TokenError, TokenKey, WrongPinError
from aacp_signer.logs import Condition
from aacp_signer.workers.handle import WorkerHandle, WorkerLostError
from aacp_signer.workers.wire import Operation, Probe, Start

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 1.0
# A wrong PIN is remembered, so looking for a corrected one costs the token no try.
_PIN_PAUSE = 10.0
_PROBE_INTERVAL = 1.0
# Token calls have their own, shorter deadlines inside the worker.
_BACKSTOP = 120.0
_LONGEST_KEY_WAIT = 60.0


class WorkerPool:
    def __init__(self, name: str, config: Config, token: TokenConfig, size: int) -> None:
        self._config, self._token, self._size = config, token, size
        self._loop = asyncio.get_running_loop()
        self.workers: list[WorkerHandle] = []
        self.condition = Condition(name)
        self.restarts = 0
        # The keys that workers should be able to use, by label.
        self.wanted: Callable[[], dict[str, Jwk]] = dict
        self.floor: Callable[[], tuple[int, int]] = lambda: (0, 0)
        self.on_change: Callable[[], None] = lambda: None
        self._one_at_a_time = asyncio.Lock()
        self._first_try: asyncio.Future[Exception | None] = self._loop.create_future()
        self._tasks: list[asyncio.Task[None]] = []
        self._key_wait = 1.0

    async def start(self) -> None:
        """Returns after the first login. A token that is away is waited for, but a wrong set-up is raised."""
        whole, extra = divmod(self._token.sessions, self._size)
        self._tasks = [asyncio.create_task(self._keep(whole + (n < extra))) for n in range(self._size)]
        if isinstance(error := await self._first_try, SetupError):
            raise error

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def reconfigure(self, config: Config) -> None:
        self._config = config
        for worker in self.workers:
            worker.tell(config)

    def can_use(self, label: str) -> bool:
        return any(worker.missing is not None and label not in worker.missing for worker in self.workers)

    async def _keep(self, sessions: int) -> None:
        pause = _FIRST_PAUSE
        while True:
            cause, lived = await self._run_one(sessions)
            self.restarts += 1
            self.condition.fail(str(cause))
            if not self._first_try.done():
                self._first_try.set_result(cause)
            pause = _FIRST_PAUSE if lived > 5 else min(2 * pause, _LONGEST_PAUSE)
            await asyncio.sleep(_PIN_PAUSE if isinstance(cause, WrongPinError) else pause)

    async def _run_one(self, sessions: int) -> tuple[Exception, float]:
        worker = None
        try:
            async with self._one_at_a_time:
                config = self._config
                worker = WorkerHandle(Start(config, self._token, sessions))
                started = await worker.start()
            if started:
                if config is not self._config:
                    worker.tell(self._config)
                await self._employ(worker)
            return worker.ended.result(), self._loop.time() - worker.started_at
        except OSError as error:
            return TokenError(f"cannot start a worker: {error.strerror}"), 0
        finally:
            if worker is not None:
                await worker.stop()

    async def _employ(self, worker: WorkerHandle) -> None:
        # It gets no call before it knows the keys and how far the log has come.
        await self._probe(worker)
        if worker.ended.done():
            return
        self.workers.append(worker)
        self.condition.heal()
        if not self._first_try.done():
            self._first_try.set_result(None)
        try:
            while not worker.ended.done():
                self.on_change()
                await asyncio.wait([worker.ended], timeout=_PROBE_INTERVAL)
                await self._probe(worker)
        finally:
            self.workers.remove(worker)
            self.on_change()

    async def _probe(self, worker: WorkerHandle) -> None:
        before = worker.missing or []
        with suppress(WorkerLostError, RefusalError):
            worker.missing = await worker.probe.call(Probe(self.wanted(), self.floor()), _BACKSTOP)
        if not any(other.missing for other in self.workers):
            self._key_wait = 1.0
        # Some modules show a process only the keys that existed when it started, and a lost login hides all.
        # Workers are replaced one at a time, and ever less often while that does not help.
        lasting = set(before) & set(worker.missing or ())
        whole = sum(not other.ended.done() for other in self.workers) == self._size
        if lasting and whole and self._loop.time() - worker.started_at > self._key_wait:
            self._key_wait = min(2 * self._key_wait, _LONGEST_KEY_WAIT)
            worker.kill(TokenError(f"the token does not show the key {min(lasting)!r}"))

    async def operate(self, name: str, *arguments: Any) -> Any:
        running = [worker for worker in self.workers if not worker.ended.done()]
        if not running:
            raise TokenError(f"the token is out of reach: {self.condition.problem}")
        worker = min(running, key=lambda worker: (len(worker.missing or ()), worker.admin.busy))
        return await worker.admin.call(Operation(name, arguments), _BACKSTOP)


class PooledToken:
    """A `Token` for the front's threads. Never call it on the event loop."""

    def __init__(self, pool: WorkerPool) -> None:
        self._pool = pool
        self._loop = asyncio.get_running_loop()

    def generate(self, label: str, algorithm: Algorithm) -> TokenKey:
        made: TokenKey = self._operate("generate", label, algorithm)
        return made

    def sign(self, label: str, jwk: Jwk, messages: Sequence[bytes]) -> list[bytes]:
        return list(self._operate("sign", label, jwk, messages))

    def destroy(self, label: str, serial: str) -> bool:
        return bool(self._operate("destroy", label, serial))

    def _operate(self, name: str, *arguments: Any) -> Any:
        return asyncio.run_coroutine_threadsafe(self._pool.operate(name, *arguments), self._loop).result()
