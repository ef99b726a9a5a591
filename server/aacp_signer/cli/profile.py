"""`--profile`, which may stand before or after a subcommand."""

from functools import partial
from pathlib import Path

import click
from click.core import ParameterSource

_GIVEN = "aacp_signer.profile"


def _nearest(context: click.Context, _: click.Parameter, path: Path | None) -> Path | None:
    """The last one on the command line, else the environment's."""
    if context.get_parameter_source("profile_path") is ParameterSource.COMMANDLINE:
        context.meta[_GIVEN] = path
    nearest: Path | None = context.meta.get(_GIVEN, path)
    return nearest


_option = partial(
    click.option,
    "--profile",
    "profile_path",
    metavar="FILE",
    type=click.Path(dir_okay=False, path_type=Path),
    callback=_nearest,
    help="The client profile.",
)

# For a command, which is passed `profile_path`, and for a group, which hands it down.
profile_option = _option(envvar="AACP_SIGNER_PROFILE", show_envvar=True)
group_profile_option = _option(expose_value=False)
