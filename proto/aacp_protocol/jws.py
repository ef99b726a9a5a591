"""JWS compact serialization (RFC 7515), for evidence and for the trust key's statements."""

from collections.abc import Callable
from functools import lru_cache

from aacp_protocol.encoding import b64url, unb64url
from aacp_protocol.errors import InputError, require_size
from aacp_protocol.evidence import Evidence, Token, parse_evidence
from aacp_protocol.keys import Algorithm, Jwk
from aacp_protocol.limits import MAX_HEADER_BYTES
from aacp_protocol.names import EVIDENCE_JWS_TYPE
from aacp_protocol.schema import Message, Word, parse_as

Sign = Callable[[bytes], bytes]

_CACHED_HEADERS = 256


class Header(Message, frozen=True):
    """Nothing else is allowed, so a token can bring neither a key nor an extension of its own."""

    alg: Algorithm
    kid: Word
    typ: str


def signing_input(evidence: Evidence, jwk: Jwk) -> bytes:
    return _signing_input(evidence.canonical(), jwk, EVIDENCE_JWS_TYPE)


def assemble(signing_input: bytes, signature: bytes) -> bytes:
    return b"%b.%b" % (signing_input, b64url(signature).encode())


def open_evidence(token: bytes) -> Token:
    header, signed, payload, signature = open_typed(token, EVIDENCE_JWS_TYPE)
    return Token("jws", header.kid, header.alg, signed, signature, payload, parse_evidence)


def sign_typed(payload: bytes, jwk: Jwk, typ: str, sign: Sign) -> str:
    signed = _signing_input(payload, jwk, typ)
    return assemble(signed, sign(signed)).decode()


def open_typed(token: bytes, typ: str) -> tuple[Header, bytes, bytes, bytes]:
    """The header, signing input, payload and signature of a JWS of one type. Nothing is verified."""
    encoded_header, signed, payload, signature = split(token)
    require_size(len(encoded_header), MAX_HEADER_BYTES, "header")
    header = _parse_header(encoded_header)
    if header.typ != typ:
        raise InputError(f"must be {typ}", "header.typ")
    return header, signed, payload, signature


def split(token: bytes) -> tuple[bytes, bytes, bytes, bytes]:
    """The header (still encoded), signing input, payload and signature of any compact JWS."""
    parts = token.split(b".", 3)
    if len(parts) != 3:
        raise InputError("not a compact JWS, which has three parts separated by dots")
    header, payload, signature = parts
    return header, token[: -len(signature) - 1], unb64url(payload), unb64url(signature)


def _signing_input(payload: bytes, jwk: Jwk, typ: str) -> bytes:
    return f"{_encode_header(jwk.alg, jwk.kid, typ)}.{b64url(payload)}".encode()


@lru_cache(_CACHED_HEADERS)
def _encode_header(alg: Algorithm, kid: str, typ: str) -> str:
    return b64url(Header(alg, kid, typ).canonical())


@lru_cache(_CACHED_HEADERS)
def _parse_header(encoded: bytes) -> Header:
    try:
        return parse_as(unb64url(encoded), Header, MAX_HEADER_BYTES)
    except InputError as error:
        raise InputError(error.message, f"header.{error.field}".removesuffix(".")) from None
