"""What the store holds about keys and callers, as plain values."""

from collections import defaultdict
from functools import cached_property, lru_cache
from typing import Literal

import msgspec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.hmac import HMAC

from aacp_protocol.encoding import b64url
from aacp_protocol.keys import Jwk
from aacp_protocol.reasons import Reason, RefusalError
from aacp_signer.config import Issuer

KeyState = Literal["prepared", "active", "retired", "destroyed"]


class Head(msgspec.Struct):
    size: int
    version: int
    epoch: int
    halted: bool


class Deployment(msgspec.Struct, frozen=True):
    id: str
    origin: str
    subject_key: bytes
    policy_digest: str

    def subject_hash(self, subject: str) -> str:
        """Keyed, because subjects are easy to guess and the log is handed to auditors."""
        mac = _keyed(self.subject_key).copy()
        mac.update(subject.encode())
        return b64url(mac.finalize())


@lru_cache(1)
def _keyed(key: bytes) -> HMAC:
    """Copying it takes a third of the time that keying a new one does."""
    return HMAC(key, SHA256())


class IssuerRecord(msgspec.Struct, frozen=True):
    """The store's copy of the policy drives key changes, so replicas agree during a rolling change."""

    name: str
    policy: Issuer
    in_use: bool
    longest_lifetime: int
    # The log index of the last entry that changed what its key history says.
    position: int


class History(msgspec.Struct, frozen=True):
    issuer: str
    position: int
    signed_at: float
    expires_at: float
    token: str


class KeyRecord(msgspec.Struct, frozen=True):
    kid: str
    # The log index of its first entry.
    position: int
    issuer: str
    label: str
    serial: str
    jwk: Jwk
    state: KeyState
    adopted: bool = False
    booked_by: str | None = None
    # When a signed history first listed it. Its lead time runs from then.
    published_at: float | None = None
    activated_at: float | None = None
    retired_at: float | None = None
    destroyed_at: float | None = None

    @property
    def live(self) -> bool:
        return self.state in ("prepared", "active")


class TrustKeyRecord(msgspec.Struct, frozen=True):
    kid: str
    position: int
    label: str
    serial: str
    jwk: Jwk
    endorsement: str | None
    created_at: float
    destroyed_at: float | None = None


class KeyIntent(msgspec.Struct, frozen=True):
    label: str
    # None for a trust key.
    issuer: str | None
    created_at: float
    abandoned: bool = False


class Suspension(msgspec.Struct, frozen=True):
    caller: str
    actor: str
    suspended_at: float


class State(msgspec.Struct, frozen=True, dict=True):
    """Everything but the log and the outcomes, as of one version. Keys are listed oldest first."""

    version: int
    epoch: int
    deployment: Deployment
    issuers: dict[str, IssuerRecord]
    histories: dict[str, History]
    keys: dict[str, KeyRecord]
    trust_keys: list[TrustKeyRecord]
    intents: list[KeyIntent]
    suspensions: dict[str, Suspension]

    @cached_property
    def active(self) -> dict[str, KeyRecord]:
        """The signing key of each issuer that has one."""
        return {key.issuer: key for key in self.keys.values() if key.state == "active"}

    @property
    def trust_key(self) -> TrustKeyRecord:
        if not self.trust_keys:
            raise RefusalError(Reason.KEY_UNAVAILABLE, "There is no trust key yet; run `aacp-signer init`.")
        return self.trust_keys[-1]

    @property
    def endorsements(self) -> list[str]:
        """The unbroken chain of roll-overs that ends in today's trust key."""
        chain: list[str] = []
        for key in self.trust_keys:
            chain = [*chain, key.endorsement] if key.endorsement else []
        return chain

    def issuer(self, name: str) -> IssuerRecord:
        if name not in self.issuers:
            raise RefusalError(Reason.UNKNOWN_ISSUER, field="issuer")
        return self.issuers[name]

    def keys_of(self, issuer: str, state: KeyState | None = None) -> list[KeyRecord]:
        return list(self._key_lists.get((issuer, state), ()))

    @cached_property
    def _key_lists(self) -> dict[tuple[str, KeyState | None], list[KeyRecord]]:
        lists: dict[tuple[str, KeyState | None], list[KeyRecord]] = defaultdict(list)
        for key in self.keys.values():
            lists[key.issuer, None].append(key)
            lists[key.issuer, key.state].append(key)
        return lists

    def history_lags(self, issuer: str) -> bool:
        history = self.histories.get(issuer)
        return history is None or history.position != self.issuers[issuer].position

    def suspends(self, identity: str, fingerprint: str) -> bool:
        suspended = self.suspensions
        return bool(suspended) and (identity in suspended or f"sha256:{fingerprint}" in suspended)
