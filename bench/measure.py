"""Rounds, ratios and their spread."""

import gc
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

import psutil

_T = TypeVar("_T")

_WARM_UP_SECONDS = 0.25
_QUIET_SHARE = 0.2


class SkippedError(Exception):
    """A program that the case needs is not installed."""


class Sample(NamedTuple):
    """What a load reports: the time for all its operations, and each one's if it knows."""

    seconds: float
    latencies: Sequence[float] = ()


# Prepares that many operations, then runs and times them. It raises if any of them fails.
Load = Callable[[int], Sample]


@dataclass
class Row:
    """One figure, with its value in each round."""

    key: str
    title: str
    values: list[float] = field(default_factory=list)
    unit: str = "x"
    at_least: float | None = None
    at_most: float | None = None
    basis: dict[str, list[float]] = field(default_factory=dict)
    skipped: str = ""

    @property
    def median(self) -> float:
        return statistics.median(self.values)

    @property
    def met(self) -> bool | None:
        if self.at_least is not None:
            return self.median >= self.at_least
        return None if self.at_most is None else self.median <= self.at_most


@dataclass
class Meter:
    """Sizes a load's runs to the time wanted, so that its inputs can be prepared beforehand."""

    name: str
    load: Load
    smallest: int = 1
    by_latency: bool = False
    _rate: float = 0.0

    def measure(self, seconds: float) -> float:
        """Operations a second, or the median latency in milliseconds."""
        self._rate = self._rate or self._warm_up(min(_WARM_UP_SECONDS, seconds))
        count = max(round(self._rate * seconds / self.smallest), 1) * self.smallest
        settle()
        sample = self.load(count)
        self._rate = count / sample.seconds
        return statistics.median(sample.latencies) * 1000 if self.by_latency else self._rate

    def _warm_up(self, seconds: float) -> float:
        self.load(count := self.smallest)  # The first run also connects, and finds the key.
        while (spent := self.load(count).seconds) < seconds:
            count *= 3
        return count / spent

    @property
    def label(self) -> str:
        return f"{self.name} {'ms' if self.by_latency else 'per s'}"


@dataclass(frozen=True)
class Plan:
    """The command line's choices."""

    seconds: float
    rounds: int
    batch_size: int
    entries: int
    soak_seconds: float
    past_keys: int

    def interleave(self, *meters: Meter) -> list[list[float]]:
        """Each meter's value in each round. The order alternates, so that drift favours none of them."""
        values: list[list[float]] = [[] for _ in meters]
        for number in range(self.rounds):
            for meter, series in list(zip(meters, values, strict=True))[:: -1 if number % 2 else 1]:
                series.append(meter.measure(self.seconds))
        return values

    def compare(self, ours: Meter, *against: tuple[Row, Meter]) -> list[Row]:
        """Fill each row with our value over its meter's, round by round."""
        our_values, *others = self.interleave(ours, *(meter for _, meter in against))
        for (row, meter), values in zip(against, others, strict=True):
            row.values = [mine / theirs for mine, theirs in zip(our_values, values, strict=True)]
            row.basis = {ours.label: our_values, meter.label: values}
        return [row for row, _ in against]


@contextmanager
def prepared() -> Iterator[None]:
    """Keep the collector from walking the prepared inputs, which a real caller would not hold."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


def one_by_one(operation: Callable[[_T], object], inputs: Iterable[_T]) -> Sample:
    """Time an operation on each input in turn."""
    inputs, latencies = list(inputs), []
    with prepared():
        for item in inputs:
            started = time.perf_counter()
            operation(item)
            latencies.append(time.perf_counter() - started)
    return Sample(sum(latencies), latencies)


def progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def settle(patience: float = 20) -> None:
    """Wait for our servers to finish their background work, which would slow the next one measured."""
    deadline, before = time.monotonic() + patience, _children_cpu()
    while time.monotonic() < deadline:
        time.sleep(0.1)
        before, earlier = _children_cpu(), before
        if before - earlier <= 0.1 * _QUIET_SHARE:
            return


def _children_cpu() -> float:
    total = 0.0
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            total += sum(child.cpu_times()[:2])
    return total
