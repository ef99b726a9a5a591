"""Makes the compose deployment's certificates, token and keys, and a profile for each caller.

It runs at every `up`, and keeps whatever an earlier run made.
"""

import os
import secrets
import shutil
from pathlib import Path

import click
import tomli_w
from cryptography.hazmat.primitives.serialization import Encoding

from aacp_protocol.canonical import encode_sorted
from aacp_signer.cli.operating import config_option, operator_errors
from aacp_signer.config import Config, load_config
from aacp_signer.dev import pki
from aacp_signer.files import write_durably
from aacp_signer.hsm.module import create_soft_token
from aacp_signer.offline import initialize

# The ports that compose.yaml publishes.
ADDRESSES = ["127.0.0.1:7443", "127.0.0.1:7444"]


def make_ca(shared: Path, client: Path) -> pki.Credential:
    """The CA's key goes to the client volume, which no replica mounts."""
    if not (client / "ca.pem").exists():
        ca = pki.new_ca(f"aacp-signer compose CA {secrets.token_hex(4)}")
        pki.new_server(ca).save(shared, "server")
        write_durably(shared / "ca.pem", ca.certificate.public_bytes(Encoding.PEM))
        ca.save(client, "ca")
    return pki.Credential.load(client, "ca")


def make_token(config: Config, shared: Path) -> None:
    # The PIN is written last: a token without one is half made, and holds no key.
    if (shared / "pin").exists():
        return
    tokens, pin = shared / "tokens", secrets.token_hex(12)
    if config.state_dir.exists():
        raise SystemExit(f"{shared / 'pin'} is missing, but the token has been used. Put the file back.")
    shutil.rmtree(tokens, ignore_errors=True)
    tokens.mkdir()
    write_durably(Path(os.environ["SOFTHSM2_CONF"]), f"directories.tokendir = {tokens}\n".encode())
    create_soft_token(config.token, pin, secrets.token_hex(12))
    write_durably(shared / "pin", pin.encode())


def make_profile(config: Config, client: Path, ca: pki.Credential, identity: str) -> None:
    name = identity.rpartition("/")[2]
    if not (client / f"{name}.pem").exists():
        pki.new_client(ca, identity).save(client, name)
    profile = {
        "addresses": ADDRESSES,
        "ca": "ca.pem",
        "certificate": f"{name}.pem",
        "key": f"{name}-key.pem",
        "trust": [{"issuer_url": issuer.url, "key": "trust-key.jwk"} for issuer in config.issuers.values()],
    }
    write_durably(client / f"{name}.toml", tomli_w.dumps(profile).encode())


@click.command()
@config_option
@operator_errors
def main(config_path: Path) -> None:
    config, root = load_config(config_path), config_path.parent.parent
    shared, client = root / "shared", root / "client"
    ca = make_ca(shared, client)
    make_token(config, shared)
    write_durably(client / "trust-key.jwk", encode_sorted(initialize(config).trust_key.jwk) + b"\n")
    for grant in config.callers:
        make_profile(config, client, ca, grant.identity)
    click.echo(f"The callers' profiles are in {client}.", err=True)


if __name__ == "__main__":
    main()
