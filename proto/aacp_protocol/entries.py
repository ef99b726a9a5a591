"""Audit log entries. An entry is its canonical JSON, and those bytes never change.

Entries hold digests and identifiers, never a descriptor value or a subject. `time` is RFC 3339 by the
writer's clock, so it need not rise with the index. `actor` is a caller's identity, `schedule` for the
service's own timer, or `command:USER@HOST` for a command that was run against the store.
"""

from typing import Any, Literal

import msgspec

from aacp_protocol.keys import Jwk

VERSION = 1


class _Entry(msgspec.Struct, kw_only=True, rename="kebab", tag_field="type", gc=False):
    version: int = VERSION
    time: str


class SignatureEntry(_Entry, kw_only=True, tag="signature"):
    """Evidence was signed. `time` is its `confirmed-at`."""

    issuer: str
    request_id: str
    action_digest: str
    audience: str
    subject_hash: str
    caller: str
    certificate: str
    evidence_digest: str
    kid: str
    format: Literal["jws", "cose"]
    decision: Literal["confirmed", "denied"]
    lifetime: int
    method: str
    loa: int


class UnobtainableEntry(_Entry, kw_only=True, tag="unobtainable"):
    """A request-id was closed without a decision."""

    issuer: str
    request_id: str
    action_digest: str
    audience: str
    subject_hash: str
    caller: str
    certificate: str
    reason: str


KeyEvent = Literal[
    "prepared",  # Made in the token and published.
    "adopted",  # Found in the token and published.
    "booked",  # An operator asked that this successor take over once its lead time has passed.
    "activated",
    "retired",
    "revoked",
    "destroyed",
    "redated",  # The clock went back past the key's dates, and its window now starts earlier.
    "restored",  # Taken from the anchor into a restored store that had lost it or its latest state.
]


class KeyEntry(_Entry, kw_only=True, tag="key"):
    """A step in an evidence key's life. `key` is the JWK, with its window, after the step."""

    issuer: str
    event: KeyEvent
    key: Jwk
    longest_lifetime: int
    actor: str


class TrustKeyEntry(_Entry, kw_only=True, tag="trust-key"):
    """A trust key took over, or an old one was destroyed. Only a roll-over has an endorsement."""

    event: Literal["activated", "destroyed"]
    key: Jwk
    endorsement: str | None
    actor: str


class CallerEntry(_Entry, kw_only=True, tag="caller"):
    """`caller` is an identity, or `sha256:` and a certificate's fingerprint."""

    event: Literal["suspended", "resumed"]
    caller: str
    actor: str


class PolicyEntry(_Entry, kw_only=True, tag="policy"):
    """A replica took up issuers, callers, client CAs or CRLs that differ from the last ones logged."""

    policy: dict[str, Any]
    actor: str


class RefusalEntry(_Entry, kw_only=True, tag="refusal"):
    """How often a caller was refused for one reason since the replica last wrote such an entry."""

    caller: str
    certificate: str
    reason: str
    count: int


class HeartbeatEntry(_Entry, kw_only=True, tag="heartbeat"):
    """Gives the checkpoint that covers it a time."""

    replica: str


class PurgeEntry(_Entry, kw_only=True, tag="purge"):
    """Stored evidence at indexes below `before_index` was removed. Its entries stay."""

    before_index: int
    actor: str


class RecoveryEntry(_Entry, kw_only=True, tag="recovery"):
    """A restored store went on under a new origin. The old log had reached `anchored_size` or more."""

    previous_origin: str
    origin: str
    anchored_size: int
    actor: str


Entry = (
    SignatureEntry
    | UnobtainableEntry
    | KeyEntry
    | TrustKeyEntry
    | CallerEntry
    | PolicyEntry
    | RefusalEntry
    | HeartbeatEntry
    | PurgeEntry
    | RecoveryEntry
)

_encoder = msgspec.json.Encoder(order="sorted")
_decoder: msgspec.json.Decoder[Entry] = msgspec.json.Decoder(Entry)


def encode_entry(entry: Entry) -> bytes:
    """Entries have ASCII member names and no floats, so sorted encoding is their JCS form."""
    return _encoder.encode(entry)


def decode_entry(body: bytes) -> Entry:
    """Raises `msgspec.DecodeError` for anything but an entry of a version that we know."""
    entry = _decoder.decode(body)
    if entry.version != VERSION:
        raise msgspec.ValidationError(f"entry version {entry.version} needs a newer aacp-signer")
    return entry
