"""The options by which a command logs in to the tokens as someone other than the service."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from aacp_signer.cli.operating import config_option, operator_errors
from aacp_signer.config import Config, TokenConfig, load_config

_FILE = click.Path(dir_okay=False, path_type=Path)


def with_credentials(command: Callable[..., None]) -> Callable[..., None]:
    """Passes `config`, loaded from --config, with the PINs that were given in place of the service's."""

    @config_option
    @click.option("--pin-file", type=_FILE, metavar="FILE", help="The PIN, in place of the service's.")
    @click.option("--pin-env", metavar="NAME", help="Or the environment variable that holds it.")
    @click.option("--trust-pin-file", type=_FILE, metavar="FILE", help="The same for [trust.token].")
    @click.option("--trust-pin-env", metavar="NAME", help="The same for [trust.token].")
    @operator_errors
    @functools.wraps(command)
    def run(
        config_path: Path,
        pin_file: Path | None,
        pin_env: str | None,
        trust_pin_file: Path | None,
        trust_pin_env: str | None,
        **arguments: Any,
    ) -> None:
        config = load_config(config_path)
        config = replace(config, token=_with_pin(config.token, pin_file, pin_env, "--pin"))
        command(_with_trust_pin(config, trust_pin_file, trust_pin_env), **arguments)

    return run


def _with_pin(token: TokenConfig, file: Path | None, variable: str | None, option: str) -> TokenConfig:
    if file is None and variable is None:
        return token
    if (file is None) == (not variable):
        raise click.UsageError(f"Give either {option}-file FILE or {option}-env NAME.")
    return replace(token, pin_file=file, pin_env=variable or None)


def _with_trust_pin(config: Config, file: Path | None, variable: str | None) -> Config:
    if config.trust.token is not None:
        token = _with_pin(config.trust.token, file, variable, "--trust-pin")
        return replace(config, trust=replace(config.trust, token=token))
    if file is not None or variable is not None:
        raise click.UsageError("There is no [trust.token]; --pin-file or --pin-env covers the trust key too.")
    return config
