"""The service's one TOML file. Unknown keys are refused by name, and paths are relative to the file."""

import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, field

from aacp_protocol.keys import Algorithm
from aacp_signer.audit.config import AuditConfig
from aacp_signer.errors import SetupError
from aacp_signer.settings import DAY, HOUR, MINUTE, Address, Seconds, Section

T = TypeVar("T")

ANY = "*"
Role = Literal["front-end", "operator", "auditor"]
Loa = Annotated[int, Meta(ge=0, le=5)]
Count = Annotated[int, Meta(ge=1)]
Text = Annotated[str, Meta(min_length=1)]
# An attribute's PKCS#11 name without "CKA_", and its value. "omit" leaves it to the token.
Template = dict[str, bool | Literal["omit"]]


class Rotation(Section, frozen=True):
    policy: Literal["scheduled", "manual"] = "scheduled"
    period: Seconds = Seconds(30 * DAY)
    lead_time: Seconds = Seconds(HOUR)
    cache_time: Seconds = Seconds(5 * MINUTE)
    overlap: Seconds = Seconds(DAY)
    destroy_after: Seconds = Seconds(HOUR)

    def __post_init__(self) -> None:
        if self.lead_time <= self.cache_time:
            raise ValueError(
                f"lead_time ({self.lead_time}) must be longer than cache_time ({self.cache_time}), "
                "or a key could sign while verifiers still cache a key set without it"
            )
        if self.period < self.lead_time:
            raise ValueError(
                f"period ({self.period}) must be at least lead_time ({self.lead_time}), "
                "because a successor is published for that long before it signs"
            )


class Issuer(Section, frozen=True):
    url: Annotated[str, Meta(pattern=r"\Ahttps?://[!-~]+\Z")]
    algorithm: Algorithm = "ES256"
    max_lifetime: Seconds = Seconds(HOUR)
    max_decision_age: Seconds = Seconds(2 * MINUTE)
    min_loa: Loa = 0
    required_parameters: dict[str, list[str]] = field(default_factory=dict)
    rotation: Rotation = field(default_factory=Rotation)

    def __post_init__(self) -> None:
        if self.max_lifetime < 1:
            raise ValueError("max_lifetime must be at least a second")
        if self.rotation.overlap < self.max_lifetime:
            raise ValueError(
                f"rotation.overlap ({self.rotation.overlap}) is shorter than max_lifetime "
                f"({self.max_lifetime}): old and new keys must overlap for the longest evidence lifetime"
            )


class Grant(Section, frozen=True):
    """One role of one caller."""

    identity: Text
    role: Role
    issuers: Annotated[frozenset[str], Meta(min_length=1)]
    audiences: frozenset[str] = frozenset()
    methods: frozenset[str] = frozenset()
    max_loa: Loa | None = None
    rate: Annotated[float, Meta(gt=0, le=1e9)] | None = None

    def __post_init__(self) -> None:
        if self.role == "front-end":
            if not (self.audiences and self.methods) or self.max_loa is None:
                raise ValueError('a front-end needs audiences, methods and max_loa; ["*"] allows any')
        elif self.audiences or self.methods or self.max_loa is not None or self.rate:
            raise ValueError("audiences, methods, max_loa and rate apply to a front-end only")

    def covers(self, issuer: str) -> bool:
        return issuer in self.issuers or ANY in self.issuers


class TokenConfig(Section, frozen=True):
    module: Path
    label: Text | None = None
    serial: Text | None = None
    pin_file: Path | None = None
    pin_env: Text | None = None
    sessions: Count = 8
    call_timeout: Seconds = Seconds(5)
    init_string: str | None = None
    env: dict[str, str] = field(default_factory=dict)
    private_template: Template = field(default_factory=dict)
    public_template: Template = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.label is None and self.serial is None:
            raise ValueError("choose the token by label or serial")
        if (self.pin_file is None) == (self.pin_env is None):
            raise ValueError("give either pin_file or pin_env")
        if self.call_timeout < 1:
            raise ValueError("call_timeout must be at least a second")


class TrustConfig(Section, frozen=True):
    algorithm: Algorithm = "ES256"
    history_lifetime: Seconds = Seconds(DAY)
    token: TokenConfig | None = None


class StoreConfig(Section, frozen=True):
    """SQLite at `path`, or PostgreSQL at `url`. The default is SQLite in the state directory."""

    path: Path | None = None
    url: Annotated[str, Meta(pattern=r"\Apostgres(ql)?://")] | None = None
    clock_tolerance: Seconds = Seconds(5)

    def __post_init__(self) -> None:
        if self.path and self.url:
            raise ValueError("give path (SQLite) or url (PostgreSQL), not both")


class GrpcConfig(Section, frozen=True):
    certificate: Path
    key: Path
    client_ca: Path
    crl: Path | None = None
    listen: Address = Address("0.0.0.0:7443")


class HttpConfig(Section, frozen=True):
    listen: Address = Address("0.0.0.0:7480")
    certificate: Path | None = None
    key: Path | None = None

    def __post_init__(self) -> None:
        if (self.certificate is None) != (self.key is None):
            raise ValueError("TLS needs both certificate and key")


class OpsConfig(Section, frozen=True):
    listen: Address = Address("127.0.0.1:7490")


