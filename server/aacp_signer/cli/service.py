"""`dev`, `init` and `serve`."""

import shlex
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import click

from aacp_protocol.canonical import encode_sorted
from aacp_signer.cli.credentials import with_credentials
from aacp_signer.cli.operating import config_option, operator_errors
from aacp_signer.config import Config, load_config
from aacp_signer.errors import SetupError
from aacp_signer.files import file_lock

_PORT = click.IntRange(0, 65535)


@click.command()
@click.option(
    "--dir",
    "directory",
    required=True,
    metavar="D",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    help="Where the token, CA, store and profile.toml are kept.",
)
@click.option("--port", type=_PORT, metavar="N", help="gRPC. At first 7443.")
@click.option("--http-port", type=_PORT, metavar="N", help="Published keys. At first 7480.")
@click.option("--ops-port", type=_PORT, metavar="N", help="Health and metrics. At first 7490.")
@operator_errors
def dev(directory: Path, port: int | None, http_port: int | None, ops_port: int | None) -> None:
    """Run a development service on loopback, with its own SoftHSM token, CA and store.

    D/profile.toml, which has every role, appears once the service is ready. D can be used again, and
    remembers its ports. Port 0 takes a free one.
    """
    from aacp_signer.dev import directory as files

    files.require_usable(directory)
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(file_lock(directory / "dev.lock", wait=False))
        except BlockingIOError:
            raise SetupError(f"another `aacp-signer dev` is using {directory}") from None
        path = files.write_files(directory, {"grpc": port, "http": http_port, "ops": ops_port})
        (directory / "profile.toml").unlink(missing_ok=True)
        _make_keys(path)

        def announce() -> None:
            profile = files.write_profile(directory, load_config(path))
            click.echo(
                f"Ready. In another terminal: export AACP_SIGNER_PROFILE={shlex.quote(str(profile))}",
                err=True,
            )

        from aacp_signer import front

        front.serve(path, announce)


def _make_keys(path: Path) -> None:
    """SoftHSM rewrites its files in place, so a signal waits. The child inherits the mask."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM, signal.SIGHUP})
    try:
        # -P keeps the working directory off the import path.
        status = subprocess.call([sys.executable, "-P", "-m", "aacp_signer.cli.dev_keys", "--config", path])
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    if status < 0:
        raise click.ClickException(f"making the keys ended with {signal.Signals(-status).name}")
    if status:
        sys.exit(status)


@click.command()
@with_credentials
def init(config: Config) -> None:
    """Create or upgrade the store, make the keys that are lacking, and print the trust key to pin."""
    from aacp_signer.offline import initialize

    state = initialize(config)
    for name, issuer in state.issuers.items():
        if name in state.active:
            click.echo(f"Issuer {name} signs with {state.active[name].kid}.", err=True)
        elif issuer.in_use:
            click.echo(f"Issuer {name} has no active key yet; see `aacp-signer ceremony`.", err=True)
    click.echo("Give this trust key to verifiers and auditors, out of band:", err=True)
    click.echo(encode_sorted(state.trust_key.jwk))


@click.command()
@config_option
@operator_errors
def serve(config_path: Path) -> None:
    """Run the service. SIGTERM drains it. Changed certificates, issuers and callers apply at once."""
    from aacp_signer import front

    front.serve(config_path)
