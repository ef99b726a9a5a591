"""The front process, from start to drain. It never loads PKCS#11."""

import asyncio
import gc
import signal
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any

import structlog
import uvloop

from aacp_protocol.reasons import RefusalError
from aacp_signer import readiness
from aacp_signer.api.listeners import GrpcListener, HttpListener
from aacp_signer.api.ops import ops_app
from aacp_signer.api.public import public_app
from aacp_signer.api.tls import Tls
from aacp_signer.config import load_config
from aacp_signer.gauges import Gauges
from aacp_signer.logs import configure_logs
from aacp_signer.replica import Replica
from aacp_signer.upkeep import Upkeep

_THREADS = 32
_READINESS_INTERVAL = 0.1

log = structlog.get_logger(__name__)


def serve(path: Path, on_ready: Callable[[], None] = lambda: None) -> None:
    """Run until SIGTERM or SIGINT. `on_ready` is called the first time that the replica can sign."""
    configure_logs()
    uvloop.run(_run(path, on_ready))


async def _run(path: Path, on_ready: Callable[[], None]) -> None:
    loop = asyncio.get_running_loop()
    loop.set_default_executor(ThreadPoolExecutor(_THREADS))
    async with AsyncExitStack() as stack:
        running = asyncio.create_task(_start(path, on_ready, stack))
        # Once it has ended, a second signal changes nothing and the drain goes on.
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, running.cancel)
        with suppress(asyncio.CancelledError):
            await running
    log.info("stopped")


async def _start(path: Path, on_ready: Callable[[], None], stack: AsyncExitStack) -> None:
    """Start each part, leaving on `stack` how to stop it. They stop in the reverse order."""
    config = load_config(path)
    replica = Replica(config, Tls(config))
    stack.callback(replica.store.close)
    replica.metrics.registry.register(Gauges(replica))
    ops = HttpListener("ops.listen", config.ops.listen, ops_app(replica))
    stack.push_async_callback(ops.stop)
    public = HttpListener("http.listen", config.http.listen, public_app(replica), config.http)
    stack.push_async_callback(public.stop)
    upkeep = Upkeep(replica, path, on_reload=lambda config: public.reload(config.http))
    asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, upkeep.request_reload)
    ops.start()
    public.start()

    # A store or token that is away is waited for. One that is set up wrongly ends the service here.
    with suppress(RefusalError):
        await upkeep.check_store()
        replica.store_condition.heal()
    for pool in replica.pools.values():
        stack.push_async_callback(pool.stop)
        await pool.start()
    stack.push_async_callback(_last_words, replica, upkeep)
    _run_until_stop(stack, upkeep.run())

    grpc = GrpcListener(replica)
    stack.push_async_callback(grpc.stop, config.service.drain_time)
    await grpc.start()
    replica.listening = True
    # Stopped before gRPC, so that readers who wait for new entries do not hold up the drain.
    _run_until_stop(stack, replica.audit.run())
    stack.callback(setattr, replica, "draining", True)
    log.info("listening", grpc=grpc.address, http=public.address, ops=ops.address)
    gc.freeze()
    await _follow_readiness(replica, grpc, on_ready)


async def _follow_readiness(replica: Replica, grpc: GrpcListener, on_ready: Callable[[], None]) -> None:
    announced = False
    while True:
        ready = readiness.signing_problem(replica) is None
        await grpc.report(serving=ready)
        if ready and not announced and readiness.publication_problem(replica) is None:
            announced = True
            log.info("ready")
            on_ready()
        await asyncio.sleep(_READINESS_INTERVAL)


def _run_until_stop(stack: AsyncExitStack, job: Coroutine[Any, Any, None]) -> None:
    task = asyncio.create_task(job)

    async def stop() -> None:
        task.cancel()
        await asyncio.wait([task])

    stack.push_async_callback(stop)


async def _last_words(replica: Replica, upkeep: Upkeep) -> None:
    if replica.barrier is None:
        with suppress(RefusalError):
            await upkeep.flush_refusals()
            await asyncio.to_thread(replica.anchor.record, replica.store)
