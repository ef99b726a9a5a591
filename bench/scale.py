"""The long cases: a log of a million entries, and a soak."""

import random
import statistics
import subprocess
import time
from pathlib import Path
from typing import Any

import psutil
from google.protobuf.message import Message

from aacp_protocol.entries import SignatureEntry, decode_entry
from aacp_protocol.v1 import audit_pb2
from aacp_protocol.v1.audit_pb2_grpc import AuditServiceStub
from bench import loads
from bench.measure import Row, one_by_one, progress, settle
from bench.native import COMMAND
from bench.rig import Rig, Service

_CHUNK = 20_000
_LOOK_UPS = 200


def million(rig: Rig) -> list[Row]:
    full, total = rig.deploy("full-log"), rig.plan.entries
    fill(rig, full, total // 10)
    _, small_peak = _export_and_verify(rig, full, "tenth")
    fill(rig, full, total - total // 10)
    seconds, peak = _export_and_verify(rig, full, "whole")
    rate = Row("full_vs_empty", f"sign() calls with {total:,} entries, over a new log", at_least=0.8)
    return [
        *_look_ups(rig, full),
        *rig.plan.compare(full.sign_calls(), (rate, rig.deploy("new-log").sign_calls())),
        Row(
            "audit_verify_rate",
            "audit verify, start-up included",
            [total / seconds],
            "per s",
            at_least=50_000,
        ),
        Row(
            "audit_verify_growth",
            "Its peak memory, over that for a tenth of the log",
            [peak / small_peak],
            at_most=1.1,
            basis={"whole MB": [peak], "tenth MB": [small_peak]},
        ),
        Row("full_log_memory", "The service's largest process", [max(full.megabytes())], "MB", at_most=150),
    ]


def fill(rig: Rig, service: Service, count: int) -> None:
    for done in range(0, count, _CHUNK):
        progress(f"  filling the log: {done:,} of {count:,}")
        rig.run(loads.batches(service.client, min(_CHUNK, count - done), 250))
    settle(patience=600)


def _export_and_verify(rig: Rig, service: Service, name: str) -> tuple[float, float]:
    directory, profile = rig.scratch / name, service.deployment.profile
    _watch_command("audit", "export", "--out", directory, "--profile", profile)
    return _watch_command("audit", "verify", directory, "--profile", profile)


def _watch_command(*arguments: str | Path) -> tuple[float, float]:
    """Run our CLI, and return its seconds and its peak memory in MB."""
    # The kernel's own peak for a child begins at its parent's size, so it is sampled instead.
    started, peak = time.perf_counter(), 0
    with psutil.Popen([COMMAND, *arguments], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.01)
    if process.returncode:
        raise RuntimeError(
            f"aacp-signer {arguments[0]} {arguments[1]} failed with status {process.returncode}"
        )
    return time.perf_counter() - started, peak / 1e6


def _look_ups(rig: Rig, service: Service) -> list[Row]:
    """Proofs and searches for entries from all over the log."""

    def call(method: str, request: Message) -> Any:
        return rig.run(service.client.call(AuditServiceStub, method, request))

    def search(where: audit_pb2.EntryFilter) -> None:
        """All pages, as `audit search` reads them."""
        request, found = audit_pb2.ListEntriesRequest(filter=where, end_index=size, page_size=4096), 0
        while request.start_index < size:
            page = call("ListEntries", request)
            request.start_index, found = page.next_index, found + len(page.entries)
        if not found:
            raise RuntimeError("a search missed an entry")

    size = int(call("GetCheckpoint", audit_pb2.GetCheckpointRequest()).checkpoint.split("\n")[1])
    indexes = random.choices(range(1, size), k=_LOOK_UPS)
    pages = (call("ListEntries", audit_pb2.ListEntriesRequest(start_index=i, page_size=1)) for i in indexes)
    entries = [e for page in pages if isinstance(e := decode_entry(page.entries[0].body), SignatureEntry)]
    samples = {
        "inclusion_proof": one_by_one(
            lambda i: call("GetInclusionProof", audit_pb2.GetInclusionProofRequest(index=i, tree_size=size)),
            indexes,
        ),
        "consistency_proof": one_by_one(
            lambda i: call(
                "GetConsistencyProof", audit_pb2.GetConsistencyProofRequest(old_size=i, tree_size=size)
            ),
            indexes,
        ),
        "search_by_request_id": one_by_one(
            search, (audit_pb2.EntryFilter(request_id=e.request_id) for e in entries)
        ),
        "search_by_digest": one_by_one(
            search, (audit_pb2.EntryFilter(digests=[e.evidence_digest]) for e in entries)
        ),
    }
    return [
        Row(key, key.replace("_", " ").capitalize(), [s * 1000 for s in sample.latencies], "ms", at_most=10)
        for key, sample in samples.items()
    ]


def soak(rig: Rig) -> list[Row]:
    service, end = rig.deploy("soak"), time.monotonic() + rig.plan.soak_seconds
    rates: list[float] = []
    totals: list[float] = []
    largest = 0.0
    while len(totals) < 4 or time.monotonic() < end:
        # No settling between the runs: background work must keep up for the rate to count.
        count = round(min(rig.plan.soak_seconds / 4, 5) * (rates[-1] if rates else 1000)) + 1
        rates.append(count / rig.run(loads.sign_calls(service.client, count)).seconds)
        sizes = service.megabytes()
        totals.append(sum(sizes))
        largest = max(largest, *sizes)
        progress(f"  {rates[-1]:,.0f} per s, {totals[-1]:.0f} MB in all")
    quarter = len(totals) // 4
    # The first quarter is left out: caches fill during it.
    growth = statistics.median(totals[-quarter:]) / statistics.median(totals[quarter : 2 * quarter])
    return [
        Row("soak_rate", "sign() calls through the soak", rates, "per s"),
        Row("soak_memory", "The largest process at any time", [largest], "MB", at_most=150),
        Row(
            "soak_growth",
            "Memory in the last quarter, over the second",
            [growth],
            at_most=1.05,
            basis={"MB": totals},
        ),
    ]
