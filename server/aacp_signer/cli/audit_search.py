"""`audit search` and `audit tail`."""

import os
import stat
import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

from aacp_client.audit.durable import exclusive
from aacp_client.audit.files import entry_line
from aacp_client.errors import SignerError
from aacp_protocol.entries import decode_entry
from aacp_protocol.text import escape, escape_json
from aacp_signer.cli.audit_options import FILE, audit_errors, remote_log
from aacp_signer.cli.common import json_option, parse_cli_time, profile_option

if TYPE_CHECKING:
    from aacp_client.audit.tail import Tail
    from aacp_protocol.v1.audit_pb2 import LogEntry

_SUMMARY = (
    *("event", "decision", "reason", "count", "issuer", "request-id", "audience", "caller", "kid"),
    *("evidence-digest", "actor", "replica", "before-index", "origin"),
)
_POLL_SECONDS = 20


def _json_line(row: "LogEntry") -> str:
    """A damaged entry becomes a string, so that it can neither break the line nor add members to it."""
    body = row.body
    try:
        msgspec.json.decode(body)
    except (ValueError, RecursionError):
        body = msgspec.json.encode(body.decode(errors="replace"))
    return escape_json(entry_line(row.index, row.leaf_hash, body).decode().rstrip("\n"))


def _text_line(row: "LogEntry") -> str:
    try:
        entry = msgspec.to_builtins(decode_entry(row.body))
    except (ValueError, RecursionError):
        return f"{row.index:>8}  not a valid entry: run `audit export` and `audit verify`"
    entry |= {"kid": entry["key"]["kid"]} if "key" in entry else {}
    details = " ".join(f"{name}={_quoted(entry[name])}" for name in _SUMMARY if name in entry)
    return f"{row.index:>8}  {_quoted(entry.get('time'))}  {_quoted(entry.get('type')):<12}  {details}"


def _quoted(value: object) -> str:
    """In quotes if it could pose as several fields."""
    text = str(value)
    return escape_json(msgspec.json.encode(text).decode()) if " " in text or '"' in text else escape(text)


@click.command()
@click.option("--since", "start_time", metavar="TIME", help="At or after this time.")
@click.option("--until", "end_time", metavar="TIME", help="Before this time.")
@click.option("--type", help="Such as signature, unobtainable, key, caller, policy or refusal.")
@click.option("--issuer", metavar="NAME")
@click.option("--key", "--kid", "kid", metavar="KID", help="Signed by this key, or an event in its life.")
@click.option("--caller", help="An identity, a certificate's fingerprint, or the actor of an event.")
@click.option("--audience")
@click.option("--decision", type=click.Choice(["confirmed", "denied"]))
@click.option("--request-id", metavar="UUID")
@click.option("--digest", "digests", multiple=True, help="An evidence or action digest. May repeat.")
@click.option("--subject", help="The user. The log holds only a keyed hash of it.")
@click.option("--limit", type=click.IntRange(1), help="Stop after this many.")
@json_option
@profile_option
@audit_errors
def search(limit: int | None, as_json: bool, profile_path: Path | None, **wanted: Any) -> None:
    """List the entries that match every option given, oldest first."""
    from aacp_client.audit.remote import PAGE_SIZE
    from aacp_protocol.v1.audit_pb2 import EntryFilter

    if "" in (*wanted.values(), *wanted["digests"]):
        raise click.UsageError("An option is empty, and would match every entry.")
    times = {name: wanted.pop(name) for name in ("start_time", "end_time")}
    where = EntryFilter(**wanted)
    for name, text in times.items():
        if text:
            getattr(where, name).FromMicroseconds(round(parse_cli_time(text) * 1e6))
    with remote_log(profile_path) as log:
        rows = islice(log.search(where, size=min(limit or PAGE_SIZE, PAGE_SIZE)), limit)
        count = _echo_array(map(_json_line, rows)) if as_json else _echo_lines(map(_text_line, rows))
    if not count:
        click.echo("no entry matches", err=True)


def _echo_lines(lines: Iterable[str]) -> int:
    count = 0
    for count, line in enumerate(lines, 1):  # noqa: B007
        click.echo(line)
    return count


def _echo_array(items: Iterable[str]) -> int:
    count = 0
    for count, item in enumerate(items, 1):
        click.echo(f"{',' if count > 1 else '['}\n{item}", nl=False)
    click.echo("\n]" if count else "[]")
    return count


@click.command()
@click.option(
    "--cursor", "path", type=FILE, help="Go on from this file, and keep it current. New: from entry 0."
)
@click.option(
    "-n", "--lines", type=click.IntRange(0), default=10, help="Without a cursor: the last N entries."
)
@click.option("-f", "--follow", is_flag=True, help="Keep waiting for new entries, also through an outage.")
@profile_option
@audit_errors
def tail(path: Path | None, lines: int, follow: bool, profile_path: Path | None) -> None:
    """Print entries as JSON Lines, for a SIEM. After a crash some may come again; none is skipped."""
    from aacp_client.audit.tail import Cursor, Tail, read_cursor

    with exclusive(Path(f"{path}.lock")) if path else nullcontext(), remote_log(profile_path) as log:
        cursor = read_cursor(path) if path else None
        if cursor is None:
            head = log.page(0, size=1)
            cursor = Cursor(head.origin, 0 if path else max(0, head.log_size - lines))
        reader = Tail(log, cursor, path, _deliver)
        if follow:
            _follow(reader)
        else:
            reader.catch_up()


def _deliver(rows: Sequence["LogEntry"]) -> None:
    click.echo("".join(f"{_json_line(row)}\n" for row in rows).encode(), nl=False)
    # The cursor is about to reach the disk, so output to a file must get there first.
    if rows and stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode):
        os.fsync(sys.stdout.fileno())


def _follow(reader: "Tail") -> None:
    while True:
        try:
            reader.catch_up(_POLL_SECONDS)
        except SignerError as error:
            if not error.retryable:
                raise
            click.echo(escape(f"waiting for the service: {error}"), err=True)
            time.sleep(1)


COMMANDS = [search, tail]
