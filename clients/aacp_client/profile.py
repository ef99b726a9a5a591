"""The client profile: where the service is, who we are to it, and which issuers we trust."""

import os
import re
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec

from aacp_protocol.errors import InputError

_MAX_FILE_BYTES = 1 << 20
_ADDRESS = re.compile(r"(?:\[(?P<ipv6>[0-9A-Fa-f:.]+)\]|(?P<host>[A-Za-z0-9_.-]+)):(?P<port>[0-9]{1,5})")

_T = TypeVar("_T")
_Text = Annotated[str, msgspec.Meta(min_length=1)]


class TrustedIssuer(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """An issuer whose evidence we accept, and the trust key pinned for it."""

    issuer_url: _Text
    key: Path
    history: _Text | None = None
    ca: Path | None = None


class Profile(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A verifier needs only `trust`. A caller of the service needs the addresses and the three TLS files."""

    addresses: list[str] = []
    server_name: _Text | None = None
    ca: Path | None = None
    certificate: Path | None = None
    key: Path | None = None
    issuer: str | None = None
    dev: bool = False
    trust: list[TrustedIssuer] = []

    def __post_init__(self) -> None:
        for address in self.addresses:
            split_address(address)


def split_address(address: str) -> tuple[str, int]:
    """Return the host and port of "HOST:PORT" or "[IPV6]:PORT"."""
    match = _ADDRESS.fullmatch(address)
    if not match or not 0 < int(match["port"]) < 65536:
        raise ValueError(f"the address {address!r} is not HOST:PORT")
    return match["ipv6"] or match["host"], int(match["port"])


def load_profile(path: str | os.PathLike[str]) -> Profile:
    """Read a profile. The paths in it are relative to the file."""
    profile, directory = read_toml(path, Profile), Path(path).absolute().parent
    return msgspec.structs.replace(profile, trust=[_locate_history(t, directory) for t in profile.trust])


def read_toml(path: str | os.PathLike[str], struct: type[_T]) -> _T:
    """Read a TOML file into a Struct, whose `Path` members are taken as relative to the file."""
    directory = Path(path).absolute().parent

    def to_path(_: type, value: object) -> Path:
        if not isinstance(value, str) or not value or "\0" in value:
            raise TypeError("Expected a file name")
        return directory / os.path.expanduser(value)

    with open(path, "rb") as file:
        data = file.read(_MAX_FILE_BYTES + 1)
    try:
        if len(data) > _MAX_FILE_BYTES:
            raise ValueError("it is larger than 1 MiB")
        return msgspec.toml.decode(data.decode("utf-8-sig"), type=struct, dec_hook=to_path)
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise InputError(f"{path} is not valid: {error}") from None


def _locate_history(trusted: TrustedIssuer, directory: Path) -> TrustedIssuer:
    if trusted.history is None or "://" in trusted.history:
        return trusted
    return msgspec.structs.replace(trusted, history=str(directory / os.path.expanduser(trusted.history)))
