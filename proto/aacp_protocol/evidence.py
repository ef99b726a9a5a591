"""Confirmation evidence: the record of a decision, before a codec turns it into a token."""

from collections.abc import Callable
from functools import lru_cache
from typing import Literal, Self

import msgspec

from aacp_protocol import ijson
from aacp_protocol.encoding import digest, parse_time
from aacp_protocol.errors import InputError
from aacp_protocol.limits import MAX_STRING_BYTES
from aacp_protocol.request import ConfirmationRequest
from aacp_protocol.schema import (
    Challenge,
    Digest,
    Digests,
    Loa,
    Message,
    RequestId,
    Text,
    Word,
    convert,
    refusal,
    require_short_strings,
)

Decision = Literal["confirmed", "denied"]
Format = Literal["jws", "cose"]


class AuthContext(Message, frozen=True):
    """How the user authenticated when deciding."""

    method: Word
    loa: Loa


def auth_context(method: str, loa: int) -> AuthContext:
    try:
        return convert({"method": method, "loa": loa}, AuthContext)
    except InputError as error:
        raise InputError(error.message, f"auth-context.{error.field}") from None


class Evidence(Message, frozen=True):
    version: Literal["1"]
    request_id: RequestId
    action_digest: Digest
    challenge: Challenge
    audience: Text
    subject: Text
    decision: Decision
    confirmed_at: str
    auth_context: AuthContext
    rendering_digest: Digest | None = None
    handoff_digests: Digests | None = None

    @classmethod
    def for_request(
        cls,
        request: ConfirmationRequest,
        *,
        decision: Decision,
        confirmed_at: str,
        auth_context: AuthContext,
        rendering_digest: str | None,
    ) -> Self:
        return cls(
            request.version,
            request.request_id,
            request.action_digest,
            request.challenge,
            request.audience,
            request.subject,
            decision,
            confirmed_at,
            auth_context,
            rendering_digest,
            request.handoff_digests,
        )


_decode = msgspec.json.Decoder(Evidence).decode


def parse_evidence(payload: bytes) -> Evidence:
    """Read evidence that is in canonical JSON, which also rules out repeated members."""
    try:
        evidence = _decode(payload)
    except msgspec.ValidationError as error:
        raise refusal(error) from None
    except (ValueError, RecursionError):
        raise InputError("the payload is not JSON") from None
    if evidence.canonical() != payload or ijson.has_noncharacter(payload):
        raise InputError("the payload is not canonical I-JSON")
    if len(payload) > MAX_STRING_BYTES:
        require_short_strings(evidence, "challenge", "audience", "subject")
    confirmed_time(evidence.confirmed_at)
    return evidence


@lru_cache(1)  # A verifier asks right after `parse_evidence` has.
def confirmed_time(confirmed_at: str) -> float:
    time = parse_time(confirmed_at, "confirmed-at")
    if not confirmed_at.endswith("Z"):
        raise InputError("must be in UTC, ending in Z", "confirmed-at")
    return time


class Token(msgspec.Struct, frozen=True, gc=False):
    """Evidence in its envelope. The envelope is well formed; the signature has not been checked."""

    format: Format
    kid: str
    alg: str
    signing_input: bytes
    signature: bytes
    payload: bytes
    _read_payload: Callable[[bytes], Evidence]

    @property
    def digest(self) -> str:
        """The evidence digest. It leaves out the signature, because ECDSA signatures are malleable."""
        return digest(self.signing_input)

    def evidence(self) -> Evidence:
        """Parse the payload, which must be canonical."""
        return self._read_payload(self.payload)

    def __repr__(self) -> str:
        return f"<Token {self.format} {self.digest}>"
