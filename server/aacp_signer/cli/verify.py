"""`verify`: the acting agent's eight steps, for a request given as a file."""

import math
import sys
import time
from pathlib import Path

import click
from msgspec.structs import replace

from aacp_client.keysource import HistoryKeySource, default_state_dir
from aacp_client.verifier import (
    Authentic,
    Denial,
    IssuedRequest,
    MemoryState,
    PendingLimits,
    Policy,
    Rule,
    SqliteState,
    VerificationError,
    Verifier,
)
from aacp_protocol.descriptor import Descriptor, parse_descriptor
from aacp_protocol.limits import MAX_LOA
from aacp_protocol.rendering import Rendering, render, rendering_text
from aacp_protocol.request import ConfirmationRequest, parse_request
from aacp_protocol.text import escape, headed_lines
from aacp_signer.cli.common import (
    columns_of,
    friendly_errors,
    load_input,
    parse_cli_time,
    profile_option,
    read_input,
    require_profile,
)


class _AdoptingState(SqliteState):
    """Takes one given request as issued here, and writes it down only when it closes."""

    def __init__(self, path: Path, request: ConfirmationRequest) -> None:
        super().__init__(path)
        self._request = request

    def get(self, request_id: str) -> IssuedRequest | None:
        if request_id != self._request.request_id:
            return None
        stored = super().get(request_id)
        # A file has no issue time, so the request itself never ages.
        return IssuedRequest(self._request, math.inf, math.inf, closed=stored is not None and stored.closed)

    def close(self, request_id: str, denial: Denial | None = None) -> bool:
        # Kept for ever: the same file, given again with a longer lifetime, would reopen a forgotten id.
        now = time.time()
        self.add(IssuedRequest(self._request, now, math.inf), now=now, limits=PendingLimits())
        return super().close(request_id, denial)


@click.command()
@click.argument("evidence")
@click.option(
    "--request", "request_path", required=True, metavar="FILE", help="The request, as you issued it."
)
@click.option(
    "--descriptor", "descriptor_path", required=True, metavar="FILE", help="The action about to run."
)
@click.option("--audience", required=True, help="This verifier's own identity.")
@click.option(
    "--replay-db",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Where closed ids are kept. The default is verify.db in $XDG_STATE_HOME/aacp-signer.",
)
@click.option(
    "--min-loa", type=click.IntRange(0, MAX_LOA), default=0, metavar="N", help="The least assurance."
)
@click.option(
    "--at",
    metavar="TIME",
    help="Review old evidence as of TIME, or of its own time for `confirmed-at`. Replays are not detected.",
)
@profile_option
@friendly_errors
def verify(
    evidence: str,
    request_path: str,
    descriptor_path: str,
    audience: str,
    replay_db: Path | None,
    min_loa: int,
    at: str | None,
    profile_path: Path | None,
) -> None:
    """Verify EVIDENCE, a file or - for standard input, and print the outcome first.

    The exit status is 0 only for `verified`, which each request gives once.
    """
    if [evidence, request_path, descriptor_path].count("-") > 1:
        raise click.UsageError("Only one input can be read from standard input.")
    if at is not None and replay_db is not None:
        raise click.UsageError("--at neither reads nor closes ids, so it cannot be used with --replay-db.")
    as_of = None if at in (None, "confirmed-at") else parse_cli_time(str(at))
    keys = HistoryKeySource.from_profile(require_profile(profile_path))
    request, descriptor = (
        load_input(request_path, parse_request),
        load_input(descriptor_path, parse_descriptor),
    )
    token = read_input(evidence)
    verifier = Verifier(
        audience=audience,
        keys=keys,
        state=MemoryState()
        if at
        else _AdoptingState(replay_db or default_state_dir() / "verify.db", request),
        policy=Policy(default=Rule(min_loa=min_loa)),
        lifetime=request.lifetime,
    )
    try:
        if at:
            verified = verifier.review(token, descriptor, request, at=as_of)
        else:
            verified = verifier.verify(token, descriptor, subject=request.subject)
    except VerificationError as failure:
        click.echo(failure.outcome)
        raise click.ClickException(str(failure)) from None
    # Bytes, so that no locale can fail the command after the request has closed.
    click.echo(f"verified\n{_report(verified, descriptor)}".encode())


def _report(verified: Authentic, descriptor: Descriptor) -> str:
    evidence = verified.evidence
    facts = {
        "Subject": evidence.subject,
        "Confirmed at": evidence.confirmed_at,
        "Assurance": f"{evidence.auth_context.loa} ({evidence.auth_context.method})",
        "Issuer": verified.issuer_url,
        "Key": verified.kid,
        "Evidence digest": verified.digest,
    }
    columns = columns_of(sys.stdout)
    lines = headed_lines(((heading, escape(text)) for heading, text in facts.items()), columns)
    return f"{lines}\n{rendering_text(masked(render(descriptor)), columns)}"


def masked(rendering: Rendering) -> Rendering:
    rows = [
        replace(row, value="(sensitive, masked)", value_label=None, description=None)
        if row.sensitive
        else row
        for row in rendering.parameters
    ]
    return replace(rendering, parameters=rows)
