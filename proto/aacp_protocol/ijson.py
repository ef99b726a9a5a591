"""Strict I-JSON (RFC 7493), so that two different documents never share a canonical form.

There are two readers. The careful one defines what is accepted and words every refusal. The quick
one accepts what a few scans of the bytes prove harmless, and leaves the rest to the careful one.
"""

import json
import re
from codecs import BOM_UTF8
from collections.abc import Mapping
from decimal import Decimal
from functools import cache
from typing import Any

import msgspec

from aacp_protocol.canonical import (
    canonical,
    encode_sorted,
    order_is_canonical,
)
from aacp_protocol.errors import InputError, LimitError, field_path, require_size
from aacp_protocol.limits import MAX_DEPTH, MAX_DESCRIPTOR_BYTES, MAX_SAFE_INTEGER

Document = bytes | str | Mapping[str, Any]
_Path = tuple[str | int, ...]

_HARMLESS = frozenset({int, float, bool, type(None)})
# A float keeps any decimal of this many digits.
_SURE_DIGITS = 15
_TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels"
_PLANE_ENDS = "".join(chr(plane << 16 | end) for plane in range(17) for end in (0xFFFE, 0xFFFF))
_FORBIDDEN_CHARACTER = re.compile(f"[\ud800-\udfff\ufdd0-\ufdef{_PLANE_ENDS}]")


def parse(data: Document, *, max_bytes: int = MAX_DESCRIPTOR_BYTES) -> Any:
    """Read one JSON value. A whole number is an `int`, however it was spelled."""
    return parse_canonical(data, max_bytes)[0]


def parse_canonical(data: Document, max_bytes: int = MAX_DESCRIPTOR_BYTES) -> tuple[Any, bytes]:
    """Read one JSON value, and return it with its canonical form."""
    if not isinstance(data, bytes):
        data = _serialize(data)
    require_size(len(data), max_bytes)
    return read_quickly(data) or read_carefully(data)


def has_noncharacter(utf8: bytes) -> bool:
    # In UTF-8 each noncharacter begins with EF B7, or ends with BF BE or BF BF. Looking for one byte
    # first is ten times as fast.
    begins = 0xEF in utf8 and b"\xef\xb7" in utf8
    ends = 0xBF in utf8 and (b"\xbf\xbe" in utf8 or b"\xbf\xbf" in utf8)
    return (begins or ends) and _FORBIDDEN_CHARACTER.search(utf8.decode()) is not None


def _serialize(document: object) -> bytes:
    """Turn a caller's text or mapping into bytes, so that it passes the same gate as a file."""
    if isinstance(document, bytearray | memoryview):
        return bytes(document)
    try:
        # Unlike msgspec, `json` keeps NaN visible and makes no strings of dates and bytes.
        text = document if isinstance(document, str) else _dump(document)
    except RecursionError:
        raise LimitError(_TOO_DEEP) from None
    except (TypeError, ValueError) as error:
        raise InputError(f"not JSON data: {error}") from None
    return text.encode(errors="surrogatepass")


def _as_dict(value: object) -> dict[Any, Any]:
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"JSON has no {type(value).__name__} values")


_dump = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_as_dict).encode


def _exact_number(literal: str) -> int | float:
    """The number, provided that its canonical form has the same decimal value as the literal."""
    number = float(literal)
    if len(literal) > _SURE_DIGITS or "e" in literal or "E" in literal:
        if abs(number) > MAX_SAFE_INTEGER:
            raise ValueError("a number beyond 2^53-1 would be rounded; send it as a string")
        # Zero is judged by its digits, since its exponent may be too large for Decimal.
        if Decimal(literal if number else literal.lower().partition("e")[0]) != Decimal(repr(number)):
            raise ValueError("the number has more precision than JSON keeps; send it as a string")
    return int(number) if number.is_integer() else number


# The quick reader.


def _quick_float(literal: str) -> int | float:
    number = _exact_number(literal)
    # Below this, msgspec and JCS differ on when to write an exponent.
    if number and abs(number) < 1e-4:
        raise ValueError("JCS may write this number otherwise")
    return number


_decode = msgspec.json.Decoder(float_hook=_quick_float).decode

