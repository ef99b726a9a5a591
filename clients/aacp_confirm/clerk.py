"""The work between calls: notices, expiry, signatures and retention.

The database is the only queue, so a restart or a command's change needs no special handling.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from weakref import WeakValueDictionary

import structlog

from aacp_confirm import reach
from aacp_confirm.config import Config
from aacp_confirm.notices import Notifier, UndeliveredError
from aacp_confirm.settlement import Settlement
from aacp_confirm.store import Store
from aacp_confirm.store.dialogs import Dialog, Summary
from aacp_protocol.request import parse_request

_TICK = 0.5
_PURGE_INTERVAL = 600.0
_FIRST_PAUSE, _PAUSE_GROWTH, _LONGEST_PAUSE = 0.25, 1.2, 10.0
# A long outage of the signer leaves a backlog of reports. Only so many are retried at a time.
_LATE_REPORTS = 64

Step = Callable[[Dialog], Awaitable[bool]]

_log = structlog.get_logger(__name__)


class Clerk:
    def __init__(
        self,
        config: Config,
        store: Store,
        notifier: Notifier,
        settlement: Settlement,
        clock: Callable[[], float],
    ) -> None:
        self._config = config
        self._store = store
        self._notifier = notifier
        self._settlement = settlement
        self._clock = clock
        self._woken = asyncio.Event()
        self._running: set[tuple[Step, str]] = set()
        self._watched: WeakValueDictionary[str, asyncio.Event] = WeakValueDictionary()
        self._draining = False
        self._purged_at = float("-inf")

    def wake(self) -> None:
        self._woken.set()

    def release_waiters(self) -> None:
        """End every long poll, so that none holds up a shutdown."""
        self._draining = True
        for changed in list(self._watched.values()):
            changed.set()

    async def wait(self, request_id: str, seconds: float) -> Summary | None:
        """Return the dialog once it is answered, or as it stands when the time is up."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not self._draining:
                    # Watch before reading, or an answer that lands in between would be missed.
                    changed = self._watched.setdefault(request_id, asyncio.Event())
                    summary = await asyncio.to_thread(self._store.dialogs.summary, request_id)
                    if summary is None or summary.answered:
                        return summary
                    await changed.wait()
        return await asyncio.to_thread(self._store.dialogs.summary, request_id)

    async def run(self) -> None:
        """Work until cancelled."""
        async with asyncio.TaskGroup() as tasks:
            while True:
                self._woken.clear()
                try:
                    for job in await asyncio.to_thread(self._due, set(self._running)):
                        self._running.add(job)
                        tasks.create_task(self._persist(*job))
                except Exception:
                    _log.exception("round_failed")
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._woken.wait(), _TICK)

    def _due(self, running: set[tuple[Step, str]]) -> list[tuple[Step, str]]:
        now, dialogs = self._clock(), self._store.dialogs
        dialogs.close_overdue(now)
        if now >= self._purged_at + _PURGE_INTERVAL and not self._purge(now):
            self._purged_at = now
        unsettled = dialogs.awaiting_answer() + dialogs.awaiting_report(_LATE_REPORTS)
        jobs: list[tuple[Step, str]] = [(self._settlement.attempt, id_) for id_ in unsettled]
        jobs += [(self._notify, id_) for id_ in dialogs.awaiting_notice()]
        return [job for job in dict.fromkeys(jobs) if job not in running]

    def _purge(self, now: float) -> bool:
        self._store.sessions.purge(now)
        days = self._config.retention_days
        return days is not None and self._store.dialogs.purge(now - days * 86_400)

    async def _persist(self, step: Step, request_id: str) -> None:
        pause = _FIRST_PAUSE
        while not await self._try(step, request_id):
            await asyncio.sleep(pause)
            pause = min(_PAUSE_GROWTH * pause, _LONGEST_PAUSE)
        self._running.remove((step, request_id))

    async def _try(self, step: Step, request_id: str) -> bool:
        try:
            dialog = await asyncio.to_thread(self._store.dialogs.get, request_id)
            return dialog is None or await step(dialog)
        except Exception:
            # One dialog's fault, or a full disk, must not stop the others or lose this one.
            _log.exception("step_failed", request_id=request_id)
            return False
        finally:
            if changed := self._watched.pop(request_id, None):
                changed.set()

    async def _notify(self, dialog: Dialog) -> bool:
        request, dialogs = parse_request(dialog.request), self._store.dialogs
        addresses = await asyncio.to_thread(reach.addresses, request, self._config, self._store)
        try:
            mode = await self._notifier.deliver(dialog, addresses)
        except UndeliveredError as error:
            await asyncio.to_thread(dialogs.close, dialog.request_id, error.reason, self._clock())
            self.wake()
        else:
            await asyncio.to_thread(dialogs.record_notice, dialog.request_id, mode)
        return True
