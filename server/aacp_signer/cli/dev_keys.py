"""Makes a development directory's keys. `dev` runs it as a process, since the front never loads PKCS#11."""

from pathlib import Path

import click

from aacp_signer.cli.operating import config_option, operator_errors
from aacp_signer.dev.directory import make_keys


@click.command()
@config_option
@operator_errors
def main(config_path: Path) -> None:
    make_keys(config_path)


if __name__ == "__main__":
    main()
