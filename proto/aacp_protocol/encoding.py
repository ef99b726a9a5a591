"""Base64url, digests and times, each with one spelling."""

import re
from datetime import UTC, datetime
from hashlib import sha256

from pybase64 import b64decode, b64encode_as_string

from aacp_protocol.errors import InputError

_RFC_3339 = re.compile(
    r"\d{4}-\d\d-\d\d[Tt](?:[01]\d|2[0-3]):\d\d:\d\d(?:\.\d+)?(?:[Zz]|[+-]\d\d:[0-5]\d)", re.ASCII
)


def b64url(data: bytes) -> str:
    return b64encode_as_string(data, b"-_", padded=False)


def unb64url(text: str | bytes) -> bytes:
    """Decode exactly what `b64url` writes: no padding, no white space, no stray bits."""
    try:
        # Without `ignorechars`, "+" and "/" would pass too.
        return b64decode(text, b"-_", validate=True, padded=False, ignorechars=b"", canonical=True)
    except ValueError:
        raise InputError("not base64url without padding") from None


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
