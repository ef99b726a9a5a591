"""Fills a development directory. Every step is skipped if it was done, so the directory is reusable."""

import errno
import os
import secrets
import shutil
import socket
import tomllib
from pathlib import Path
from typing import Any

import tomli_w

from aacp_protocol.canonical import encode_sorted
from aacp_signer.config import Config, TokenConfig, load_config
from aacp_signer.dev import pki
from aacp_signer.errors import SetupError
from aacp_signer.files import file_lock, write_durably
from aacp_signer.settings import Address

ISSUER = "dev"
IDENTITY = "spiffe://aacp.localhost/dev"
DEFAULT_PORTS = {"grpc": 7443, "http": 7480, "ops": 7490}

_OWN_NAMES = ("pin", "profile.toml", "softhsm2.conf", "state", "tls", "tokens", "trust-key.jwk")
_SOFTHSM_MODULES = (
    "/usr/lib/softhsm/libsofthsm2.so",
    "/usr/lib64/pkcs11/libsofthsm2.so",
    "/usr/local/lib/softhsm/libsofthsm2.so",
    "/opt/homebrew/lib/softhsm/libsofthsm2.so",
)


def softhsm_module() -> str:
    named = os.environ.get("SOFTHSM2_MODULE")
    for path in [named] if named else _SOFTHSM_MODULES:
        if os.path.isfile(path):
            return os.path.abspath(path)
    raise SetupError(
        "SoftHSM 2 was not found. Install it (apt install softhsm2, dnf install softhsm, or "
        "brew install softhsm), or name its module in SOFTHSM2_MODULE"
    )


def require_usable(directory: Path) -> None:
    """Refuse a directory in which we would replace someone's files, or which SoftHSM would misread."""
    if not str(directory).isprintable() or {"#", "="} & set(str(directory)):
        raise SetupError(
            f"SoftHSM cannot use {directory}; choose a path without '#', '=' or unprintable characters"
        )
    taken = [name for name in _OWN_NAMES if os.path.lexists(directory / name)]
    if taken and not (directory / "signer.toml").exists():
        raise SetupError(
            f"{directory} already holds {', '.join(taken)}, which `aacp-signer dev` would write; "
            "choose a new directory"
        )


def write_files(directory: Path, ports: dict[str, int | None]) -> Path:
    """Write all that needs no token, and return the configuration's path.

    A port of None keeps the directory's earlier one, and 0 takes a free one.
    """
    path = directory / "signer.toml"
    if path.exists():
        if not load_config(path).dev:
            raise SetupError(f"{path} is not a development configuration; run it with `aacp-signer serve`")
        settings = tomllib.loads(path.read_bytes().decode("utf-8-sig"))
    else:
        settings = _default_settings()
    before = tomli_w.dumps(settings)
    settings["token"].setdefault("env", {})["SOFTHSM2_CONF"] = str(directory / "softhsm2.conf")
    _set_ports(settings, ports)
    # Written first, since it marks the other files as ours. An unchanged file keeps its comments.
    if not path.exists() or tomli_w.dumps(settings) != before:
        write_durably(path, tomli_w.dumps(settings).encode())
    _write_certificates(directory / "tls")
    if not (directory / "pin").exists():
        write_durably(directory / "pin", secrets.token_hex(12).encode())
    # SoftHSM takes absolute paths only, and the directory may have moved.
    softhsm = f"directories.tokendir = {directory / 'tokens'}\nlog.level = ERROR\n"
    write_durably(directory / "softhsm2.conf", os.fsencode(softhsm))
    return path


def _default_settings() -> dict[str, Any]:
    grant = {"identity": IDENTITY, "issuers": ["*"]}
    front_end = {"role": "front-end", "audiences": ["*"], "methods": ["*"], "max_loa": 5}
    return {
        "dev": True,
        "state_dir": "state",
        "default_issuer": ISSUER,
        "grpc": {"certificate": "tls/server.pem", "key": "tls/server-key.pem", "client_ca": "tls/ca.pem"},
        "token": {"module": softhsm_module(), "label": "aacp-dev", "pin_file": "pin"},
        # Short enough to try a rotation by hand.
        "issuers": {ISSUER: {"url": "", "rotation": {"lead_time": "20s", "cache_time": "5s"}}},
        "callers": [grant | front_end, grant | {"role": "operator"}, grant | {"role": "auditor"}],
    }


def _set_ports(settings: dict[str, Any], ports: dict[str, int | None]) -> None:
    old_base = f"http://{settings.get('http', {}).get('listen')}/"
    wanted = [name for name, port in ports.items() if port == 0]
    for name, port in (ports | dict(zip(wanted, free_ports(len(wanted)), strict=True))).items():
        section = settings.setdefault(name, {})
        earlier = Address(section["listen"]).port if "listen" in section else DEFAULT_PORTS[name]
        section["listen"] = f"127.0.0.1:{port or earlier}"
    for name, issuer in settings["issuers"].items():
        if not issuer["url"] or issuer["url"].startswith(old_base):
            issuer["url"] = f"http://{settings['http']['listen']}/issuers/{name}"


def free_ports(count: int) -> list[int]:
    """Ports below the ephemeral range, where no outgoing connection can take one before we listen."""
    ports: set[int] = set()
    while len(ports) < count:
        port = 10000 + secrets.randbelow(22000)
        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
        else:
            ports.add(port)
    return list(ports)


def _write_certificates(directory: Path) -> None:
    if not (directory / "client.pem").exists():
        directory.mkdir(exist_ok=True)
        ca = pki.new_ca(f"aacp-signer development CA {secrets.token_hex(4)}")
        ca.save(directory, "ca")
        pki.new_server(ca).save(directory, "server")
        pki.new_client(ca, IDENTITY).save(directory, "client")


def make_keys(path: Path) -> None:
    """Create the token, the store and the keys. It loads PKCS#11, so it runs in a process of its own."""
    from aacp_signer.offline import initialize

    config = load_config(path)
    config.state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    # The child of a `dev` that was killed may still be at it.
    with file_lock(config.state_dir / "setup.lock"):
        _make_token(config.token, path.parent / "tokens")
        write_durably(path.parent / "trust-key.jwk", encode_sorted(initialize(config).trust_key.jwk) + b"\n")


def _make_token(config: TokenConfig, tokens: Path) -> None:
    from aacp_signer.hsm.module import create_soft_token
    from aacp_signer.hsm.pin import read_pin

    unfinished = tokens.with_suffix(".unfinished")
    if unfinished.exists() or not tokens.exists():
        write_durably(unfinished, b"")
        shutil.rmtree(tokens, ignore_errors=True)
        tokens.mkdir()
        create_soft_token(config, read_pin(config), secrets.token_hex(12))
        unfinished.unlink()


def write_profile(directory: Path, config: Config) -> Path:
    profile = {
        "dev": True,
        "addresses": [str(config.grpc.listen)],
        "issuer": config.default,
        "ca": "tls/ca.pem",
        "certificate": "tls/client.pem",
        "key": "tls/client-key.pem",
        "trust": [{"issuer_url": issuer.url, "key": "trust-key.jwk"} for issuer in config.issuers.values()],
    }
    write_durably(directory / "profile.toml", tomli_w.dumps(profile).encode())
    return directory / "profile.toml"
