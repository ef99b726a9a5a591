"""The canonical form of JSON (JCS, RFC 8785).

`jcs` defines it. msgspec's sorted encoding is many times faster, and is used wherever its
bytes are provably the same.
"""

import re
from typing import Any

import msgspec

encode_sorted = msgspec.json.Encoder(order="sorted").encode

# The last character beyond the BMP in a member's name. Matching only the last keeps the search linear.
_ASTRAL_IN_NAME = re.compile(rb'[\xf0-\xf4](?:[^"\\\xf0-\xf4]|\\.)*+":')


def canonical(value: Any) -> bytes:
    """The JCS form of a value from `ijson.parse`, or of a Struct. Parse anything else first."""
    encoded = encode_sorted(value)
    if order_is_canonical(encoded) and _floats_are_canonical(encoded):
        return encoded
    return reference_canonical(msgspec.to_builtins(value))


def reference_canonical(value: Any) -> bytes:
    import jcs

    encoded: bytes = jcs.canonicalize(value)
    return encoded


def order_is_canonical(encoded: bytes) -> bool:
    """Whether sorting names by code point, as msgspec did, surely gave JCS's order by UTF-16 unit.

    They differ only where a character beyond the BMP meets one in U+E000..U+FFFF, which in
    UTF-8 begin with EE or EF.
    """
    return not ((0xEE in encoded or 0xEF in encoded) and _ASTRAL_IN_NAME.search(encoded))


def _require_canonical_float(literal: str) -> None:
    """Raise ValueError unless this is a fraction's shortest digits with no exponent, as JCS writes it."""
    if "e" in literal or literal.endswith(".0") or literal != repr(float(literal)):
        raise ValueError("JCS may write this number otherwise")


_check_floats = msgspec.json.Decoder(float_hook=_require_canonical_float).decode


def _floats_are_canonical(encoded: bytes) -> bool:
    try:
        _check_floats(encoded)
    except ValueError:
        return False
    return True
