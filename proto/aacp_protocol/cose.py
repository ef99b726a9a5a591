"""COSE_Sign1 (RFC 9052) over the same evidence, with digests and the challenge as bytes.

Every CBOR item must be in deterministic encoding, so each piece of evidence has one signing input.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NoReturn

import cbor2
import msgspec

from aacp_protocol.canonical import encode_sorted
from aacp_protocol.encoding import b64url, unb64url
from aacp_protocol.errors import InputError, require_size
from aacp_protocol.evidence import Evidence, Token, parse_evidence
from aacp_protocol.keys import Algorithm, Jwk
from aacp_protocol.limits import MAX_HEADER_BYTES
from aacp_protocol.names import EVIDENCE_COSE_TYPE, MEMBERS
from aacp_protocol.schema import Word, convert

_SIGN1_TAG = b"\xd2"
_ALG, _CONTENT_TYPE, _KID = 1, 3, 4
_ALGORITHMS: dict[Algorithm, int] = {"ES256": -7, "EdDSA": -8}
_BINARY_MEMBERS = ("challenge", MEMBERS["action_digest"], MEMBERS["rendering_digest"])
_HANDOFF_DIGESTS = MEMBERS["handoff_digests"]
_CACHED_HEADERS = 256
_MAX_DEPTH = 3


def signing_input(evidence: Evidence, jwk: Jwk) -> bytes:
    return sig_structure(_encode_header(jwk.alg, jwk.kid), _encode_payload(evidence))


def assemble(signing_input: bytes, signature: bytes) -> bytes:
    _, protected, _, payload = cbor2.loads(signing_input)
    return _SIGN1_TAG + cbor2.dumps([protected, {}, payload, signature])


def open_evidence(token: bytes) -> Token:
    protected, unprotected, payload, signature = split(token)
    if unprotected:
        raise InputError("the unprotected header must be empty", "header")
    require_size(len(protected), MAX_HEADER_BYTES, "header")
    alg, kid = _parse_header(protected)
    return Token("cose", kid, alg, sig_structure(protected, payload), signature, payload, _parse_payload)


def sig_structure(protected: bytes, payload: bytes) -> bytes:
    """What is signed (RFC 9052, section 4.4), with no external data."""
    return cbor2.dumps(["Signature1", protected, b"", payload])


def split(token: bytes) -> tuple[bytes, dict[Any, Any], bytes, bytes]:
    """The protected header, unprotected header, payload and signature of any tagged COSE_Sign1."""
    if token.startswith(_SIGN1_TAG):
        match parts := _load(token[1:]):
            case [bytes(protected), dict(unprotected), bytes(payload), bytes(signature)]:
                if cbor2.dumps(parts) != token[1:]:
                    raise InputError("the COSE_Sign1 has trailing bytes or is not in deterministic encoding")
                return protected, unprotected, payload, signature
    raise InputError("not a tagged COSE_Sign1 with its payload attached")


def _refuse_tag(*_: Any) -> NoReturn:
    raise InputError("CBOR tags are not allowed")


def _load(data: bytes) -> Any:
    try:
        return cbor2.loads(
            data,
            # cbor2 would otherwise compile patterns, parse mail and build huge numbers for a stranger.
            semantic_decoders=defaultdict(lambda: _refuse_tag),
            max_depth=_MAX_DEPTH,
            allow_indefinite=False,
            allow_duplicate_keys=False,
        )
    except cbor2.CBORDecodeError:
        raise InputError("not CBOR with definite lengths, distinct keys and no inner tags") from None


@lru_cache(_CACHED_HEADERS)
def _encode_header(alg: Algorithm, kid: str) -> bytes:
    return cbor2.dumps({_ALG: _ALGORITHMS[alg], _CONTENT_TYPE: EVIDENCE_COSE_TYPE, _KID: kid.encode()})


@lru_cache(_CACHED_HEADERS)
def _parse_header(protected: bytes) -> tuple[Algorithm, str]:
    header = _load(protected)
    if isinstance(header, dict) and isinstance(header.get(_KID), bytes):
        kid = header[_KID].decode("latin-1")
        for alg in _ALGORITHMS:
            if protected == _encode_header(alg, kid):
                return alg, convert(kid, Word)
    raise InputError(
        f"must hold exactly an algorithm (-7 or -8), the content type {EVIDENCE_COSE_TYPE} and a kid",
        "header",
    )


def _encode_payload(evidence: Evidence) -> bytes:
    members = msgspec.to_builtins(evidence)
    return cbor2.dumps(_recode_binary(members, unb64url), canonical=True)


def _parse_payload(payload: bytes) -> Evidence:
    """Judge the members as JSON, so that both formats accept the same evidence."""
    try:
        as_json = encode_sorted(_recode_binary(_load(payload), b64url))
    except (TypeError, AttributeError):
        raise InputError("the payload is not a map of evidence with its digests as bytes") from None
    evidence = parse_evidence(as_json)
    if _encode_payload(evidence) != payload:
        raise InputError("the payload is not evidence in deterministic CBOR")
    return evidence


def _recode_binary(members: dict[str, Any], recode: Callable[[Any], Any]) -> dict[str, Any]:
    for name in members.keys() & _BINARY_MEMBERS:
        members[name] = recode(members[name])
    if _HANDOFF_DIGESTS in members:
        members[_HANDOFF_DIGESTS] = [recode(item) for item in members[_HANDOFF_DIGESTS]]
    return members
