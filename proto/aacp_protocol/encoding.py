"""Base64url, digests and times, each with one spelling."""

import re
from binascii import a2b_base64, b2a_base64
from datetime import UTC, datetime
from hashlib import sha256

from aacp_protocol.errors import InputError

_TO_URL = bytes.maketrans(b"+/", b"-_")
# The standard alphabet's own characters become one that the decoder refuses.
_FROM_URL = bytes.maketrans(b"-_+/=", b"+/!!!")
# By length modulo 4: the padding, and the last characters whose unused bits are zero.
_PADDING = (b"", b"", b"==", b"=")
_LAST_CHARACTERS = (b"", b"", b"AQgw", b"AEIMQUYcgkosw048")

_RFC_3339 = re.compile(
    r"\d{4}-\d\d-\d\d[Tt](?:[01]\d|2[0-3]):\d\d:\d\d(?:\.\d+)?(?:[Zz]|[+-]\d\d:[0-5]\d)", re.ASCII
)


def b64url(data: bytes) -> str:
    return b2a_base64(data).translate(_TO_URL, b"=\n").decode()


def unb64url(text: str | bytes) -> bytes:
    """Decode exactly what `b64url` writes: no padding, no white space, no stray bits."""
    try:
        data = text.encode("ascii") if isinstance(text, str) else text
        rest = len(data) % 4
        if not rest or data[-1] in _LAST_CHARACTERS[rest]:
            return a2b_base64(data.translate(_FROM_URL) + _PADDING[rest], strict_mode=True)
    except ValueError:
        pass
    raise InputError("not base64url without padding")


def digest(data: bytes) -> str:
    """SHA-256, as base64url."""
    return b64url(sha256(data).digest())


def format_time(time: float) -> str:
    """RFC 3339 in UTC, cut to milliseconds."""
    return datetime.fromtimestamp(time, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"


def parse_time(text: str, field: str = "") -> float:
    """Read an RFC 3339 time. `fromisoformat` alone would also take dates and local times."""
    if _RFC_3339.fullmatch(text):
        try:
            return datetime.fromisoformat(text.upper()).timestamp()
        except ValueError:
            pass
    raise InputError("must be an RFC 3339 time with a zone, such as 2030-01-01T00:00:00Z", field)
