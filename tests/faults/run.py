"""`make faults`: runs the cases at full size, and prints what it measured."""

import os
import secrets
import shutil
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

import click

os.environ.setdefault("GRPC_VERBOSITY", "NONE")

from tests.faults.cases import CASES, run_case
from tests.faults.devices import CannotRunError

RESUME_LIMIT = 5
_ROW = "{:<17}{:>7}{:>14}{:>6}{:>14}{:>13}{:>10}{:>9}{:>7}  {}"
_HEADINGS = ("faults", "acknowledged", "lost", "two outcomes", "checkpoints", "resume", "memory", "took", "")


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(CASES)))
@click.option("--seed", type=int, help="Repeats a run's choices, though not its timing.")
def main(names, seed):
    """Inject faults under load. Without names, every case runs."""
    # So that servers are stopped and the disk is unmounted.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    seed = secrets.randbelow(10**6) if seed is None else seed
    click.echo(f"seed {seed}\n" + _ROW.format("case", *_HEADINGS))
    passed = [_run(name, seed) for name in names or CASES]
    sys.exit(0 if all(passed) else 1)


def _run(name, seed):
    directory, started = Path(tempfile.mkdtemp(prefix=f"aacp-{name}-")), time.monotonic()
    try:
        result = run_case(name, directory, seed, full=True)
    except CannotRunError as reason:
        click.echo(f"{name:<17}skipped: {reason}")
    except Exception:
        click.echo(f"{name:<17}FAILED; its files are in {directory}\n{traceback.format_exc()}")
        return False
    else:
        if result.resume > RESUME_LIMIT:
            result.problems.append(f"signing took over {RESUME_LIMIT} s to resume")
        counts = (result.faults, result.acknowledged, result.lost, result.two_outcomes, result.checkpoints)
        measures = (
            f"{result.resume:.2f} s",
            f"{result.peak_memory >> 20} MiB",
            f"{time.monotonic() - started:.0f} s",
        )
        verdict = f"FAILED: {'; '.join(result.problems)}; see {directory}" if result.problems else "ok"
        click.echo(_ROW.format(name, *(f"{count:,}" for count in counts), *measures, verdict))
        if result.note:
            click.echo(f"{'':<17}{result.note}")
        if result.problems:
            return False
    shutil.rmtree(directory)
    return True


if __name__ == "__main__":
    main()
