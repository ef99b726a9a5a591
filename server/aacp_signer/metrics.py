"""The counters and histograms. Labels come from the code and the configuration, never from a caller."""

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, disable_created_metrics

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class Metrics:
    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        registry = self.registry = CollectorRegistry()
        ProcessCollector(registry=registry)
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
        self.refused_items = Counter(
            "aacp_refused_items",
            "Items refused inside batches that succeeded.",
            ["reason"],
            registry=registry,
        )
        stages = Histogram(
            "aacp_stage_duration_seconds",
            "Time that a group of decisions spent in each stage.",
            ["stage"],
            registry=registry,
            buckets=_SECONDS,
        )
        self.stages = {stage: stages.labels(stage) for stage in ("queue", "validate", "sign", "commit")}
