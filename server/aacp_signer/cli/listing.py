"""How the administrative commands print times, tables and protobuf messages."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

import msgspec
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message

from aacp_protocol.text import escape

_UNITS = (("day", 86400), ("hour", 3600), ("minute", 60))


def moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def duration(seconds: float) -> str:
    """A rough length of time, such as "30 days"."""
    unit, size = next(((unit, size) for unit, size in _UNITS if seconds >= 2 * size), ("second", 1))
    count = round(max(seconds, 0) / size)
    return f"{count} {unit}{'' if count == 1 else 's'}"


def table(rows: Iterable[Sequence[str]]) -> str:
    """Aligned columns of escaped text."""
    cells = [[escape(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def to_json(message: Message) -> dict[str, Any]:
    """A message with its .proto field names, enum values as plain words, and each JWK as an object."""
    fields = MessageToDict(
        message, preserving_proto_field_name=True, always_print_fields_with_no_presence=True
    )
    for item in [fields, *fields.get("keys", [])]:
        if "jwk_json" in item:
            item["jwk"] = msgspec.json.decode(item.pop("jwk_json"))
        for name in item.keys() & {"state", "revocation_reason"}:
            item[name] = enum_word(item[name])
    return fields


def enum_word(name: str) -> str | None:
    """The word "active" for KEY_STATE_ACTIVE, and None for a value that is not set."""
    word = name.rpartition("_")[2].lower()
    return None if word == "unspecified" else word