# In an outline every digit is "0" and every bracket is square.
_OUTLINE = bytes.maketrans(b"123456789{}", b"000000000[]")
_MANY_DIGITS = b"0" * 16
_LONG_INTEGER = re.compile(rb"[:,\[]-?" + _MANY_DIGITS)
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]"'))


def read_quickly(data: bytes) -> tuple[Any, bytes] | None:
    """Read an object, or return None if anything about it is doubtful."""
    try:
        value = _decode(data.removeprefix(BOM_UTF8))
        encoded = encode_sorted(value)
    except (ValueError, RecursionError):
        return None
    outline = encoded.translate(_OUTLINE)
    if type(value) is not dict or (_MANY_DIGITS in outline and _LONG_INTEGER.search(outline)):
        return None
    # msgspec drops a repeated member, and with it two quotation marks or more. Only the escape
    # \u0022, which comes out as \", could make up for them.
    if data != encoded and (data.count(b'"') != encoded.count(b'"') or (0x5C in data and rb"\u0022" in data)):
        return None
    if not encoded.isascii() and (has_noncharacter(encoded) or not order_is_canonical(encoded)):
        return None
    # `replace` finds a byte several times as fast as `count`.
    if len(outline) - len(outline.replace(b"[", b"")) > MAX_DEPTH and _is_too_deep(outline):
        return None
    return value, encoded


def _is_too_deep(outline: bytes) -> bool:
    if 0x5C in outline:
        outline = outline.replace(rb"\\", b"").replace(rb"\"", b"")
    structure = outline.translate(None, _NOT_STRUCTURE)
    brackets = b"".join(structure.replace(b'""', b"").split(b'"')[::2])
    for _ in range(MAX_DEPTH):
        # Each pass takes away the innermost level.
        brackets = brackets.replace(b"[]", b"")
        if not brackets:
            return False
    return True


# The careful reader.


def read_carefully(data: bytes) -> tuple[Any, bytes]:
    value = _checked(_read_tree(data), ())
    return value, canonical(value)


def _read_tree(data: bytes) -> Any:
    """Read objects as tuples of pairs, which keep repeated members, and bad numbers as their errors."""
    number = cache(_number_or_error)
    try:
        return json.loads(
            data.decode("utf-8-sig"),
            object_pairs_hook=tuple,
            parse_int=number,
            parse_float=number,
            parse_constant=lambda _: ValueError("NaN and infinities are not JSON numbers"),
        )
    except UnicodeDecodeError as error:
        raise InputError(f"not UTF-8 text (at byte {error.start}); save it as UTF-8") from None
    except json.JSONDecodeError as error:
        if not error.doc.strip():
            raise InputError("not JSON: it is empty") from None
        cause = error.msg.removesuffix(" at")
        raise InputError(f"not JSON: {cause} at line {error.lineno}, column {error.colno}") from None
    except RecursionError:
        raise LimitError(_TOO_DEEP) from None


def _number_or_error(literal: str) -> int | float | ValueError:
    try:
        return _exact_number(literal)
    except ValueError as error:
        return error


def _checked(node: Any, path: _Path) -> Any:
    kind = type(node)
    if kind is str:
        return _checked_string(node, path)
    if kind is ValueError:
        raise InputError(str(node), field_path(path))
    if kind in _HARMLESS:
        return node
    if len(path) >= MAX_DEPTH:
        raise LimitError(_TOO_DEEP, field_path(path))
    if kind is list:
        return [
            item if type(item) in _HARMLESS else _checked(item, (*path, index))
            for index, item in enumerate(node)
        ]
    return _checked_object(node, path)


def _checked_object(pairs: tuple[tuple[str, Any], ...], path: _Path) -> dict[str, Any]:
    members = {}
    for name, item in pairs:
        if _checked_string(name, path) in members:
            raise InputError("duplicate member; give it once", field_path((*path, name)))
        members[name] = _checked(item, (*path, name))
    return members


def _checked_string(text: str, path: _Path) -> str:
    if _FORBIDDEN_CHARACTER.search(text):
        raise InputError("I-JSON forbids lone surrogates and Unicode noncharacters", field_path(path))
    return text
