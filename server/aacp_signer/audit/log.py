"""The work behind the log: heartbeats, checkpoints, cosignatures, the search index and retention."""

import asyncio
import socket
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from aacp_protocol.checkpoint import checkpoint_text
from aacp_protocol.encoding import format_time
from aacp_protocol.entries import HeartbeatEntry
from aacp_protocol.note import Note, log_key
from aacp_protocol.reasons import Reason, RefusalError
from aacp_signer.anchor import Anchor
from aacp_signer.audit import retention
from aacp_signer.audit.anchoring import anchor_tree
from aacp_signer.audit.builder import Builder
from aacp_signer.audit.cosigning import RemoteWitness, WitnessError
from aacp_signer.audit.helper import Helper
from aacp_signer.audit.tree import DamagedLogError
from aacp_signer.config import Config
from aacp_signer.logs import Condition
from aacp_signer.store import audit as queries
from aacp_signer.store.audit import StoredCheckpoint
from aacp_signer.store.records import TrustKeyRecord
from aacp_signer.store.store import Store

SignWithTrustKey = Callable[[TrustKeyRecord, bytes], Awaitable[bytes]]

_COSIGNING_WAIT = 2
_PURGE_INTERVAL = 60


class AuditLog:
    def __init__(self, config: Config, store: Store, anchor: Anchor, sign: SignWithTrustKey) -> None:
        self._config, self._store, self._anchor, self._sign = config, store, anchor, sign
        self.helper = Helper(config, store)
        self.witnesses = [RemoteWitness(witness, store) for witness in config.audit.witnesses]
        # The newest checkpoint of any replica, as of the last tick.
        self.newest: StoredCheckpoint | None = None
        self.stopped = False
        self._builder = Builder(store, self.helper)
        self._signing, self._refreshing = asyncio.Lock(), asyncio.Lock()
        self._cosigning: dict[RemoteWitness, asyncio.Task[None]] = {}
        # Timers run on the monotonic clock, so that a step of the wall clock neither stalls nor hurries them.
        self._last_heartbeat = float("-inf")
        self._checkpoint_owed = False
        self._started = (store.clock(), time.monotonic())
        audit, tick = config.audit, config.service.tick
        shortest = min(tick, audit.checkpoint_interval, audit.heartbeat_interval)
        self._jobs: dict[Condition, tuple[Callable[[], Awaitable[None]], float]] = {
            Condition("checkpoints"): (self._tick, shortest),
            Condition("log index"): (self._build, tick),
        }
        if (keep := audit.evidence_retention) is not None:
            self._jobs[Condition("retention")] = (partial(self._purge, keep), min(keep / 4, _PURGE_INTERVAL))
        self.conditions = [*self._jobs, *(witness.condition for witness in self.witnesses)]

    async def run(self) -> None:
        """Runs until it is cancelled. Each job is tried again after any fault."""
        try:
            await asyncio.gather(*(part.repeat(*job, DamagedLogError) for part, job in self._jobs.items()))
        finally:
            self.stopped = True
            for task in self._cosigning.values():
                task.cancel()
            self.helper.release()

    async def checkpoint(self) -> StoredCheckpoint:
        """Covers everything committed before the call. Waits briefly for the witnesses that are answering."""
        size = (await self._sign_checkpoint()).size
        for witness in self.witnesses:
            self._start_cosigning(witness)
        if tasks := [task for witness, task in self._cosigning.items() if witness.condition.ok]:
            await asyncio.wait(tasks, timeout=_COSIGNING_WAIT)
        await self.refresh()
        if self.newest is None or self.newest.size < size:
            raise RefusalError(Reason.STORE_UNAVAILABLE)
        return self.newest

    async def refresh(self) -> int:
        """Brings `newest` up to date, and returns the size of the log."""

        def read() -> tuple[int, StoredCheckpoint | None]:
            with self._store.read(even_if_halted=True) as transaction:
                return transaction.head.size, queries.newest_checkpoint(transaction)

        async with self._refreshing:
            size, self.newest = await asyncio.to_thread(read)
        return size

    async def _tick(self) -> None:
        audit, size = self._config.audit, await self.refresh()
        grown = self.newest is None or size > self.newest.size
        interval = (
            min(audit.checkpoint_interval, audit.heartbeat_interval) if grown else audit.heartbeat_interval
        )
        if time.monotonic() - self._last_heartbeat >= interval:
            await asyncio.to_thread(self._append_heartbeat)
            self._last_heartbeat, self._checkpoint_owed = time.monotonic(), True
        if self._checkpoint_owed:
            await self._sign_checkpoint()
            self._checkpoint_owed = False
            await self.refresh()
            for witness in self.witnesses:
                self._start_cosigning(witness)

    def _append_heartbeat(self) -> None:
        # Writing to a restored store would bury the point at which it was restored.
        self._anchor.record(self._store)
        with self._store.write() as transaction:
            now = format_time(self._store.clock())
            transaction.append(HeartbeatEntry(time=now, replica=socket.gethostname()))

    async def _sign_checkpoint(self) -> StoredCheckpoint:
        async with self._signing:
            # Anchoring meets the same damage, and halts the store.
            with suppress(DamagedLogError):
                await self._builder.hash_tree()
            head, trust_key = await asyncio.to_thread(anchor_tree, self._store, self._anchor)
            text = checkpoint_text(head.origin, head.size, head.root)
            if self.newest and self.newest.note.startswith(f"{text}\n"):
                return self.newest
            key = log_key(head.origin, trust_key.jwk)
            note = Note(text, (key.signature(await self._sign(trust_key, text.encode())),))
            if not key.find(note):
                raise RefusalError(Reason.HSM_UNAVAILABLE, "The token's signature is not the trust key's.")
            signed = StoredCheckpoint(head.size, self._store.clock(), note.encode())
            return await asyncio.to_thread(self._keep, head.epoch, signed)

    def _keep(self, epoch: int, checkpoint: StoredCheckpoint) -> StoredCheckpoint:
        with self._store.write() as transaction:
            if transaction.head.epoch != epoch:
                raise RefusalError(Reason.STORE_UNAVAILABLE, "The store has just been recovered. Retry.")
            return queries.add_checkpoint(transaction, checkpoint)

    def _start_cosigning(self, witness: RemoteWitness) -> None:
        if not self.stopped and (witness not in self._cosigning or self._cosigning[witness].done()):
            attempt = witness.condition.attempt(partial(self._cosign_newest, witness), WitnessError)
            self._cosigning[witness] = asyncio.create_task(attempt)

    async def _cosign_newest(self, witness: RemoteWitness) -> None:
        """Goes on to a checkpoint that was signed while the witness was answering."""
        done = -1
        await self.refresh()
        while self.newest and self.newest.size > done:
            done = self.newest.size
            await witness.cosign(self.newest)
            await self.refresh()

    async def _build(self) -> None:
        await self._builder.hash_tree()
        while await self._builder.index():
            await self._builder.hash_tree()

    async def _purge(self, keep: float) -> None:
        # Purging cannot be undone, so it does not follow a clock that jumps ahead.
        wall, monotonic = self._started
        now = min(self._store.clock(), wall + time.monotonic() - monotonic)
        steps = 0
        while before_index := await self.helper.run(retention.next_expired, now, keep, large=steps > 1):
            await asyncio.to_thread(retention.purge, self._store, before_index)
            steps += 1
