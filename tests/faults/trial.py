"""One case: a deployment under load, an auditor who watches it, and the verdict."""

import random
import threading
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field

import httpx
import psutil

from tests.faults.load import Load
from tests.harness import Deployment, eventually, merged
from tests.postgres import PostgresServer
from tests.production.support import audited, succeeds

MEMORY_LIMIT = 200 << 20

# Keys rotate and checkpoints are signed often, so that faults strike those too.
_SETTINGS = {
    "service": {"workers": 1},
    "audit": {"checkpoint_interval": "1s"},
    "issuers": {"dev": {"rotation": {"period": "4s", "lead_time": "2s", "cache_time": "1s"}}},
}


@dataclass
class Result:
    faults: int = 0
    acknowledged: int = 0
    lost: int = 0
    two_outcomes: int = 0
    checkpoints: int = 0
    resume: float = 0
    peak_memory: int = 0
    note: str = ""
    problems: list[str] = field(default_factory=list)


class Trial(ExitStack):
    def __init__(self, directory, seed, *, full):
        super().__init__()
        self.dir, self.chance, self.full = directory, random.Random(seed), full
        self._load_chance = random.Random(seed)
        self.result = Result()
        # Final refusals that the case can cause. Any other is a failure.
        self.expected = {"REQUEST_ID_CLOSED"}
        self._checkpoints = set()
        self._watching = threading.Event()

    def size(self, full, short=1):
        return full if self.full else short

    def postgres(self):
        return self.enter_context(closing(PostgresServer()))

    def deploy(self, settings=None):
        return Deployment(self.dir / "deployment", merged(_SETTINGS, settings or {}))

    def start(self, first, count=1):
        """Start the replicas, and the load on them."""
        self.replicas = [first, *(first.replica(f"replica-{n}") for n in range(1, count))]
        for replica in self.replicas:
            self.callback(replica.stop)
            replica.start(wait=False)
        for replica in self.replicas:
            replica.wait_until_ready()
        watcher = threading.Thread(target=self._watch)
        watcher.start()
        self.callback(watcher.join)
        self.callback(self._watching.set)
        self.load = self.enter_context(closing(Load(self.replicas, self._load_chance)))
        self.let_sign()

    def let_sign(self, pause=0.5):
        before = len(self.load.acknowledged)
        eventually(lambda: len(self.load.acknowledged) > before + 20, interval=0.01)
        time.sleep(self.chance.uniform(0, self.size(pause, pause / 5)))

    def cause_ended(self, faults=1):
        self.result.faults += faults
        self.result.resume = max(self.result.resume, self.load.run(self.load.seconds_until_all_sign()))

    def _watch(self):
        with httpx.Client(trust_env=False, verify=False, timeout=0.5) as http:
            while not self._watching.wait(0.25):
                for replica in self.replicas:
                    with suppress(psutil.Error):
                        front = psutil.Process(replica.process.pid)
                        self.result.peak_memory = max(self.result.peak_memory, *map(_peak, family(front)))
                    with suppress(httpx.HTTPError):
                        self._checkpoints.add(
                            http.get(f"{replica.http_url}/checkpoint").raise_for_status().text
                        )

    def verdict(self):
        """`check` and `audit verify` raise if they fail. The latter is given every checkpoint seen."""
        load, result, first = self.load, self.result, self.replicas[0]
        for replica in self.replicas:
            replica.wait_until_ready()
        eventually(lambda: self._checkpoints)
        load.run(load.finish())
        self._watching.set()
        held = [self.dir / f"{number}.checkpoint" for number in range(len(self._checkpoints))]
        for path, note in zip(held, list(self._checkpoints), strict=False):
            path.write_text(note, encoding="utf-8")
        succeeds(first, "check")
        log = [
            (entry.get("request-id"), entry.get("evidence-digest")) for entry in audited(first, since=held)
        ]
        result.acknowledged, result.checkpoints = len(load.acknowledged), len(held)
        result.lost = sum(log[at : at + 1] != [(id, digest)] for id, at, digest in load.acknowledged)
        result.lost += load.run(load.changed_answers())
        result.two_outcomes = sum(n > 1 for n in Counter(id for id, _ in log if id).values())
        unexpected = {reason: n for reason, n in load.refusals.items() if reason not in self.expected}
        checks = {
            "acknowledged evidence was lost": result.lost,
            "a request-id has two outcomes": result.two_outcomes,
            f"calls ended with {unexpected}": unexpected,
            "memory grew past its limit": result.peak_memory > MEMORY_LIMIT,
            "a replica logged an unexpected error": any('"fault' in r.log_text() for r in self.replicas),
        }
        result.problems += [problem for problem, found in checks.items() if found]
        return result


def family(process):
    return [process, *process.children()]


def _peak(process):
    """The kernel's high-water mark, which misses nothing between two looks."""
    with suppress(OSError), open(f"/proc/{process.pid}/status") as status:
        return next((int(line.split()[1]) << 10 for line in status if line.startswith("VmHWM")), 0)
    return process.memory_info().rss
