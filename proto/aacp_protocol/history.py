"""An issuer's signed key history, and the endorsements by which one trust key hands over to the next."""

import math
from collections.abc import Sequence
from typing import Annotated

import msgspec

from aacp_protocol import jws
from aacp_protocol.canonical import encode_sorted
from aacp_protocol.errors import InputError, require_size
from aacp_protocol.keys import Jwk, require_consistent, verify_signature
from aacp_protocol.limits import MAX_HISTORY_BYTES, MAX_JWK_BYTES
from aacp_protocol.names import ENDORSEMENT_TYPE, HISTORY_TYPE
from aacp_protocol.schema import parse_as
from aacp_protocol.text import excerpt
from aacp_protocol.tokens import trimmed

_Count = Annotated[int, msgspec.Meta(ge=0)]
# Up to the end of the year 9999, so that any time in a history can be printed.
_Time = Annotated[int, msgspec.Meta(ge=0, le=253_402_300_799)]


class KeyHistory(msgspec.Struct, frozen=True):
    """A history whose signature holds. Whether it has expired or was rolled back is the caller's check."""

    issuer_url: str
    issued_at: float
    expires_at: float
    sequence: tuple[int, int]
    keys: list[Jwk]
    trust_key: Jwk
    endorsements: list[str]


class _Claims(msgspec.Struct, frozen=True):
    iss: str
    sub: str
    iat: _Time
    exp: _Time
    sequence: tuple[_Count, _Count]
    keys: list[Jwk]
    endorsements: list[str]


class _Endorsement(msgspec.Struct, frozen=True):
    iat: _Time
    successor: Jwk


def endorse(previous: Jwk, successor: Jwk, *, now: float, sign: jws.Sign) -> str:
    """The old trust key's statement that `successor` replaces it. `sign` uses the old key."""
    return jws.sign_typed(encode_sorted(_Endorsement(int(now), successor)), previous, ENDORSEMENT_TYPE, sign)


def follow_endorsements(pinned: Jwk, endorsements: Sequence[str]) -> list[Jwk]:
    """The trust keys from the pinned one to the newest. Endorsements come oldest first.

    Those made by keys older than the pinned one prove nothing to its holder, and are passed over.
    """
    chain = {pinned.kid: pinned}
    newest = pinned
    for endorsement in endorsements:
        header, signed, payload, signature = jws.open_typed(trimmed(endorsement), ENDORSEMENT_TYPE)
        if header.kid not in chain:
            continue
        if header.kid != newest.kid:
            raise InputError(f"trust key {header.kid} endorses two successors", "endorsements")
        _require_signed(newest, header, signed, signature, "an endorsement")
        newest = parse_as(payload, _Endorsement, MAX_JWK_BYTES).successor
        require_consistent(newest)
        if newest.kid in chain:
            raise InputError(f"the replaced trust key {newest.kid} is endorsed again", "endorsements")
        chain[newest.kid] = newest
    return list(chain.values())


def sign_history(
    *,
    issuer_url: str,
    keys: Sequence[Jwk],
    sequence: tuple[int, int],
    endorsements: Sequence[str],
    trust_key: Jwk,
    now: float,
    lifetime: float,
    sign: jws.Sign,
) -> str:
    expiry = math.ceil(now + lifetime)
    claims = _Claims(issuer_url, issuer_url, int(now), expiry, sequence, list(keys), list(endorsements))
    return jws.sign_typed(encode_sorted(claims), trust_key, HISTORY_TYPE, sign)


def verify_history(token: str | bytes, *, issuer_url: str | None, pinned: Jwk) -> KeyHistory:
    """Require the signature of the newest trust key that `pinned` leads to, and the issuer if given."""
    require_size(len(token), MAX_HISTORY_BYTES)
    header, signed, payload, signature = jws.open_typed(trimmed(token), HISTORY_TYPE)
    claims = parse_as(payload, _Claims, MAX_HISTORY_BYTES)
    trust_key = follow_endorsements(pinned, claims.endorsements)[-1]
    _require_signed(trust_key, header, signed, signature, "the key history")
    if claims.sub != claims.iss or issuer_url not in (None, claims.iss):
        found, expected = excerpt(claims.iss, 200), excerpt(issuer_url or claims.sub, 200)
        raise InputError(f"the key history is that of {found}, not of {expected}", "iss")
    for key in claims.keys:
        require_consistent(key)
    if len({key.kid for key in claims.keys}) != len(claims.keys):
        raise InputError("the key history lists a key twice", "keys")
    return KeyHistory(
        claims.iss, claims.iat, claims.exp, claims.sequence, claims.keys, trust_key, claims.endorsements
    )


def _require_signed(key: Jwk, header: jws.Header, signed: bytes, signature: bytes, what: str) -> None:
    if header.kid != key.kid:
        raise InputError(f"{what} is signed by {excerpt(header.kid)}, not by the trust key {key.kid}")
    if header.alg != key.alg or not verify_signature(key, signed, signature):
        raise InputError(f"the signature on {what} does not hold under the trust key {key.kid}")
