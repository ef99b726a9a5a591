"""A low-priority process for the log's bulk reading and hashing, away from the front's interpreter lock.

It only reads. A starved process that held the write lock would hold up signing.
"""

import asyncio
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import Any, TypeVar, TypeVarTuple

from aacp_protocol.reasons import Reason, RefusalError
from aacp_signer.audit.tree import DamagedLogError
from aacp_signer.config import Config
from aacp_signer.store.store import Store

_T = TypeVar("_T")
_Args = TypeVarTuple("_Args")

_NICENESS = 10
_JOB_SECONDS = 60


class Helper:
    """Starts with its first large job, so a quiet service does without it."""

    def __init__(self, config: Config, store: Store) -> None:
        self._config, self._store = config, store
        # Threads of our own, so that no number of auditors can use up those that the service needs.
        self._small_jobs = ThreadPoolExecutor(2, "audit-read")
        self._large_jobs = ThreadPoolExecutor(1, "audit-helper")
        self._child: tuple[subprocess.Popen[bytes], Connection] | None = None

    async def run(self, job: Callable[[Store, *_Args], _T], *args: *_Args, large: bool = False) -> _T:
        """A large job must be a module's function, with arguments and a result that can be pickled."""
        loop = asyncio.get_running_loop()
        if not large:
            return await loop.run_in_executor(self._small_jobs, lambda: job(self._store, *args))
        result: _T = await loop.run_in_executor(self._large_jobs, self._ask, job, args)
        return result

    def release(self) -> None:
        """Ends the process once the jobs at hand are done. A later job starts another."""
        self._large_jobs.submit(self._stop)

    def _ask(self, job: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        try:
            _, connection = self._child or self._start()
            connection.send((job, args))
            if not connection.poll(_JOB_SECONDS):
                raise TimeoutError
            failure, result = connection.recv()
        except (OSError, EOFError) as error:
            self._stop()
            raise RefusalError(Reason.STORE_UNAVAILABLE, "The log's helper process stopped.") from error
        if failure:
            raise failure(*result)
        return result

    def _start(self) -> tuple[subprocess.Popen[bytes], Connection]:
        ours, theirs = Pipe()
        with theirs:
            command = [sys.executable, "-P", "-m", __name__, str(theirs.fileno())]
            self._child = (
                subprocess.Popen(command, pass_fds=[theirs.fileno()], stdin=subprocess.DEVNULL),
                ours,
            )
        ours.send(self._config)
        return self._child

    def _stop(self) -> None:
        if self._child:
            (process, connection), self._child = self._child, None
            connection.close()
            process.kill()
            process.wait()


def _serve(connection: Connection) -> None:
    store = Store.open(connection.recv())
    while True:
        job, args = connection.recv()
        try:
            connection.send((None, job(store, *args)))
        except RefusalError as error:
            connection.send((RefusalError, (error.reason, error.message)))
        except DamagedLogError as error:
            connection.send((DamagedLogError, error.args))


if __name__ == "__main__":
    os.nice(_NICENESS)
    # The front decides when we stop, by closing the connection, also if it is killed.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    with suppress(EOFError, ConnectionError):
        _serve(Connection(int(sys.argv[1])))
