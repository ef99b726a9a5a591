"""`aacp-signer trust`: the key that signs key histories and checkpoints."""

from pathlib import Path

import click

from aacp_protocol.text import escape_json
from aacp_signer.cli.common import connect, echo_json, friendly_errors, json_option, profile_option
from aacp_signer.cli.listing import moment, table, to_json
from aacp_signer.cli.profile import group_profile_option


@click.group()
@group_profile_option
def trust() -> None:
    """Show or roll over the trust key."""


@trust.command()
@json_option
@profile_option
@friendly_errors
def show(as_json: bool, profile_path: Path | None) -> None:
    """Print the trust key as the JWK for verifiers and auditors to pin."""
    with connect(profile_path) as client:
        listing = client.list_trust_keys()
    if as_json:
        echo_json(to_json(listing))
        return
    rows = [("log origin", listing.origin)]
    for key in listing.keys:
        endorsed = ", endorsed by the one before" if key.endorsement else ""
        name = "trust key" if key == listing.keys[-1] else "earlier key"
        rows.append((name, f"{key.kid}, made {moment(key.create_time.seconds)}{endorsed}"))
    click.echo(table(rows), err=True)
    click.echo(escape_json(listing.keys[-1].jwk_json))


@trust.command()
@click.option("--compromised", is_flag=True, help="The old key was stolen, and must not endorse the new one.")
@profile_option
@friendly_errors
def roll(compromised: bool, profile_path: Path | None) -> None:
    """Replace the trust key, and print the new JWK."""
    with connect(profile_path) as client:
        key = client.roll_trust_key(compromised=compromised)
    if key.endorsement:
        click.echo(
            "The old key endorsed the new one. Verifiers that pinned it follow by themselves.", err=True
        )
    else:
        click.echo(
            "Verifiers and auditors refuse the new key until they pin it. Hand it over out of band.", err=True
        )
    click.echo(escape_json(key.jwk_json))
