"""`conformance`: test cases for other implementations."""

from pathlib import Path

import click

from aacp_client.conformance import write_kit
from aacp_signer.cli.common import friendly_errors


@click.command()
@click.option(
    "--out",
    required=True,
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where to write the kit. An earlier kit there is replaced.",
)
@friendly_errors
def conformance(out: Path) -> None:
    """Write language-neutral test cases: descriptors, renderings, and evidence for all eleven outcomes.

    The evidence is signed by throwaway software keys. No service or HSM is needed.
    """
    for name, count in write_kit(out).items():
        click.echo(f"{click.format_filename(out / name)}: {count} cases")
