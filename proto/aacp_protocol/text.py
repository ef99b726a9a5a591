"""The escapes that keep foreign text from hiding, reordering or forging what a person reads."""

import json
import re
from collections.abc import Iterable, Iterator

# Controls, format characters, separators, spaces other than U+0020, characters that draw nothing,
# surrogates and private use. The table is part of rendering version 1 and must never change,
# which is why it is not taken from the interpreter's Unicode data.
ESCAPED_RANGES = (
    (0x0000, 0x001F),
    (0x007F, 0x00A0),
    (0x00AD, 0x00AD),
    (0x034F, 0x034F),
    (0x0600, 0x0605),
    (0x061C, 0x061C),
    (0x06DD, 0x06DD),
    (0x070F, 0x070F),
    (0x0890, 0x0891),
    (0x08E2, 0x08E2),
    (0x115F, 0x1160),
    (0x1680, 0x1680),
    (0x17B4, 0x17B5),
    (0x180B, 0x180F),
    (0x2000, 0x200F),
    (0x2028, 0x202F),
    (0x205F, 0x206F),
    (0x2800, 0x2800),
    (0x3000, 0x3000),
    (0x3164, 0x3164),
    (0xD800, 0xF8FF),
    (0xFE00, 0xFE0F),
    (0xFEFF, 0xFEFF),
    (0xFFA0, 0xFFA0),
    (0xFFF0, 0xFFFC),
    (0x110BD, 0x110BD),
    (0x110CD, 0x110CD),
    (0x13430, 0x1343F),
    (0x1BCA0, 0x1BCA3),
    (0x1D173, 0x1D17A),
    (0xE0000, 0x10FFFF),
)

_TABLE = "".join(f"{chr(first)}-{chr(last)}" for first, last in ESCAPED_RANGES)
_IN_TABLE = re.compile(f"[{_TABLE}]")
_IN_TABLE_OR_BACKSLASH = re.compile(rf"[{_TABLE}\\]")
_ASCII = bytes(range(0x80))

DEFAULT_COLUMNS = 80
_MARGIN = 17


def escape(text: str) -> str:
    """Show the table's characters as JSON escapes, and double each backslash so that none is forged."""
    if text.isascii() and text.isprintable():
        return text.replace("\\", "\\\\")
    return _replaced(_IN_TABLE_OR_BACKSLASH, text)


def escape_json(json_text: str) -> str:
    """Like `escape`, for one line of JSON, whose backslashes already are escapes."""
    if json_text.isascii() and json_text.isprintable():
        return json_text
    return _replaced(_IN_TABLE, json_text)


def needs_escapes(json_bytes: bytes) -> bool:
    """Whether any string in this canonical JSON could be changed by `escape`."""
    # Canonical JSON writes every other control with a backslash.
    if 0x5C in json_bytes or 0x7F in json_bytes:
        return True
    return not json_bytes.isascii() and bool(_IN_TABLE.search(json_bytes.translate(None, _ASCII).decode()))


def excerpt(name: str, length: int = 64) -> str:
    """A foreign name made fit for a message: cut short and escaped."""
    return escape(name) if len(name) <= length else escape(name[:length]) + "..."


def headed_lines(rows: Iterable[tuple[str, str]], columns: int = DEFAULT_COLUMNS) -> str:
    """Lay out headings and their escaped texts for a terminal at least `columns` wide.

    A terminal that wraps a long text itself begins a line with it, where it could pose as a heading.
    """
    room = max(columns - _MARGIN, 2)
    continuation = "\n" + "| ".rjust(_MARGIN)
    return "\n".join(
        f"{heading + ':':<{_MARGIN}}{continuation.join(_cut(text, room))}" for heading, text in rows
    )


def _cut(text: str, room: int) -> Iterator[str]:
    start = used = 0
    for index, character in enumerate(text):
        # Terminals disagree on which other characters are wide, but give none more than two cells.
        cells = 1 if character.isascii() else 2
        if used + cells > room:
            yield text[start:index]
            start, used = index, 0
        used += cells
    yield text[start:]


def _replaced(characters: re.Pattern[str], text: str) -> str:
    """Work out each escape once, since a text may consist of nothing else."""
    if not characters.search(text):
        return text
    found = characters.findall("".join(set(text)))
    return text.translate({ord(character): json.dumps(character)[1:-1] for character in found})
