"""The servers that a case runs against. They are the tests' real deployments, with default settings."""

import asyncio
import functools
import tempfile
from collections.abc import Coroutine, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar

import httpx
import psutil
import uvloop
from prometheus_client.parser import text_string_to_metric_families

from aacp_client.signer import AsyncSignerClient
from aacp_signer.config import Config, load_config
from bench import loads
from bench.measure import Meter, Plan, Sample
from bench.vault import Vault, running_vault
from tests.harness import Deployment

_T = TypeVar("_T")


class Rig(ExitStack):
    """Starts each server when it is first needed, and stops them all at the end."""

    def __init__(self, plan: Plan) -> None:
        super().__init__()
        self.plan = plan
        self.scratch = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="bench-")))
        self._runner = self.enter_context(asyncio.Runner(loop_factory=uvloop.new_event_loop))
        self.http = self.enter_context(httpx.Client(trust_env=False))
        self._own = self.enter_context(ExitStack())

    def run(self, coroutine: Coroutine[Any, Any, _T]) -> _T:
        return self._runner.run(coroutine)

    @contextmanager
    def case(self) -> Iterator[None]:
        """Stops what a case deploys for itself. Idle services add up to a load on the later ones."""
        with self._own:
            yield

    def deploy(self, name: str, settings: dict[str, Any] | None = None, *, shared: bool = False) -> "Service":
        deployment, stack = Deployment(self.scratch / name, settings), self if shared else self._own
        stack.callback(deployment.stop)
        deployment.start()
        client = AsyncSignerClient(deployment.profile, timeout=60)
        stack.callback(lambda: self.run(client.close()))
        return Service(self, name, deployment, client)

    @functools.cached_property
    def service(self) -> "Service":
        return self.deploy("SQLite", shared=True)

    @functools.cached_property
    def vault(self) -> Vault:
        tls, ca = self.service.config.grpc, self.service.client.profile.ca
        assert ca is not None
        return self.enter_context(running_vault(self.scratch / "vault", ca, tls.certificate, tls.key))


class Service:
    """A running signer, and a meter for each way of calling it."""

    def __init__(self, rig: Rig, name: str, deployment: Deployment, client: AsyncSignerClient) -> None:
        self._rig = rig
        self.name = name
        self.deployment = deployment
        self.client = client
        self.config: Config = load_config(deployment.config)

    def sign_calls(self, in_flight: int = loads.IN_FLIGHT) -> Meter:
        return Meter(
            f"sign() on {self.name}",
            lambda count: self._rig.run(loads.sign_calls(self.client, count, in_flight)),
            in_flight,
            by_latency=in_flight == 1,
        )

    def batches(self) -> Meter:
        size = self._rig.plan.batch_size

        def load(count: int) -> Sample:
            before = self._confirmations()
            sample = loads.batches_from_c(self.client.profile, self._rig.scratch, count, size)
            if (signed := self._confirmations() - before) != count:
                raise RuntimeError(f"the service signed {signed} of {count} decisions")
            return sample

        return Meter(f"batches of {size}", load, size)

    def _confirmations(self) -> float:
        """Fresh ones: the service counts retries apart."""
        page = self._rig.http.get(f"{self.deployment.ops_url}/metrics").raise_for_status().text
        samples = (sample for family in text_string_to_metric_families(page) for sample in family.samples)
        return sum(sample.value for sample in samples if sample.labels.get("decision") == "confirmed")

    def unary_calls(self, in_flight: int = loads.IN_FLIGHT) -> Meter:
        return Meter(
            "SignEvidence",
            lambda count: loads.unary_calls(self.client.profile, self._rig.scratch, count, in_flight),
            in_flight,
            by_latency=in_flight == 1,
        )

    def megabytes(self) -> list[float]:
        """The resident memory of each of its processes."""
        assert self.deployment.process is not None
        front = psutil.Process(self.deployment.process.pid)
        return [process.memory_info().rss / 1e6 for process in [front, *front.children(recursive=True)]]
