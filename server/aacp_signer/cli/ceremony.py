"""`aacp-signer ceremony`: the manual policy's commands. They work on the token and the store themselves."""

from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

import click

from aacp_protocol.canonical import encode_sorted
from aacp_signer.cli.credentials import with_credentials
from aacp_signer.cli.listing import moment
from aacp_signer.config import Config
from aacp_signer.keys import schedule
from aacp_signer.store.records import KeyRecord, State

if TYPE_CHECKING:
    from aacp_signer.keys.ceremony import Ceremony

# A kid is base64url, so one in 64 begins with a dash and would be taken for an option.
_TAKES_KID = {"ignore_unknown_options": True}
_issuer_option = click.option("--issuer", metavar="NAME", help="The default is the configuration's.")


def _open(config: Config) -> AbstractContextManager["Ceremony"]:
    from aacp_signer.offline import open_ceremony

    return open_ceremony(config)


@click.group()
def ceremony() -> None:
    """Prepare, adopt, activate and destroy keys by hand, under the manual policy.

    The service may be running, and follows at once. Each step is an audit entry.
    """


@ceremony.command()
@_issuer_option
@with_credentials
def prepare(config: Config, issuer: str | None) -> None:
    """Make and publish a key, and print its kid."""
    with _open(config) as steps:
        key = steps.prepare(issuer or config.default)
        _announce(steps.store.state(), key)


@ceremony.command()
@click.argument("label")
@_issuer_option
@with_credentials
def adopt(config: Config, label: str, issuer: str | None) -> None:
    """Publish a key pair that is on the token already, and print its kid.

    Both halves must have the label. The private half must only sign, and never have been extractable.
    """
    with _open(config) as steps:
        key = steps.adopt(issuer or config.default, label)
        _announce(steps.store.state(), key)


def _announce(state: State, key: KeyRecord) -> None:
    if (ready := schedule.ready_at(state, key)) is None:
        click.echo("The trust key is out of reach, so the key's lead time has not begun.", err=True)
    else:
        click.echo(f"Published for issuer {key.issuer}. Activate it after {moment(ready + 1)}.", err=True)
    click.echo(key.kid)


@ceremony.command(context_settings=_TAKES_KID)
@click.argument("kid")
@click.option("--force", is_flag=True, help="Do not wait for the lead time. Verifiers may lack the key.")
@with_credentials
def activate(config: Config, kid: str, force: bool) -> None:
    """Make a prepared key the one that signs, and retire the one that did."""
    with _open(config) as steps:
        issuer = steps.activate(kid, force=force).issuer
        state = steps.store.state()
    click.echo(f"Issuer {issuer} signs with {kid}.")
    for key in state.keys_of(issuer, "retired"):
        click.echo(f"{key.kid} is retired; destroy it with `aacp-signer ceremony destroy`.", err=True)
    if not state.keys_of(issuer, "prepared"):
        click.echo("Prepare a successor now: without one, revoking this key stops signing.", err=True)


@ceremony.command(context_settings=_TAKES_KID)
@click.argument("kid")
@with_credentials
def destroy(config: Config, kid: str) -> None:
    """Destroy the private half of a retired key. Its evidence still verifies."""
    with _open(config) as steps:
        steps.destroy(kid)
    click.echo(f"{kid} is destroyed.")


@ceremony.command("roll-trust")
@click.option("--compromised", is_flag=True, help="The old key was stolen or lost, and endorses nothing.")
@with_credentials
def roll_trust(config: Config, compromised: bool) -> None:
    """Replace the trust key, destroy the old one, and print the new JWK."""
    with _open(config) as steps:
        state = steps.roll_trust(compromised=compromised)
    must = "must pin the new key, out of band" if compromised else "follow by themselves"
    click.echo(f"Verifiers and auditors {must}.", err=True)
    for name in config.issuers.keys() - state.active.keys():
        click.echo(f"Issuer {name} has no active key; prepare and activate one.", err=True)
    click.echo(encode_sorted(state.trust_key.jwk))
