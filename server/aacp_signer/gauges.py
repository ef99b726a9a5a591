"""The metrics that describe the replica's state, computed when they are scraped."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime

from cryptography import x509
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from aacp_signer import readiness
from aacp_signer.keys import schedule
from aacp_signer.replica import Replica
from aacp_signer.store.records import State


def _gauge(name: str, meaning: str, label: str, values: Mapping[str, float | None]) -> Metric:
    family = GaugeMetricFamily(f"aacp_{name}", meaning, labels=[label])
    for key, value in values.items():
        if value is not None:
            family.add_metric([key], value)
    return family


def _periods(certificates: Iterable[x509.Certificate]) -> list[tuple[datetime, datetime]]:
    """Each one's end and start, so that the least is the first to expire."""
    return [(link.not_valid_after_utc, link.not_valid_before_utc) for link in certificates]


class Gauges(Collector):
    def __init__(self, replica: Replica) -> None:
        self._replica = replica
        replica.metrics.expect_issuers(replica.config.issuers)

    def collect(self) -> Iterator[Metric]:
        now = self._replica.store.clock()
        # A reload may have added one.
        self._replica.metrics.expect_issuers(self._replica.config.issuers)
        yield from self._health()
        yield from self._certificates(now)
        yield from self._audit(now)
        yield from self._keys(self._replica.store.last_state, now)

    def _health(self) -> Iterator[Metric]:
        replica, pools = self._replica, self._replica.pools
        ready = {
            "signing": readiness.signing_problem(replica) is None,
            "keys": readiness.publication_problem(replica) is None,
        }
        yield _gauge("ready", "Whether the replica can sign, and publish keys.", "part", ready)
        healthy = {condition.name: condition.ok for condition in replica.conditions}
        yield _gauge("healthy", "Whether a part worked when it was last tried.", "part", healthy)
        yield GaugeMetricFamily("aacp_store_restored", "Whether the store awaits recovery.", replica.restored)
        workers = {name: len(pool.workers) for name, pool in pools.items()}
        yield _gauge("hsm_workers", "Workers that are logged in to the token.", "token", workers)
        restarts = CounterMetricFamily("aacp_hsm_worker_restarts", "Workers that ended.", labels=["token"])
        for name, pool in pools.items():
            restarts.add_metric([name], pool.restarts)
        yield restarts
        yield GaugeMetricFamily(
            "aacp_queue_depth", "Decisions waiting for a worker.", replica.dispatcher.depth
        )
        yield GaugeMetricFamily(
            "aacp_queue_capacity", "Decisions that may wait.", replica.config.service.queue
        )

    def _certificates(self, now: float) -> Iterator[Metric]:
        tls = self._replica.tls
        periods = {
            "grpc": _periods(tls.grpc.chain),
            "http": _periods(tls.http.chain if tls.http else []),
            "client_ca": _periods(tls.client_cas),
            "crl": [(crl.next_update_utc, crl.last_update_utc) for crl in tls.crls if crl.next_update_utc],
        }
        first = {name: min(found) for name, found in periods.items() if found}
        left = {name: end.timestamp() - now for name, (end, _) in first.items()}
        whole = {name: (end - start).total_seconds() for name, (end, start) in first.items()}
        yield _gauge(
            "certificate_expiry_seconds", "Time until the first of them expires.", "certificate", left
        )
        yield _gauge("certificate_lifetime_seconds", "That one's whole validity.", "certificate", whole)

    def _audit(self, now: float) -> Iterator[Metric]:
        audit = self._replica.audit
        signed_at = audit.newest.signed_at if audit.newest else self._replica.started_at
        yield GaugeMetricFamily(
            "aacp_checkpoint_age_seconds", "Age of the newest checkpoint.", now - signed_at
        )
        yield GaugeMetricFamily(
            "aacp_heartbeat_interval_seconds",
            "The longest time between checkpoints, as configured.",
            self._replica.config.audit.heartbeat_interval,
        )
        size = audit.newest.size if audit.newest else 0
        yield GaugeMetricFamily("aacp_checkpoint_size", "Entries that the newest checkpoint covers.", size)
        ages = {w.name: now - (w.cosigned_at or self._replica.started_at) for w in audit.witnesses}
        yield _gauge("cosignature_age_seconds", "Time since the witness last cosigned.", "witness", ages)

    def _keys(self, state: State | None, now: float) -> Iterator[Metric]:
        if state is not None:
            yield GaugeMetricFamily("aacp_suspended_callers", "Suspensions in force.", len(state.suspensions))
        issuers = {
            name: _issuer_values(self._replica, state, name, now) for name in self._replica.config.issuers
        }
        for metric, meaning in _ISSUER_GAUGES.items():
            yield _gauge(
                metric, meaning, "issuer", {name: values.get(metric) for name, values in issuers.items()}
            )


_ISSUER_GAUGES = {
    "key_usable": "Whether the issuer has an active key that this replica's token can use.",
    "successor_usable": "Whether the issuer has a published successor that this replica's token can use.",
    "key_age_seconds": "Time since the active key began to sign.",
    "rotation_period_seconds": "The rotation period, under the manual policy too.",
    "next_rotation_seconds": "Time until the next scheduled rotation; negative when it is overdue.",
    "key_window_end_seconds": "Time until the active key's window would end if it were rotated on time.",
    "compromised_keys": "Keys that were revoked as compromised.",
    "history_expiry_seconds": "Time until the signed key history expires.",
    "history_lifetime_seconds": "For how long a new key history is valid, as configured.",
    "history_lags": "Whether the signed key history is behind the store.",
}


def _issuer_values(replica: Replica, state: State | None, name: str, now: float) -> dict[str, float | None]:
    if state is None or name not in state.issuers:
        # Ages and counts are unknown until the store has answered, and a zero would pass for a reading.
        return {"key_usable": False, "successor_usable": False}
    issuer, active, history = state.issuers[name], state.active.get(name), state.histories.get(name)
    standby, due = schedule.standby(state, name), schedule.next_rotation(state, name)
    period, can_use = issuer.policy.rotation.period, replica.pools["evidence"].can_use
    age = now - active.activated_at if active and active.activated_at else None
    after_rotation = issuer.longest_lifetime + replica.config.service.skew
    return {
        "key_usable": active is not None and can_use(active.label),
        "successor_usable": standby is not None and can_use(standby.label),
        "key_age_seconds": age,
        "rotation_period_seconds": period,
        "next_rotation_seconds": None if due is None else due - now,
        "key_window_end_seconds": None if age is None else max(period - age, 0) + after_rotation,
        "compromised_keys": sum(key.jwk.compromised for key in state.keys_of(name)),
        "history_expiry_seconds": history.expires_at - now if history else 0,
        "history_lifetime_seconds": replica.config.trust.history_lifetime,
        "history_lags": state.history_lags(name),
    }
