"""`audit witness`."""

import socket
from pathlib import Path

import click

from aacp_client.audit.durable import exclusive, replace_file
from aacp_protocol.errors import InputError
from aacp_protocol.note import KeyType, parse_note_key, require_key_name
from aacp_protocol.text import escape
from aacp_signer.cli.audit_options import DIRECTORY, FILE, audit_errors
from aacp_signer.settings import Address


@click.command()
@click.option("--dir", "directory", type=DIRECTORY, required=True, help="Its key and what it has cosigned.")
@click.option("--name", required=True, help="Its name in cosignatures, such as secops.example/witness.")
@click.option(
    "--log-key",
    "log_keys",
    multiple=True,
    required=True,
    metavar="KEY",
    help="From `audit log-key`. May repeat.",
)
@click.option("--listen", type=Address, default="127.0.0.1:7470", show_default=True, metavar="HOST:PORT")
@click.option("--certificate", type=FILE, help="Serve HTTPS with this chain.")
@click.option("--key", "tls_key", type=FILE, help="The certificate's private key.")
@audit_errors
def witness(
    directory: Path,
    name: str,
    log_keys: tuple[str, ...],
    listen: Address,
    certificate: Path | None,
    tls_key: Path | None,
) -> None:
    """Cosign the log's checkpoints, on a host that the service's operators do not control.

    It prints its own verifier key, for the service's configuration and for `audit prove --witness`.
    """
    import uvicorn

    from aacp_client.audit.witness import Witness, witness_app
    from aacp_signer.logs import configure_logs

    if bool(certificate) != bool(tls_key):
        raise click.UsageError("--certificate and --key go together.")
    require_key_name(name, "--name")
    trusted = [parse_note_key(key) for key in log_keys]
    if any(key.type is KeyType.COSIGNATURE for key in trusted):
        raise click.UsageError("--log-key is a witness's key. `audit log-key` prints the log's.")
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    family = socket.AF_INET6 if ":" in listen.host else socket.AF_INET
    with (
        exclusive(directory / "lock"),
        socket.create_server((listen.host, listen.port), family=family) as port,
    ):
        cosigner = Witness(directory, name, trusted)
        configure_logs()
        config = uvicorn.Config(
            witness_app(cosigner),
            log_config=None,
            ssl_certfile=certificate,
            ssl_keyfile=tls_key,
            limit_concurrency=256,
            timeout_graceful_shutdown=5,
        )
        try:
            config.load()
        except OSError as error:
            raise InputError(f"cannot serve HTTPS with {certificate} and {tls_key}: {error}") from None
        replace_file(directory / "witness.vkey", f"{cosigner.key.encode()}\n".encode())
        url = f"{'https' if certificate else 'http'}://{listen.with_port(port.getsockname()[1])}"
        click.echo(escape(f"witness listening at {url}"), err=True)
        click.echo(cosigner.key.encode())
        uvicorn.Server(config).run(sockets=[port])
