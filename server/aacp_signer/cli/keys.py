"""`aacp-signer keys`: list, rotate and revoke evidence keys."""

import contextlib
import sys
import time
from pathlib import Path
from typing import Literal

import click

from aacp_client.errors import UnavailableError
from aacp_client.signer import SignerClient
from aacp_client.signer.aio import active_kid_of
from aacp_protocol.text import escape
from aacp_protocol.v1.keys_pb2 import RevokeKeyResponse
from aacp_signer.cli.common import (
    columns_of,
    connect,
    echo_json,
    friendly_errors,
    issuer_option,
    json_option,
    parse_cli_time,
    profile_option,
)
from aacp_signer.cli.listing import duration, moment, to_json
from aacp_signer.cli.profile import group_profile_option
from aacp_signer.cli.timeline import timeline

_OVERDUE_SECONDS = 120
_KID_LENGTH = 43


@click.group()
@group_profile_option
def keys() -> None:
    """List, rotate and revoke evidence keys."""


@keys.command("list")
@issuer_option
@json_option
@profile_option
@friendly_errors
def list_keys(issuer: str | None, as_json: bool, profile_path: Path | None) -> None:
    """Show every key of an issuer on a timeline."""
    with connect(profile_path) as client:
        listing = client.list_keys(issuer=issuer)
    if as_json:
        echo_json(to_json(listing))
    else:
        click.echo(timeline(listing, time.time(), columns_of(sys.stdout)))


@keys.command()
@click.option("--now", is_flag=True, help="Switch at once, or fail if the successor is too young.")
@click.option("--force", is_flag=True, help="With --now: switch to a key that verifiers may not have yet.")
@issuer_option
@profile_option
@friendly_errors
def rotate(now: bool, force: bool, issuer: str | None, profile_path: Path | None) -> None:
    """Make the successor the active key, and print its kid.

    The switch is booked for when the successor has been published for its lead time, and the
    command waits for it. Interrupting the wait leaves the switch booked.
    """
    if force and not now:
        raise click.UsageError("--force needs --now.")
    with connect(profile_path) as client:
        old_kid = active_kid_of(client.list_keys(issuer=issuer))
        reply = client.rotate_key(now=now, force=force, active_kid=old_kid, issuer=issuer)
        new_kid = reply.active_kid
        if reply.HasField("switch_time"):
            new_kid = _wait_for_switch(client, issuer, old_kid, reply.switch_time.ToMilliseconds() / 1000)
    click.echo(escape(new_kid))


def _wait_for_switch(client: SignerClient, issuer: str | None, old_kid: str, due: float) -> str:
    click.echo(
        f"The switch is booked for {moment(due)}, in {duration(due - time.time())}, when verifiers will"
        " have the successor. Waiting; it stays booked if you interrupt.",
        err=True,
    )
    while (left := due - time.time()) > -_OVERDUE_SECONDS:
        time.sleep(min(max(left, 0.2), 5))
        with contextlib.suppress(UnavailableError):  # The booking outlives a restart of the service.
            listing = client.list_keys(issuer=issuer)
            if (kid := active_kid_of(listing)) not in ("", old_kid):
                return kid
            # A successor that is revoked passes the booking on to a key with a lead time of its own.
            if (later := listing.next_rotation_time.ToMilliseconds() / 1000) > due + 1:
                due = later
                click.echo(f"The switch has moved to {moment(due)}.", err=True)
    raise click.ClickException("the switch is overdue and stays booked; the service's log will say why")


# A kid is base64url, so one in 64 begins with a dash and would be taken for an option.
@keys.command(context_settings={"ignore_unknown_options": True})
@click.argument("kid", required=False)
@click.option("--all", "every_key", is_flag=True, help="Every key of every issuer, or of --issuer.")
@click.option(
    "--reason",
    required=True,
    type=click.Choice(["compromised", "superseded"]),
    help="Verifiers refuse all evidence under a compromised key. A superseded key's stays valid.",
)
@click.option("--since", metavar="TIME", help="When the compromise began. The default is the key's creation.")
@issuer_option
@json_option
@profile_option
@friendly_errors
def revoke(
    kid: str | None,
    every_key: bool,
    reason: Literal["compromised", "superseded"],
    since: str | None,
    issuer: str | None,
    as_json: bool,
    profile_path: Path | None,
) -> None:
    """Revoke a key. If it is the active one, its successor takes over at once."""
    if kid and kid.startswith("-") and len(kid) != _KID_LENGTH:
        raise click.NoSuchOption(escape(kid))
    if bool(kid) == every_key:
        raise click.UsageError("Give either a KID or --all.")
    if since is not None and reason != "compromised":
        raise click.UsageError("--since goes with --reason compromised.")
    began = None if since is None else parse_cli_time(since)
    with connect(profile_path) as client:
        if kid:
            reply = client.revoke_key(kid, reason=reason, since=began, issuer=issuer)
        else:
            reply = client.revoke_all_keys(reason=reason, since=began, issuer=issuer)
    if as_json:
        echo_json(to_json(reply))
    else:
        _print_revocation(reply)
    if reply.history_lags:
        click.echo(
            "Warning: the revocation is committed, but the signed key history lags, because the trust key is"
            " out of reach. Verifiers accept the key until it catches up or the history they hold expires.",
            err=True,
        )
    if every_key and reason == "compromised":
        click.echo("If the token was stolen, also run `aacp-signer trust roll --compromised`.", err=True)


def _print_revocation(reply: RevokeKeyResponse) -> None:
    for key in to_json(reply)["keys"]:
        click.echo(escape(f"{key['kid']} is revoked as {key['revocation_reason']}."))
    for issuer, kid in sorted(reply.active_kids.items()):
        state = f"signs with {kid}" if kid else "has no active key, and cannot sign until it gets one"
        click.echo(escape(f"Issuer {issuer} {state}."))
