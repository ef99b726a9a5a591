"""Evidence tokens in either format, as they arrive in files, headers and JSON."""

from codecs import BOM_UTF8

from aacp_protocol import jws
from aacp_protocol.encoding import b64url, unb64url
from aacp_protocol.errors import InputError, require_size
from aacp_protocol.evidence import Token
from aacp_protocol.limits import MAX_TOKEN_BYTES

__all__ = ["Token", "open_token", "token_bytes", "token_text", "trimmed"]

# CBOR tag 18. The text forms are ASCII, so none begins with this byte.
_COSE_TAG = b"\xd2"


def open_token(token: str | bytes) -> Token:
    """Take apart JWS text, COSE bytes or the base64url of COSE. The signature is not checked."""
    data = token_bytes(token)
    if not data.startswith(_COSE_TAG):
        return jws.open_evidence(data)
    from aacp_protocol import cose

    return cose.open_evidence(data)


def token_text(token: bytes) -> str:
    """The form for headers, JSON and terminals: a JWS as it is, COSE as base64url."""
    return b64url(token) if token.startswith(_COSE_TAG) else token.decode("ascii")


def token_bytes(token: str | bytes) -> bytes:
    """The token as it was assembled, from any form that `open_token` takes."""
    require_size(len(token), MAX_TOKEN_BYTES)
    if isinstance(token, bytes) and token.startswith(_COSE_TAG):
        # Never trimmed: a signature can end in a byte that looks like white space.
        return token
    text = trimmed(token)
    if b"." in text:
        return text
    try:
        if (data := unb64url(text)).startswith(_COSE_TAG):
            return data
    except InputError:
        pass
    raise InputError("not evidence: expected a compact JWS, or a tagged COSE_Sign1 as bytes or base64url")


def trimmed(text: str | bytes) -> bytes:
    """A token's text without the BOM and white space that editors and shells put around it."""
    data = text.encode(errors="replace") if isinstance(text, str) else text
    return data.removeprefix(BOM_UTF8).strip()
