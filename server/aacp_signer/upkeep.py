"""The front's timers: the store's health, the keys' schedule, refusal entries and reloads."""

import asyncio
import socket
from collections.abc import Callable
from pathlib import Path

import structlog
from msgspec.structs import replace

from aacp_protocol.reasons import Reason, RefusalError
from aacp_signer.api.tls import Tls
from aacp_signer.config import Config, load_config
from aacp_signer.errors import SetupError
from aacp_signer.keys.making import abandon_intents
from aacp_signer.logs import Condition
from aacp_signer.policy_log import record_policy
from aacp_signer.refusals import log_refusals
from aacp_signer.replica import Replica

_REFUSAL_TICKS = 5
_ACTOR = f"configuration:{socket.gethostname()}"

log = structlog.get_logger(__name__)


class Upkeep:
    def __init__(self, replica: Replica, path: Path, on_reload: Callable[[Config], None]) -> None:
        self._replica, self._path, self._on_reload = replica, path, on_reload
        # The store's epoch when this replica last checked in. A recovery starts a new one.
        self._epoch: int | None = None
        self._files = self._stat_files(replica.config)
        self._watched = replica.config
        replica.config_condition.heal()

    async def run(self) -> None:
        replica, tick = self._replica, self._replica.config.service.tick
        await asyncio.gather(
            replica.store_condition.repeat(self.check_store, tick),
            replica.keys_condition.repeat(self._maintain_keys, tick),
            replica.config_condition.repeat(self._reload_if_changed, tick),
            Condition("refusal entries").repeat(self.flush_refusals, _REFUSAL_TICKS * tick),
        )

    async def check_store(self) -> None:
        replica = self._replica
        try:
            if self._epoch is None:
                await asyncio.to_thread(replica.store.upgrade)
            state = await asyncio.to_thread(replica.anchor.record, replica.store)
            if not state.trust_keys:
                raise SetupError("the store has no trust key; run `aacp-signer init` first")
            if state.epoch != self._epoch:
                await asyncio.to_thread(self._check_in, replica.config, replica.tls)
                self._epoch = state.epoch
            await replica.state()
            replica.barrier = None
            await asyncio.to_thread(replica.store.probe)
        except RefusalError as refusal:
            if replica.barrier is not None or refusal.reason is Reason.STORE_RESTORED:
                replica.barrier = refusal
            if refusal.reason is Reason.STORE_RESTORED:
                # If only this process saw the lost entries, this halts the store, for all to see.
                await asyncio.to_thread(replica.store.probe)
            raise
        except SetupError:
            message = "The store or the anchor is not this deployment's; see the replica's log."
            replica.barrier = RefusalError(Reason.STORE_UNAVAILABLE, message)
            raise

    def _check_in(self, config: Config, tls: Tls) -> None:
        record_policy(self._replica.store, config, tls.client_trust(), _ACTOR)
        # Whatever we were making when we last stopped is half made.
        abandon_intents(self._replica.store)

    async def _maintain_keys(self) -> str | None:
        replica = self._replica
        # A replica whose clock or store is in doubt must not date keys.
        if replica.barrier is not None or not replica.store_condition.ok:
            return "waiting for the store"
        return "; ".join(await asyncio.to_thread(replica.keys.maintain)) or None

    async def flush_refusals(self) -> None:
        replica = self._replica
        if replica.barrier is None and (counts := replica.refusals.take()):
            try:
                await asyncio.to_thread(log_refusals, replica.store, counts)
            except RefusalError:
                replica.refusals.put_back(counts)
                raise

    def request_reload(self) -> None:
        self._files = []

    def _stat_files(self, config: Config) -> list[tuple[int, ...] | None]:
        grpc, http = config.grpc, config.http
        paths = (self._path, grpc.certificate, grpc.key, grpc.client_ca, grpc.crl, http.certificate, http.key)
        return [_stamp(path) for path in paths if path is not None]

    async def _reload_if_changed(self) -> str | None:
        replica = self._replica
        files = self._stat_files(self._watched)
        if files == self._files or replica.barrier is not None:
            return replica.config_condition.problem
        # An editor may be halfway through the file, and half a policy can still be a valid one.
        await asyncio.sleep(min(replica.config.service.tick, 0.25))
        if files != self._stat_files(self._watched):
            return replica.config_condition.problem
        try:
            written = await asyncio.to_thread(load_config, self._path)
            self._watched, files = written, self._stat_files(written)
            config = _reloadable(replica.config, written)
            tls = await asyncio.to_thread(Tls, config)
        except SetupError as error:
            self._files = files
            return f"not reloaded, the earlier configuration stays: {error}"
        # Audited first. If the store is away this raises, and the next tick tries again.
        await asyncio.to_thread(record_policy, replica.store, config, tls.client_trust(), _ACTOR)
        replica.adopt(config, tls)
        self._on_reload(config)
        self._files = files
        log.info("reloaded")
        waiting = [
            name for name in Config.__struct_fields__ if getattr(config, name) != getattr(written, name)
        ]
        return f"changes to {', '.join(waiting)} need a restart" if waiting else None


def _reloadable(running: Config, written: Config) -> Config:
    """The running configuration, with those of the written one's settings that can change under way."""
    keeps_scheme = (running.http.certificate is None) == (written.http.certificate is None)
    try:
        return replace(
            running,
            issuers=written.issuers,
            default_issuer=written.default_issuer,
            callers=written.callers,
            grpc=replace(written.grpc, listen=running.grpc.listen),
            http=replace(written.http, listen=running.http.listen) if keeps_scheme else running.http,
        )
    except ValueError as error:
        raise SetupError(f"{error} (the other changes need a restart)") from error


def _stamp(path: Path) -> tuple[int, ...] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