class ServiceConfig(Section, frozen=True):
    workers: Count = 2
    queue: Count = 8192
    skew: Seconds = Seconds(30)
    tick: Seconds = Seconds(1)
    drain_time: Seconds = Seconds(10)

    def __post_init__(self) -> None:
        if not 0.01 <= self.tick <= MINUTE:
            raise ValueError("tick must be between 10ms and 1m")


class Config(Section, frozen=True):
    state_dir: Path
    grpc: GrpcConfig
    token: TokenConfig
    issuers: Annotated[dict[str, Issuer], Meta(min_length=1)]
    callers: tuple[Grant, ...] = ()
    default_issuer: str | None = None
    anchor_dir: Path | None = None
    dev: bool = False
    http: HttpConfig = field(default_factory=HttpConfig)
    ops: OpsConfig = field(default_factory=OpsConfig)
    store: StoreConfig = field(default_factory=StoreConfig)
    trust: TrustConfig = field(default_factory=TrustConfig)
    audit: AuditConfig = field(default_factory=AuditConfig)
    service: ServiceConfig = field(default_factory=ServiceConfig)

    def __post_init__(self) -> None:
        self._check_issuers()
        self._check_callers()
        if self.token.sessions < self.service.workers:
            raise ValueError("token.sessions must be at least service.workers")

    def _check_issuers(self) -> None:
        for name, issuer in self.issuers.items():
            if not re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,62}", name):
                raise ValueError(f"issuer name {name!r} must be up to 63 of a-z, 0-9, '-' and '_'")
            if self.trust.history_lifetime < 2 * issuer.rotation.cache_time:
                raise ValueError(
                    f"trust.history_lifetime must be at least twice the cache_time of issuer {name}, "
                    "or caches could serve an expired history"
                )
        if len({issuer.url for issuer in self.issuers.values()}) < len(self.issuers):
            raise ValueError("two issuers have the same url, so verifiers could not tell them apart")
        if self.default_issuer is None and len(self.issuers) > 1:
            raise ValueError("with several issuers, name one as default_issuer")
        if self.default not in self.issuers:
            raise ValueError(f"default_issuer {self.default_issuer!r} is not among the issuers")

    def _check_callers(self) -> None:
        granted = set()
        for grant in self.callers:
            if unknown := grant.issuers - self.issuers.keys() - {ANY}:
                raise ValueError(f"caller {grant.identity!r} names the unknown issuer {min(unknown)!r}")
            for name in filter(grant.covers, self.issuers):
                if (grant.identity, grant.role, name) in granted:
                    raise ValueError(f"caller {grant.identity!r} is {grant.role} of issuer {name} twice")
                granted.add((grant.identity, grant.role, name))

    @property
    def default(self) -> str:
        """The issuer that an empty name stands for."""
        return self.default_issuer or next(iter(self.issuers))

    @property
    def anchor_path(self) -> Path:
        return self.anchor_dir or self.state_dir / "anchor"

    @property
    def sqlite_path(self) -> Path:
        return self.store.path or self.state_dir / "signer.db"


def load_config(path: Path) -> Config:
    try:
        document = tomllib.loads(path.read_bytes().decode("utf-8-sig"))
        _refuse_nul(document)
        _name_faulty_issuer(document.get("issuers"))
        return convert(document, Config, base=path.absolute().parent)
    except OSError as error:
        raise SetupError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise SetupError(f"{path} is not UTF-8 (byte {error.start}); save it as UTF-8") from error
    except (tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
        raise SetupError(f"{path}: {str(error).replace('`$.', '`')}") from error


def _refuse_nul(value: object, place: str = "$") -> None:
    """Paths, the environment, libpq and PKCS#11 would each cut the text short there, or fail obscurely."""
    if isinstance(value, str) and "\0" in value:
        raise msgspec.ValidationError(f"Text holds a NUL character - at `{place}`")
    if isinstance(value, list):
        for position, item in enumerate(value):
            _refuse_nul(item, f"{place}[{position}]")
    if isinstance(value, dict):
        for name, item in value.items():
            _refuse_nul(name, place)
            _refuse_nul(item, f"{place}.{name}")


def _name_faulty_issuer(issuers: object) -> None:
    """msgspec does not say which key of a table is at fault, so try the issuers one by one."""
    for name, issuer in issuers.items() if isinstance(issuers, dict) else ():
        try:
            convert(issuer, Issuer)
        except msgspec.ValidationError as error:
            cause, _, place = str(error).partition(" - at `$")
            raise msgspec.ValidationError(f"{cause} - at `issuers.{name}{place or '`'}") from None


def convert(document: Any, kind: type[T], *, base: Path = Path()) -> T:
    """Build a section from plain values."""

    def decode(wanted: type, value: Any) -> Any:
        if wanted is Path:
            if not isinstance(value, str) or not value:
                raise ValueError("Expected a path")
            try:
                return base / Path(value).expanduser()
            except RuntimeError:
                raise ValueError("The path starts with ~, but that home directory is unknown") from None
        return wanted(value)

    return msgspec.convert(document, kind, dec_hook=decode)


def plain(section: Any) -> Any:
    """The inverse of `convert`, with sets sorted so that equal sections give equal values."""
    return msgspec.to_builtins(section, enc_hook=str, order="sorted")
