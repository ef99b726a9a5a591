"""Lays out a rendering's value, which is one line of JSON, so that a person can read it."""

import html
import re
from collections.abc import Sequence

import msgspec

from aacp_protocol.text import escape

# Deeper levels would leave no room on a phone, and stay as JSON.
_LEVELS = 3
# So does a value with thousands of members, whose page would take seconds to make.
_LONGEST = 16 << 10
_STRING = re.compile(r'"((?:[^"\\]|\\.)*+)"')
_QUOTE = '<span class="quote">"</span>'


class Layout(msgspec.Struct, frozen=True, gc=False):
    """Either named members, or pieces of JSON that alternate with the contents of its strings.

    The page isolates each string. Otherwise right-to-left letters could swap the values around them.
    """

    members: Sequence[tuple[str, "Layout"]] = ()
    pieces: Sequence[str] = ()


def value_html(value: str) -> str:
    """The value as escaped HTML. Template macros would take seconds over a descriptor's 100,000 members."""
    return _html(lay_out(value))


def _html(layout: Layout) -> str:
    if layout.members:
        rows = "".join([_member_html(name, member) for name, member in layout.members])
        return f'<dl class="members">\n{rows}</dl>\n'
    pieces = list(map(html.escape, layout.pieces))
    for index in range(1, len(pieces), 2):
        pieces[index] = f"{_QUOTE}<bdi>{pieces[index]}</bdi>{_QUOTE}"
    return f'<span class="text value">{"".join(pieces)}</span>\n'


def _member_html(name: str, member: Layout) -> str:
    start = '<div class="nested">' if member.members else "<div>"
    term = f'<bdi class="text" dir="ltr">{html.escape(name)}</bdi>'
    return f"{start}<dt>{term}</dt><dd>{_html(member)}</dd></div>\n"


def lay_out(value: str, levels: int = _LEVELS) -> Layout:
    if levels and len(value) <= _LONGEST and (members := _members(value)):
        return Layout(members=[(name, lay_out(str(raw, "utf-8"), levels - 1)) for name, raw in members])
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
