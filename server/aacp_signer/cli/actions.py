"""`digest` and `request`: what an acting agent computes for itself, with no service."""

import click

from aacp_protocol.descriptor import parse_descriptor
from aacp_protocol.limits import MAX_LIFETIME, MAX_LOA
from aacp_protocol.request import DEFAULT_LIFETIME, new_request
from aacp_protocol.text import escape_json
from aacp_signer.cli.common import friendly_errors, read_input


@click.command()
@click.argument("descriptor")
@friendly_errors
def digest(descriptor: str) -> None:
    """Print the action digest of DESCRIPTOR, a JSON file or - for standard input."""
    click.echo(parse_descriptor(read_input(descriptor)).digest)


@click.command()
@click.argument("descriptor")
@click.option("--audience", required=True, help="The acting agent, which will verify the evidence.")
@click.option("--subject", required=True, help="The user who is to decide.")
@click.option(
    "--lifetime",
    type=click.IntRange(1, MAX_LIFETIME),
    metavar="SECONDS",
    default=DEFAULT_LIFETIME,
    show_default=True,
    help="How long the evidence stays good. An issuer allows an hour unless configured otherwise.",
)
@click.option("--min-loa", type=click.IntRange(0, MAX_LOA), metavar="N", help="The least assurance accepted.")
@click.option("--mode", "modes", multiple=True, help="An acceptable way to reach the user. Repeatable.")
@click.option(
    "--handoff-digest",
    "handoff_digests",
    multiple=True,
    metavar="DIGEST",
    help="One step of the delegation path. Repeatable, in order.",
)
@friendly_errors
def request(
    descriptor: str,
    audience: str,
    subject: str,
    lifetime: int,
    min_loa: int | None,
    modes: tuple[str, ...],
    handoff_digests: tuple[str, ...],
) -> None:
    """Print a new confirmation request for DESCRIPTOR, a JSON file or - for standard input."""
    made = new_request(
        parse_descriptor(read_input(descriptor)),
        audience=audience,
        subject=subject,
        lifetime=lifetime,
        min_loa=min_loa,
        modes=modes,
        handoff_digests=handoff_digests,
    )
    # Bytes, because JSON is UTF-8 whatever the locale is.
    click.echo(escape_json(made.canonical().decode()).encode())
