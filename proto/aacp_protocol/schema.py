"""What the messages share: their base class, the types of their members, and worded refusals."""

import re
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta

from aacp_protocol import ijson
from aacp_protocol.canonical import encode_sorted
from aacp_protocol.errors import InputError, LimitError, require_size
from aacp_protocol.limits import MAX_LIST_ITEMS, MAX_LOA, MAX_STRING_BYTES
from aacp_protocol.names import MEMBERS
from aacp_protocol.text import excerpt

T = TypeVar("T")

# The patterns end in \Z because $ also matches before a final newline. The last character of
# base64url must leave no stray bits, or one value would have several spellings.
_B64 = "[A-Za-z0-9_-]"
UUID_PATTERN = r"\A[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}\Z"
_DIGEST = rf"\A{_B64}{{42}}[AEIMQUYcgkosw048]\Z"
_CHALLENGE = rf"\A(?={_B64}{{22,}}\Z)(?:....)*+(?:.[AQgw]|..[AEIMQUYcgkosw048])?\Z"
_WORD = r"\A[!-~]{1,128}\Z"
_PATTERN_MEANINGS = {
    UUID_PATTERN: "a version 4 UUID in lower case",
    _DIGEST: "32 bytes as base64url without padding (43 characters)",
    _CHALLENGE: "at least 16 bytes as base64url without padding",
    _WORD: "1 to 128 ASCII characters without spaces",
}

RequestId = Annotated[str, Meta(pattern=UUID_PATTERN)]
Digest = Annotated[str, Meta(pattern=_DIGEST)]
Digests = Annotated[list[Digest], Meta(max_length=MAX_LIST_ITEMS)]
Challenge = Annotated[str, Meta(pattern=_CHALLENGE)]
Word = Annotated[str, Meta(pattern=_WORD)]
Text = Annotated[str, Meta(min_length=1)]
Loa = Annotated[int, Meta(ge=0, le=MAX_LOA)]


class Message(
    msgspec.Struct, rename=MEMBERS, frozen=True, omit_defaults=True, forbid_unknown_fields=True, gc=False
):
    """A message of the protocol. An unknown member is refused: it may be a misspelled requirement."""

    def canonical(self) -> bytes:
        # Messages have ASCII names and no floats, so the sorted encoding is the JCS form.
        return encode_sorted(self)


def parse_as(data: ijson.Document, kind: type[T], max_bytes: int) -> T:
    return convert(ijson.parse_canonical(data, max_bytes)[0], kind)


def convert(value: Any, kind: type[T]) -> T:
    """Check parsed JSON against a type."""
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise refusal(error) from None


def require_short_strings(message: Message, *attributes: str) -> None:
    """The limit is in bytes of UTF-8, which msgspec cannot count."""
    for attribute in attributes:
        require_size(len(getattr(message, attribute).encode()), MAX_STRING_BYTES, attribute)


_LOCATED = re.compile(r"(.*?)(?: - at (?:`key` in )?`\$\.?([\w.\[\]-]*)`)?", re.DOTALL)
_MEMBER = re.compile(r"Object (missing required|contains unknown) field `(.*)`", re.DOTALL)
_JSON_TYPES = {"str": "string", "int": "integer", "float": "number", "bool": "boolean"}


def refusal(error: msgspec.ValidationError, within: str = "") -> InputError:
    """Reword msgspec's complaint so that it names the field and quotes nothing from the input."""
    located = _LOCATED.fullmatch(str(error))
    assert located is not None  # Every part of the pattern is optional.
    cause, steps = located[1], [within, located[2]]
    if member := _MEMBER.fullmatch(cause):
        steps.append(excerpt(member[2]))
        message = "a required member is missing" if member[1] == "missing required" else "unknown member"
    else:
        message = _reworded(cause)
    kind = LimitError if " of length <= " in message else InputError
    return kind(message, ".".join(filter(None, steps)))


def _reworded(cause: str) -> str:
    if not cause.startswith("Expected"):
        return "not one of the allowed values"
    for pattern, meaning in _PATTERN_MEANINGS.items():
        if cause.endswith(repr(pattern)):
            return f"must be {meaning}"
    if cause.endswith("of length >= 1"):
        return "must not be empty"
    plain = cause.replace("`", "").replace(" | null", "").replace("Expected", "expected")
    return re.sub(r"\w+", lambda word: _JSON_TYPES.get(word[0], word[0]), plain)
