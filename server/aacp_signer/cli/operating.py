"""What the commands that take the service's configuration share."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import ParamSpec, TypeVar

import click

from aacp_protocol.reasons import RefusalError
from aacp_protocol.text import escape_json
from aacp_signer.cli.common import friendly_errors
from aacp_signer.errors import SETUP_EXIT_CODE, SetupError
from aacp_signer.hsm.token import TokenError

P = ParamSpec("P")
T = TypeVar("T")

config_option = click.option(
    "--config",
    "config_path",
    envvar="AACP_SIGNER_CONFIG",
    show_envvar=True,
    required=True,
    metavar="FILE",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The service's configuration.",
)


class _SetupFailure(click.ClickException):
    exit_code = SETUP_EXIT_CODE


def operator_errors(command: Callable[P, T]) -> Callable[P, T]:
    """One line on stderr. The exit status is 78 where trying again cannot help, and otherwise 1."""

    @friendly_errors
    @functools.wraps(command)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return command(*args, **kwargs)
        except SetupError as error:
            raise _SetupFailure(escape_json(str(error))) from None
        except (TokenError, RefusalError) as error:
            raise click.ClickException(escape_json(str(error))) from None

    return run
