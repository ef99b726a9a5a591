"""Runs the chosen cases, prints each figure with its spread, and writes them as JSON."""

import dataclasses
import json
import os
import platform
import signal
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from bench import features, scale, targets
from bench.measure import Plan, Row, SkippedError, progress
from bench.native import BUILD
from bench.rig import Rig

Case = Callable[[Rig], list[Row]]

_GROUPS: dict[str, dict[str, Case]] = {
    "targets": {
        "client_vs_vault": targets.client_vs_vault,
        "batch_vs_session": targets.batch_vs_session,
        "unary_vs_vault": targets.unary_vs_vault,
        "latency_vs_vault": targets.latency_vs_vault,
        "slow_token_use": targets.slow_token_use,
        "verify_vs_pyjwt": targets.verify_vs_pyjwt,
        "postgres_vs_sqlite": targets.postgres_vs_sqlite,
        "memory": targets.memory,
    },
    "scale": {"million": scale.million, "soak": scale.soak},
    "features": {
        "cli": features.cli,
        "rpc": features.rpc,
        "jwks": features.jwks,
        "issuers": features.issuers,
        "guard": features.guard,
        "page": features.page,
        "cose": features.cose,
        "eddsa": features.eddsa,
        "export": features.export,
    },
}
_CASES = {name: case for group in _GROUPS.values() for name, case in group.items()}
_LISTING = "\n\n".join(f"{group}: {', '.join(cases)}" for group, cases in _GROUPS.items())


@click.command(epilog=f"The groups and their cases:\n\n{_LISTING}", context_settings={"show_default": True})
@click.option(
    "--only",
    type=click.Choice([*_GROUPS, *_CASES]),
    multiple=True,
    default=["targets"],
    metavar="NAME",
    help="A case or a group. Repeatable.",
)
@click.option(
    "--seconds", type=click.FloatRange(0.01, 60), default=2.0, help="The length of one measurement."
)
@click.option("--rounds", type=click.IntRange(1), default=9, help="Measurements of each side.")
@click.option("--batch-size", type=click.IntRange(2, 1000), default=64, help="For our batches and Vault's.")
@click.option("--entries", type=click.IntRange(1000), default=1_000_000, help="The log's size in `million`.")
@click.option("--soak-seconds", type=click.FloatRange(1), default=600, help="The length of `soak`.")
@click.option("--past-keys", type=click.IntRange(10), default=1000, help="Rotations in `jwks`.")
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), help="[default: build/bench.json]")
def main(only: tuple[str, ...], out: Path | None, **choices: Any) -> None:
    """Measure the service on loopback. Figures are medians, with the lowest and highest in brackets.

    A run with --only adds its figures to those in the JSON file; the default run starts the file anew.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the servers are stopped.
    # /tmp is often in memory, where a synchronous commit costs nothing.
    tempfile.tempdir = os.environ.get("TMPDIR", "/var/tmp")
    plan, out = Plan(**choices), out or BUILD / "bench.json"
    report = json.loads(out.read_text()) if only != ("targets",) and out.exists() else {"rows": {}}
    out.parent.mkdir(parents=True, exist_ok=True)
    with Rig(plan) as rig:
        os.environ["XDG_STATE_HOME"] = str(rig.scratch / "state")
        for name in dict.fromkeys(name for chosen in only for name in _GROUPS.get(chosen, [chosen])):
            for row in _run(name, rig):
                click.echo(_describe(row))
                report["rows"][row.key] = _record(row, plan)
                if row.key in _GROUPS["targets"] and row.unit == "x":
                    report[row.key] = report["rows"][row.key]["median"]
            out.write_text(json.dumps(report, indent=2) + "\n")
    progress(f"Wrote {out}")


def _run(name: str, rig: Rig) -> list[Row]:
    progress(f"Running {name}")
    try:
        with rig.case():
            return _CASES[name](rig)
    except SkippedError as error:
        return [Row(name, name, skipped=str(error))]


def _record(row: Row, plan: Plan) -> dict[str, Any]:
    cores = len(os.sched_getaffinity(0))
    return dataclasses.asdict(row) | {
        "median": None if row.skipped else row.median,
        "met": None if row.skipped else row.met,
        "plan": dataclasses.asdict(plan),
        "machine": f"{platform.machine()}, {cores} cores, Python {platform.python_version()}",
    }


def _describe(row: Row) -> str:
    if row.skipped:
        return f"{row.title:<58} skipped: {row.skipped}"
    spread = f" [{_number(min(row.values))} to {_number(max(row.values))}]" if len(row.values) > 1 else ""
    line = f"{row.title:<58} {_number(row.median)} {row.unit}{spread}"
    if row.met is not None:
        target = f"at most {row.at_most:,}" if row.at_least is None else f"at least {row.at_least:,}"
        line += f"  target {target}: {'met' if row.met else 'MISSED'}"
    basis = [f"{name} {_number(statistics.median(values))}" for name, values in row.basis.items()]
    return f"{line}\n    {'; '.join(basis)}" if basis else line


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.2f}"


if __name__ == "__main__":
    main()
