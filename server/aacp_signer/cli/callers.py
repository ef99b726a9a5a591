"""`aacp-signer callers` and `aacp-signer whoami`."""

from pathlib import Path

import click

from aacp_protocol.text import escape
from aacp_protocol.v1.signer_pb2 import Grant
from aacp_signer.cli.common import connect, echo_json, friendly_errors, json_option, profile_option
from aacp_signer.cli.listing import moment, table, to_json
from aacp_signer.cli.profile import group_profile_option


@click.command()
@json_option
@profile_option
@friendly_errors
def whoami(as_json: bool, profile_path: Path | None) -> None:
    """Show the identity and scope that the service sees."""
    with connect(profile_path) as client:
        me = client.who_am_i()
    if as_json:
        echo_json(to_json(me))
        return
    rows = [
        ("identity", me.identity),
        ("certificate", f"sha256:{me.certificate_fingerprint}"),
        ("service", "development" if me.dev else "production"),
        ("default issuer", me.default_issuer),
    ]
    roles = [(grant.role, _scope(grant)) for grant in me.grants]
    click.echo(table(rows + (roles or [("roles", "none: the service's policy does not name this identity")])))


def _scope(grant: Grant) -> str:
    lists = {"issuers": grant.issuers, "audiences": grant.audiences, "methods": grant.methods}
    parts = [f"{name} {', '.join(values)}" for name, values in lists.items() if values]
    if grant.role != "front-end":
        return parts[0] if parts else ""
    rate = f"{grant.rate:g} decisions a second" if grant.rate else "any rate"
    return "; ".join([*parts, f"assurance up to {grant.max_loa}", rate])


@click.group()
@group_profile_option
def callers() -> None:
    """Suspend and resume callers."""


@callers.command()
@click.argument("caller")
@profile_option
@friendly_errors
def suspend(caller: str, profile_path: Path | None) -> None:
    """Cut a caller off on every replica, at once.

    CALLER is an identity, or the SHA-256 fingerprint of one certificate.
    """
    with connect(profile_path) as client:
        suspension = client.suspend_caller(caller)
    click.echo(f"{escape(suspension.caller)} is suspended since {moment(suspension.suspend_time.seconds)}.")


@callers.command()
@click.argument("caller")
@profile_option
@friendly_errors
def resume(caller: str, profile_path: Path | None) -> None:
    """Lift the suspension of an identity or a fingerprint."""
    with connect(profile_path) as client:
        # If the first answer is lost, the client's retry finds nothing left to lift.
        suspended = {suspension.caller for suspension in client.list_suspensions()}
        if not client.resume_caller(caller) and _as_listed(caller) not in suspended:
            raise click.ClickException(
                f"{escape(caller)} is not suspended; `aacp-signer callers list` shows who is"
            )
    click.echo(f"{escape(caller)} is resumed.")


def _as_listed(caller: str) -> str:
    # It brings in the store, which is slow to import.
    from aacp_signer.suspensions import parse_caller

    return parse_caller(caller)


@callers.command("list")
@json_option
@profile_option
@friendly_errors
def list_suspensions(as_json: bool, profile_path: Path | None) -> None:
    """Show the suspensions in force."""
    with connect(profile_path) as client:
        suspensions = client.list_suspensions()
    if as_json:
        echo_json([to_json(suspension) for suspension in suspensions])
    elif suspensions:
        rows = [(each.caller, moment(each.suspend_time.seconds), each.actor) for each in suspensions]
        click.echo(table([("CALLER", "SINCE", "BY"), *rows]))
    else:
        click.echo("No caller is suspended.", err=True)
