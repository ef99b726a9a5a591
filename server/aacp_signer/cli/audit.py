"""`aacp-signer audit`, and its commands on the log as a whole."""

import time
from datetime import timedelta
from pathlib import Path

import click

from aacp_client.audit.verify import Report, verify_export
from aacp_protocol.encoding import parse_time
from aacp_protocol.note import log_key
from aacp_protocol.text import escape
from aacp_signer.cli import audit_proofs, audit_search, audit_witness
from aacp_signer.cli.audit_options import (
    DIRECTORY,
    FILE,
    audit_errors,
    held_checkpoint,
    pinned_key,
    progress,
    remote_log,
    require_sound,
    trust_key_option,
)
from aacp_signer.cli.common import profile_option
from aacp_signer.cli.profile import group_profile_option

_last_signed_option = click.option(
    "--last-signed", is_flag=True, help="Use the last checkpoint, as when the service cannot sign a new one."
)


@click.group(commands=[*audit_proofs.COMMANDS, *audit_search.COMMANDS, audit_witness.witness])
@group_profile_option
def audit() -> None:
    """Export, verify, prove, search and witness the audit log."""


@audit.command()
@_last_signed_option
@trust_key_option
@profile_option
@audit_errors
def checkpoint(last_signed: bool, trust_key: Path | None, profile_path: Path | None) -> None:
    """Print a signed checkpoint of everything committed so far.

    Keep it where the service's operators cannot reach, and give it to `audit verify --since` later.
    """
    with remote_log(profile_path) as log:
        signed = log.checkpoint(last_signed=last_signed)
        log.require_signed(signed, pinned_key(profile_path, trust_key))
    click.echo(signed.note.encode().encode(), nl=False)


@audit.command("log-key")
@trust_key_option
@profile_option
@audit_errors
def print_log_key(trust_key: Path | None, profile_path: Path | None) -> None:
    """Print the log's verifier key, for a witness or another C2SP tool."""
    with remote_log(profile_path) as log:
        signed = log.checkpoint()
        signer = log.require_signed(signed, pinned_key(profile_path, trust_key))
    click.echo(log_key(signed.origin, signer).encode())


@audit.command()
@click.option(
    "--out", "directory", type=DIRECTORY, required=True, help="A new directory or an earlier export."
)
@_last_signed_option
@trust_key_option
@profile_option
@audit_errors
def export(directory: Path, last_signed: bool, trust_key: Path | None, profile_path: Path | None) -> None:
    """Copy the log to a directory, as JSON Lines. Run it again to add what is new."""
    from aacp_client.audit.export import export_log

    with remote_log(profile_path) as log, progress("exported") as show:
        signed = log.checkpoint(last_signed=last_signed)
        log.require_signed(signed, pinned_key(profile_path, trust_key))
        added = export_log(log, signed, directory, show)
    click.echo(escape(f"exported {added:,} new entries; {directory} now covers {signed.size:,}"), err=True)


@audit.command()
@click.argument("directory", metavar="DIR", type=DIRECTORY)
@click.option(
    "--since", type=FILE, multiple=True, metavar="CHECKPOINT", help="One that you kept. May repeat."
)
@click.option("--partial", is_flag=True, help="Accept that other issuers' entries are only hashes.")
@trust_key_option
@profile_option
@audit_errors
def verify(
    directory: Path, since: tuple[Path, ...], partial: bool, trust_key: Path | None, profile_path: Path | None
) -> None:
    """Check an export's hashes, signatures and rules, offline.

    With --since, also check that the log still begins with what that checkpoint covered.
    """
    pinned, held = pinned_key(profile_path, trust_key), [held_checkpoint(path) for path in since]
    with progress("checked") as show:
        report = verify_export(directory, pinned, since=held, partial=partial, progress=show)
    require_sound(report)
    lines = _summary(report)
    lines += [f"extends your checkpoint of {checkpoint.size:,} entries" for checkpoint in held]
    if not held:
        lines.append("not checked: whether the log was cut short or rewritten as a whole; that needs --since")
    click.echo("\n".join(map(escape, lines)))


def _summary(report: Report) -> list[str]:
    final = report.checkpoint
    lines = [f"verified: {final.size:,} entries and {report.checkpoints:,} checkpoints of {final.origin}"]
    if report.last_heartbeat:
        age = timedelta(seconds=round(time.time() - parse_time(report.last_heartbeat)))
        when = f"{age} ago" if age >= timedelta() else f"{-age} ahead of this clock"
        lines.append(f"last heartbeat: {report.last_heartbeat} ({when})")
    else:
        lines.append("last heartbeat: none")
    for index, entry in report.recoveries:
        lines.append(
            f"recovered from a backup at entry {index}, {entry.time}, by {entry.actor}: "
            f"{entry.previous_origin} had reached at least {entry.anchored_size:,} entries"
        )
    if report.withheld:
        lines.append(f"not checked: the content of {report.withheld:,} entries that are only a hash")
    return lines
