"""The counters and histograms. Labels come from the code and the configuration, never from a caller."""

from collections.abc import Iterable, Iterator
from importlib.metadata import version

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    Info,
    ProcessCollector,
    disable_created_metrics,
)
from prometheus_client.core import CounterMetricFamily, Metric
from prometheus_client.registry import Collector

from aacp_protocol.reasons import Reason

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class Metrics:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        registry = self.registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        Info("aacp_build", "The release.", registry=registry).info({"version": version("aacp-signer")})
        self.calls = Counter(
            "aacp_calls",
            "gRPC calls, by OK or the reason for refusal.",
            ["method", "outcome"],
            registry=registry,
        )
        self.call_duration = Histogram(
            "aacp_call_duration_seconds",
            "Time taken by successful calls.",
            ["method"],
            registry=registry,
            buckets=_SECONDS,
        )
        self.evidence = Counter(
            "aacp_evidence",
            "Evidence returned: confirmed, denied, or repeated for a retry.",
            ["issuer", "decision"],
            registry=registry,
        )
        # Exported as a part of aacp_refusals.
        self.refused_items = Counter(
            "aacp_refused_items", "Items refused inside batches that succeeded.", ["reason"], registry=None
        )
        registry.register(_Refusals(self.calls, self.refused_items))
        stages = Histogram(
            "aacp_stage_duration_seconds",
            "Time that a group of decisions spent in each stage.",
            ["stage"],
            registry=registry,
            buckets=_SECONDS,
        )
        self.stages = {stage: stages.labels(stage) for stage in ("queue", "validate", "sign", "commit")}

    def expect_issuers(self, names: Iterable[str]) -> None:
        for name in names:
            for decision in ("confirmed", "denied", "repeated"):
                self.evidence.labels(name, decision)


class _Refusals(Collector):
    """Refused calls and batch items as one, since a client may send a decision either way.

    Every reason is there from the start: Prometheus sees no increase in a series that begins at one.
    """

    def __init__(self, calls: Counter, items: Counter) -> None:
        self._sources = ((calls, "outcome"), (items, "reason"))

    def collect(self) -> Iterator[Metric]:
        counts = dict.fromkeys(["OK", *Reason.__members__], 0.0)
        for counter, label in self._sources:
            for metric in counter.collect():
                for sample in metric.samples:
                    counts[sample.labels[label]] += sample.value
        family = CounterMetricFamily(
            "aacp_refusals", "Refused calls, and items refused inside batches.", labels=["code", "reason"]
        )
        for reason in Reason:
            family.add_metric([reason.code.name, reason.name], counts[reason.name])
        yield family
