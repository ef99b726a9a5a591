"""JSON logs on stderr, from the front, the workers and the libraries alike."""

import asyncio
import json
import logging
import sys
import time
import traceback
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager

import structlog

from aacp_protocol.reasons import RefusalError
from aacp_signer.errors import SetupError


def configure_logs() -> None:
    shared: list[structlog.typing.Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso", utc=True, key="time"),
        structlog.processors.CallsiteParameterAdder([structlog.processors.CallsiteParameter.PROCESS]),
    ]
    structlog.configure(
        processors=[*shared, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        logger_factory=structlog.stdlib.LoggerFactory(),
    )
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=[*shared, structlog.processors.format_exc_info],
            processor=structlog.processors.JSONRenderer(json.dumps),
        )
    )
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("aacp_signer").setLevel(logging.INFO)
    # A log on a full disk must not turn into a second fault.
    logging.raiseExceptions = False


def fault(error: BaseException) -> dict[str, object]:
    """Log fields for an unexpected error. Its text is left out, since it may quote a caller's input."""
    frames = traceback.extract_tb(error.__traceback__)
    return {"error": type(error).__name__, "at": [f"{f.filename}:{f.lineno}" for f in frames]}


class Condition:
    """Something that works or does not. Logs each change, and a lasting fault once a minute.

    An attempt that is still running after `patience` seconds counts as a fault until it ends.
    """

    def __init__(self, name: str, patience: float | None = None) -> None:
        self.name = name
        self._patience = patience
        self.problem: str | None = "starting"
        self._logged_at: float | None = None
        self._log = structlog.get_logger(__name__)

    @property
    def ok(self) -> bool:
        return self.problem is None

    def fail(self, problem: str) -> None:
        now = time.monotonic()
        if self._logged_at is None or now - self._logged_at > (60 if problem == self.problem else 1):
            self._log.error("unhealthy", part=self.name, problem=problem)
            self._logged_at = now
        self.problem = problem

    def heal(self) -> None:
        if self._logged_at is not None:
            self._log.info("healthy", part=self.name)
        self.problem = self._logged_at = None

    async def attempt(self, job: Callable[[], Awaitable[str | None]], *expected: type[Exception]) -> None:
        """Run a job that returns or raises its problem, if it has one."""
        expected = (RefusalError, SetupError, *expected)
        try:
            with self._watch():
                problem = await job()
        except expected as error:
            problem = str(error)
        except Exception as error:
            problem = type(error).__name__
            if problem != self.problem:
                self._log.error("fault", part=self.name, **fault(error))
        if problem is None:
            self.heal()
        else:
            self.fail(problem)

    @contextmanager
    def _watch(self) -> Iterator[None]:
        with ExitStack() as stack:
            if self._patience is not None:
                silence = f"the {self.name} has not answered for over {self._patience:g} s"
                stack.callback(
                    asyncio.get_running_loop().call_later(self._patience, self.fail, silence).cancel
                )
            yield

    async def repeat(
        self, job: Callable[[], Awaitable[str | None]], interval: float, *expected: type[Exception]
    ) -> None:
        while True:
            await self.attempt(job, *expected)
            await asyncio.sleep(interval)
