"""What the `audit` commands share."""

import functools
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, ParamSpec, TypeVar

import click

from aacp_client.audit.files import saved_checkpoint
from aacp_client.audit.verify import Report
from aacp_protocol.checkpoint import Checkpoint
from aacp_protocol.errors import InputError
from aacp_protocol.keys import Jwk, parse_jwk
from aacp_protocol.merkle import ProofError
from aacp_protocol.text import escape, excerpt
from aacp_signer.cli.common import connect, friendly_errors, read_input, require_profile

if TYPE_CHECKING:
    from aacp_client.audit.remote import RemoteLog

_P = ParamSpec("_P")
_T = TypeVar("_T")

FILE = click.Path(dir_okay=False, path_type=Path)
DIRECTORY = click.Path(file_okay=False, path_type=Path)

trust_key_option = click.option(
    "--trust-key", type=FILE, help="The pinned trust key, a JWK. The default is the profile's."
)


def audit_errors(command: Callable[_P, _T]) -> Callable[_P, _T]:
    @functools.wraps(command)
    def run(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        try:
            return command(*args, **kwargs)
        except ProofError as error:
            raise InputError(str(error)) from None

    return friendly_errors(run)


@contextmanager
def remote_log(profile_path: Path | None) -> Iterator["RemoteLog"]:
    # The offline commands load no gRPC.
    from aacp_client.audit.remote import RemoteLog

    with connect(profile_path) as client:
        yield RemoteLog(client)


def pinned_key(profile_path: Path | None, trust_key: Path | None, issuer_url: str | None = None) -> Jwk:
    if trust_key:
        return _read_key(trust_key)
    if profile_path is None:
        raise click.UsageError("No pinned trust key: pass --trust-key FILE, or a profile that names one.")
    trusted = [each for each in require_profile(profile_path).trust if issuer_url in (None, each.issuer_url)]
    keys = {key.kid: key for key in (_read_key(each.key) for each in trusted)}
    if len(keys) != 1:
        which = f" for {excerpt(issuer_url, 200)}" if issuer_url else ""
        raise InputError(f"the profile pins {len(keys)} trust keys{which}; pass --trust-key FILE")
    return keys.popitem()[1]


def held_checkpoint(path: Path) -> Checkpoint:
    return saved_checkpoint(read_input(path), str(path))


def _read_key(path: Path) -> Jwk:
    try:
        return parse_jwk(read_input(path))
    except InputError as error:
        raise InputError(f"is not a trust key ({error})", str(path)) from None


@contextmanager
def progress(verb: str) -> Iterator[Callable[[int, int], None]]:
    """One line that is redrawn on a terminal, and a line every two seconds elsewhere."""
    terminal = sys.stderr.isatty()
    interval, last, shown = (0.1 if terminal else 2), time.monotonic(), False

    def show(done: int, total: int) -> None:
        nonlocal last, shown
        if time.monotonic() - last >= interval:
            last, shown = time.monotonic(), True
            line = f"{verb} {done:,} of {total:,} entries ({done / max(total, 1):.0%})"
            click.echo(f"\r{line}" if terminal else line, err=True, nl=not terminal)

    try:
        yield show
    finally:
        if terminal and shown:
            click.echo("\r\x1b[K", err=True, nl=False)


def require_sound(report: Report) -> None:
    if report.findings:
        click.echo("FAILED")
        for finding in report.findings:
            click.echo(escape(str(finding)))
        raise click.exceptions.Exit(1)
