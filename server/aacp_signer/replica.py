"""The parts of the front process, and the state that they share."""

import asyncio
import time

from aacp_protocol.keys import Jwk
from aacp_protocol.reasons import Reason, RefusalError
from aacp_signer.anchor import Anchor
from aacp_signer.api.identity import Authenticator
from aacp_signer.api.tls import Tls
from aacp_signer.audit.log import AuditLog
from aacp_signer.config import Config
from aacp_signer.hsm.token import TokenError
from aacp_signer.keys.manager import KeyManager
from aacp_signer.logs import Condition
from aacp_signer.metrics import Metrics
from aacp_signer.policy import Caller, Policy
from aacp_signer.refusals import Refusals
from aacp_signer.signing.admission import detached
from aacp_signer.signing.groups import Answers, Call, run_group
from aacp_signer.store.records import State, TrustKeyRecord
from aacp_signer.store.store import Store
from aacp_signer.workers.dispatch import Dispatcher
from aacp_signer.workers.pool import PooledToken, WorkerPool

# How long a request for published keys waits for the store before it gets what we last read.
_PUBLICATION_PATIENCE = 1.0


class Replica:
    def __init__(self, config: Config, tls: Tls) -> None:
        self.store = Store.open(config)
        self.started_at = self.store.clock()
        self.anchor = Anchor(config.anchor_path)
        self.metrics = Metrics()
        self.refusals = Refusals()
        # A store that hangs gives no error to go by.
        self.store_condition = Condition("store", patience=10)
        self.keys_condition = Condition("key maintenance")
        self.config_condition = Condition("configuration")
        # Refuses every call: until the store has been checked against the anchor, and if that fails.
        self.barrier: RefusalError | None = RefusalError(Reason.STORE_UNAVAILABLE, "The replica is starting.")
        # Whether gRPC has begun to take calls, and has been told to stop.
        self.listening = self.draining = False

        signing = WorkerPool("evidence token", config, config.token, config.service.workers)
        signing.wanted, signing.floor = self._live_keys, lambda: self.store.floor
        self.pools = {"evidence": signing}
        if config.trust.token is not None:
            self.pools["trust"] = WorkerPool("trust token", config, config.trust.token, 1)
        self._trust_pool = self.pools.get("trust", signing)
        self.dispatcher = Dispatcher(signing, config.service.queue, self._run_without_token, self._observe)
        self.audit = AuditLog(config, self.store, self.anchor, self._sign_with_trust_key)
        self.adopt(config, tls)

        self._reading: asyncio.Task[State] | None = None
        self._next_reading: asyncio.Task[State] | None = None
        self._read_at = float("-inf")

    def adopt(self, config: Config, tls: Tls) -> None:
        """Serve under this configuration from the next call on."""
        self.config, self.tls = config, tls
        self.policy, self.authenticator = Policy(config), Authenticator(tls)
        self.keys = KeyManager(
            config, self.store, PooledToken(self.pools["evidence"]), PooledToken(self._trust_pool)
        )
        for pool in self.pools.values():
            pool.reconfigure(config)

    @property
    def conditions(self) -> list[Condition]:
        own = [self.store_condition, self.keys_condition, self.config_condition]
        return [*own, *self.audit.conditions, *(pool.condition for pool in self.pools.values())]

    @property
    def restored(self) -> bool:
        return self.barrier is not None and self.barrier.reason is Reason.STORE_RESTORED

    @property
    def state_age(self) -> float:
        return time.monotonic() - self._read_at

    async def state(self) -> State:
        """The state as of this call or later. Concurrent callers share one query."""
        if self._next_reading is None:
            self._next_reading = asyncio.create_task(self._read_state(self._reading))
            # Everyone who waited for it may have given up by the time that it fails.
            self._next_reading.add_done_callback(lambda task: task.cancelled() or task.exception())
        try:
            return await asyncio.shield(self._next_reading)
        except RefusalError as refusal:
            raise detached(refusal) from None

    async def _read_state(self, earlier: "asyncio.Task[State] | None") -> State:
        if earlier is not None and not earlier.done():
            await asyncio.wait([earlier])
        self._reading, self._next_reading = self._next_reading, None
        asked_at = time.monotonic()
        state = await asyncio.to_thread(self.store.state)
        self._read_at = asked_at
        return state

    async def publishable_state(self) -> tuple[State, float]:
        """The state and its age in seconds, which is zero unless the store is out of reach."""
        if self.barrier is not None:
            raise detached(self.barrier)
        try:
            async with asyncio.timeout(_PUBLICATION_PATIENCE):
                return await self.state(), 0
        except (TimeoutError, RefusalError) as error:
            if isinstance(error, RefusalError) and error.reason is Reason.STORE_RESTORED:
                raise
            return self.store.recent_state(), self.state_age

    async def require_not_suspended(self, caller: Caller) -> None:
        if (await self.state()).suspends(*caller):
            raise RefusalError(Reason.CALLER_SUSPENDED)

    def _live_keys(self) -> dict[str, Jwk]:
        state = self.store.last_state
        return {key.label: key.jwk for key in state.keys.values() if key.live} if state else {}

    def _run_without_token(self, calls: list[Call]) -> Answers:
        return run_group(calls, self.policy, self.store, None)

    async def _sign_with_trust_key(self, key: TrustKeyRecord, message: bytes) -> bytes:
        try:
            return bytes((await self._trust_pool.operate("sign", key.label, key.jwk, [message]))[0])
        except TokenError as error:
            raise RefusalError(Reason.HSM_UNAVAILABLE, f"The trust key cannot sign: {error}.") from error

    def _observe(self, answers: Answers) -> None:
        metrics = self.metrics
        for stage, seconds in answers.timings.items():
            metrics.stages[stage].observe(seconds)
        for labels, count in answers.signed.items():
            metrics.evidence.labels(*labels).inc(count)
        for (caller, reason), count in answers.refused.items():
            metrics.refused_items.labels(reason.name).inc(count)
            self.refusals.count(caller, reason, count)
