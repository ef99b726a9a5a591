"""Lays out a rendering's value, which is one line of JSON, so that a person can read it."""

import re
from dataclasses import dataclass, field

import msgspec

from aacp_protocol.text import escape

# Deeper levels would leave no room on a phone, and stay as JSON.
_LEVELS = 3
# So does a value with thousands of members, whose page would take seconds to make.
_LONGEST = 16 << 10
_STRING = re.compile(r'"((?:[^"\\]|\\.)*+)"')


@dataclass(frozen=True)
class Layout:
    """Either named members, or pieces of JSON that alternate with the contents of its strings.

    The page isolates each string. Otherwise right-to-left letters could swap the values around them.
    """

    members: list[tuple[str, "Layout"]] = field(default_factory=list)
    pieces: list[str] = field(default_factory=list)


def lay_out(value: str, levels: int = _LEVELS) -> Layout:
    if levels and len(value) <= _LONGEST and (members := _members(value)):
        return Layout(members=[(name, lay_out(bytes(raw).decode(), levels - 1)) for name, raw in members])
    return Layout(pieces=_STRING.split(value))


def _members(value: str) -> list[tuple[str, msgspec.Raw]]:
    # Raw keeps each member as the rendering spells it. Only names are decoded, and so escaped again.
    if value.startswith("{"):
        members = msgspec.json.decode(value, type=dict[str, msgspec.Raw])
        return [(escape(name), raw) for name, raw in members.items()]
    if value.startswith('[{"'):
        items = msgspec.json.decode(value, type=list[msgspec.Raw])
        return [(f"[{number}]", raw) for number, raw in enumerate(items, 1)]
    return []
