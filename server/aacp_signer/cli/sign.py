"""`aacp-signer sign`: a confirmation front-end for the terminal."""

import os
import sys
import termios
from contextlib import suppress
from pathlib import Path
from typing import TextIO

import click

from aacp_client.errors import SignerError
from aacp_client.signer import SignerClient
from aacp_client.signer.messages import Decision, Format
from aacp_protocol.descriptor import parse_descriptor
from aacp_protocol.errors import InputError
from aacp_protocol.rendering import Rendering, render, rendering_text
from aacp_protocol.request import ConfirmationRequest, parse_request
from aacp_protocol.status import UnobtainableStatus
from aacp_protocol.text import escape, headed_lines
from aacp_protocol.tokens import open_token
from aacp_signer.cli.common import (
    columns_of,
    connect,
    friendly_errors,
    issuer_option,
    load_input,
    profile_option,
)

# Nothing shows that whoever answers is the request's subject, so no assurance is claimed.
_PROMPT_LOA = 0
_TYPED, _PIPED = "terminal", "piped-answer"
_LONGEST_LINE = 1 << 16
_ANSWERS: dict[str, Decision] = {
    **dict.fromkeys(("yes", "y", "accept", "confirm"), "confirmed"),
    **dict.fromkeys(("no", "n", "reject", "deny"), "denied"),
}


@click.command()
@click.option("--request", "request_path", required=True, metavar="FILE", help="The confirmation request.")
@click.option("--descriptor", "descriptor_path", required=True, metavar="FILE", help="The action descriptor.")
@click.option(
    "--format", type=click.Choice(["jws", "cose"]), default="jws", help="COSE is printed as base64url."
)
@click.option("--decision", type=click.Choice(["confirmed", "denied"]), help="Do not ask. Development only.")
@click.option("--method", metavar="METHOD", help="With --decision: the authentication method to report.")
@click.option(
    "--loa", type=click.IntRange(0, 5), metavar="N", help="With --decision: the assurance to report."
)
@issuer_option
@profile_option
@friendly_errors
def sign(
    request_path: str,
    descriptor_path: str,
    format: Format,
    decision: Decision | None,
    method: str | None,
    loa: int | None,
    issuer: str | None,
    profile_path: Path | None,
) -> None:
    """Show an action, ask for a decision and print the evidence.

    An answer at the terminal is reported as the method "terminal" with assurance 0, since nothing
    proves who typed it. Either FILE may be - for standard input.
    """
    if len({decision is None, method is None, loa is None}) > 1:
        raise click.UsageError("--decision, --method and --loa go together. Leave all three out to be asked.")
    if request_path == descriptor_path == "-":
        raise click.UsageError("Only one of --request and --descriptor can be standard input.")
    request = load_input(request_path, parse_request)
    descriptor = load_input(descriptor_path, parse_descriptor)
    if request.action_digest != descriptor.digest:
        raise InputError(
            "the request was made for another descriptor, so nothing was signed", "action-digest"
        )
    rendering = render(descriptor)

    with connect(profile_path) as client:
        # Asked first, so that nobody decides only to learn that the service is out of reach.
        is_dev = client.who_am_i().dev and client.profile.dev
        if decision is None or method is None or loa is None:
            _require_answerable(client, request, format, issuer)
            may_pipe = is_dev and "-" not in (request_path, descriptor_path)
            (decision, method), loa = _collect_decision(request, rendering, may_pipe), _PROMPT_LOA
        elif not is_dev:
            raise _not_for_scripts(client)
        signed = client.sign(
            request,
            descriptor,
            rendering_digest=rendering.digest(),
            decision=decision,
            method=method,
            loa=loa,
            format=format,
            issuer=issuer,
        )
    click.echo(signed.token)


def _not_for_scripts(client: SignerClient) -> click.ClickException:
    which = "the service is not a development service" if client.profile.dev else "this is not a dev profile"
    return click.ClickException(
        f"--decision signs what nobody was asked, so it is for development only, and {which}."
        " Leave out --decision, --method and --loa to be asked."
    )


def _require_answerable(
    client: SignerClient, request: ConfirmationRequest, format: Format, issuer: str | None
) -> None:
    """Spare the user a question about a closed request, unless answering it again can be a retry."""
    outcome = None
    # A retry gets its stored evidence even where today's policy refuses the look-up.
    with suppress(SignerError):
        outcome = client.get_outcome(request.request_id, issuer=issuer)
    if outcome is None:
        return
    if isinstance(outcome, UnobtainableStatus):
        closed = f"the request is already closed as unobtainable ({outcome.reason})"
    else:
        token = open_token(outcome.token)
        evidence = token.evidence()
        method, loa = evidence.auth_context.method, evidence.auth_context.loa
        if method in (_TYPED, _PIPED) and loa == _PROMPT_LOA and token.format == format:
            click.echo(
                f"This request is already {evidence.decision}. The same answer prints its evidence again.",
                err=True,
            )
            return
        closed = f"the request is already {evidence.decision} (by {escape(method)}, as {token.format})"
    raise click.ClickException(f"REQUEST_ID_CLOSED: {closed}, so nothing was asked; make a new request")


def _collect_decision(
    request: ConfirmationRequest, rendering: Rendering, may_pipe: bool
) -> tuple[Decision, str]:
    """Return the decision and the method by which it came."""
    if may_pipe and not os.isatty(0):
        _show(request, rendering, sys.stderr)
        return _ask(sys.stdin, sys.stderr), _PIPED
    # The action is shown on the terminal that answers, where no redirection can hide it.
    try:
        terminal = os.open(os.ttyname(0) if os.isatty(0) else "/dev/tty", os.O_RDWR | os.O_NOCTTY)
    except OSError:
        raise click.ClickException("there is no terminal on which to ask, so nothing was signed") from None
    with (
        open(terminal, errors="replace") as keyboard,
        open(terminal, "w", errors="backslashreplace", closefd=False) as screen,
    ):
        if not may_pipe:
            # What was typed or pasted before the action appeared is no answer to it.
            termios.tcflush(terminal, termios.TCIFLUSH)
        _show(request, rendering, screen)
        return _ask(keyboard, screen), _TYPED


def _show(request: ConfirmationRequest, rendering: Rendering, screen: TextIO) -> None:
    columns = columns_of(screen)
    parties = [("Asked by", escape(request.audience)), ("Asked of", escape(request.subject))]
    click.echo(f"{headed_lines(parties, columns)}\n{rendering_text(rendering, columns)}\n", screen)
    if request.min_loa > _PROMPT_LOA:
        click.echo(
            f"This request needs assurance {request.min_loa}: only a no can be signed from here.", screen
        )


def _ask(keyboard: TextIO, screen: TextIO) -> Decision:
    while True:
        click.echo("Confirm this action? Type yes or no: ", screen, nl=False)
        line = keyboard.readline(_LONGEST_LINE)
        if len(line) in (0, _LONGEST_LINE):
            click.echo(file=screen)
            raise click.ClickException("no answer was given, so nothing was signed")
        if answer := _ANSWERS.get(line.strip().lower()):
            return answer
