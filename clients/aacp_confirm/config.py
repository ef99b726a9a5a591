"""The front-end's one configuration file. Durations are in seconds unless their name says otherwise."""

import ipaddress
from functools import cached_property
from pathlib import Path
from typing import Annotated

import httpx
import msgspec

from aacp_client.profile import read_toml
from aacp_protocol.errors import InputError
from aacp_protocol.schema import Loa

Seconds = Annotated[float, msgspec.Meta(gt=0, le=30 * 86_400)]
Count = Annotated[int, msgspec.Meta(ge=1, le=1_000_000)]


class _Table(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class Listen(_Table, frozen=True):
    host: str = "127.0.0.1"
    port: Annotated[int, msgspec.Meta(ge=1, le=65_535)] = 7470
    certificate: Path | None = None
    key: Path | None = None
    insecure_plain_http: bool = False

    def __post_init__(self) -> None:
        if (self.certificate is None) != (self.key is None):
            raise ValueError("give both `certificate` and `key`, or neither")
        if not (self.certificate or self.insecure_plain_http or _is_loopback(self.host)):
            raise ValueError(
                "listening beyond loopback needs `certificate` and `key`, "
                "or `insecure_plain_http = true` behind a proxy that ends TLS"
            )


class Channel(_Table, frozen=True):
    url: str
    secret_file: Path
    ca: Path | None = None

    def __post_init__(self) -> None:
        secure_url(self.url, "`url`")


class Assurance(_Table, frozen=True):
    synced: Loa = 2
    # Without attestation, any software can claim to be bound to a device. The claim earns nothing by default.
    device_bound: Loa = 2

    def of(self, *, synced: bool) -> int:
        return self.synced if synced else self.device_bound


class Limits(_Table, frozen=True):
    per_agent_per_minute: Count = 600
    per_user_per_minute: Count = 10


class Config(_Table, frozen=True, kw_only=True, dict=True):
    public_url: str
    profile: Path
    database: Path
    name: Annotated[str, msgspec.Meta(min_length=1, max_length=64)] = "Confirmations"
    dialog_time: Seconds = 300
    session_time: Seconds = 3600
    retention_days: Annotated[float, msgspec.Meta(ge=1)] | None = None
    listen: Listen = msgspec.field(default_factory=Listen)
    assurance: Assurance = Assurance()
    limits: Limits = Limits()
    channels: dict[str, Channel] = {}

    def __post_init__(self) -> None:
        url = secure_url(self.public_url, "`public_url`")
        if url.raw_path != b"/" or url.fragment or url.userinfo:
            raise ValueError("`public_url` must be an origin alone, such as https://confirm.example.com")
        if _ip_address(url.host):
            raise ValueError("`public_url` must use a host name, such as localhost: passkeys need one")

    @cached_property
    def origin(self) -> str:
        """`public_url` as a browser spells it."""
        url = httpx.URL(self.public_url.lower())
        return f"{url.scheme}://{url.netloc.decode()}"

    @cached_property
    def rp_id(self) -> str:
        return httpx.URL(self.public_url).raw_host.decode()

    @property
    def https(self) -> bool:
        return self.origin.startswith("https:")

    def dialog_url(self, link: str) -> str:
        return f"{self.origin}/confirm/{link}"

    def enrolment_url(self, token: str) -> str:
        return f"{self.origin}/enrol/{token}"


def load_config(path: Path) -> Config:
    return read_toml(path, Config)


def secure_url(text: str, name: str) -> httpx.URL:
    try:
        url = httpx.URL(text)
    except httpx.InvalidURL:
        url = httpx.URL()
    if not url.host or not (url.scheme == "https" or (url.scheme == "http" and _is_loopback(url.host))):
        raise InputError(f"{name} must be an https URL, or an http URL on localhost")
    return url


def _ip_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _is_loopback(host: str) -> bool:
    address = _ip_address(host)
    return address.is_loopback if address else host == "localhost"
