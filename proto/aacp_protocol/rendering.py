"""What the user is shown: a pure function of the descriptor, specified in docs/rendering.md.

Every string in a rendering is already escaped. Show it as text, and do not escape it again.
"""

import msgspec

from aacp_protocol.descriptor import Descriptor, Members
from aacp_protocol.encoding import digest
from aacp_protocol.names import RENDERING_VERSION
from aacp_protocol.schema import Message
from aacp_protocol.text import DEFAULT_COLUMNS, escape, escape_json, headed_lines, needs_escapes

# The fields below are declared in JCS order, which saves sorting them for every row.
_encode_as_declared = msgspec.json.Encoder().encode
_decode_raw_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_DEFINED_MEMBERS = frozenset(Members.__struct_encode_fields__)


class Detail(Message, frozen=True):
    """A type-specific top-level member. `value` is one line of JSON."""

    name: str
    value: str


class Row(Message, frozen=True):
    """A parameter to confirm. `value` is the true value as one line of JSON; `value_label` can lie."""

    description: str | None
    label: str
    name: str
    sensitive: bool
    value: str
    value_label: str | None

    def __repr__(self) -> str:
        # The value may be sensitive, and a repr ends up in logs.
        return f"<Row {self.name}>"


class Rendering(Message, frozen=True):
    actions: tuple[str, ...]
    details: list[Detail]
    effect: str | None
    expires: str | None
    locations: tuple[str, ...]
    parameters: list[Row]
    reversible: bool
    type: str
    version: str

    def canonical(self) -> bytes:
        return _encode_as_declared(self)

    def digest(self) -> str:
        return digest(_encode_as_declared(self))


def render(descriptor: Descriptor) -> Rendering:
    members = descriptor.members
    rows, parameters = [], members.parameters
    for name in descriptor.confirmed_parameters:
        parameter = parameters[name]
        hints = parameter.render
        value = _one_line(parameter.value)
        rows.append(
            Row(hints.description, hints.label or "", name, hints.sensitive, value, hints.value_label)
        )
    rendering = Rendering(
        members.actions,
        _details(descriptor),
        members.effect,
        members.expires,
        members.locations,
        rows,
        members.reversible,
        members.type,
        RENDERING_VERSION,
    )
    return _escaped(rendering) if needs_escapes(descriptor.canonical) else rendering


def _one_line(value: msgspec.Raw) -> str:
    """A canonical value with a space after each comma and colon between its parts."""
    text = str(value, "utf-8")
    return msgspec.json.format(text, indent=0) if text[0] in "[{" else text


def _details(descriptor: Descriptor) -> list[Detail]:
    if descriptor.names <= _DEFINED_MEMBERS:
        return []
    return [
        Detail(name, _one_line(value))
        for name, value in _decode_raw_members(descriptor.canonical).items()
        if name not in _DEFINED_MEMBERS
    ]


def _escaped(rendering: Rendering) -> Rendering:
    return msgspec.structs.replace(
        rendering,
        actions=tuple(map(escape, rendering.actions)),
        details=[Detail(escape(detail.name), escape_json(detail.value)) for detail in rendering.details],
        effect=rendering.effect and escape(rendering.effect),
        locations=tuple(map(escape, rendering.locations)),
        parameters=[_escaped_row(row) for row in rendering.parameters],
        type=escape(rendering.type),
    )


def _escaped_row(row: Row) -> Row:
    return Row(
        row.description and escape(row.description),
        escape(row.label),
        escape(row.name),
        row.sensitive,
        escape_json(row.value),
        row.value_label and escape(row.value_label),
    )


def rendering_text(rendering: Rendering, columns: int = DEFAULT_COLUMNS) -> str:
    """The rendering for a terminal. Each line begins with our heading or margin; the agent can add none."""
    lines = [("Type", rendering.type)]
    lines += [("Action", action) for action in rendering.actions]
    lines += [("Location", location) for location in rendering.locations]
    lines.append(("Effect", rendering.effect or "(not stated)"))
    lines.append(("Reversible", "yes" if rendering.reversible else "no, this cannot be undone"))
    if rendering.expires:
        lines.append(("Expires", rendering.expires))
    for detail in rendering.details:
        lines += [("Detail", detail.name), ("  value", detail.value)]
    for row in rendering.parameters:
        lines += [("Confirm", f"{row.label} ({row.name})"), ("  value", row.value)]
        if row.value_label is not None:
            lines.append(("  agent's words", row.value_label))
        if row.description is not None:
            lines.append(("  description", row.description))
    return headed_lines(lines, columns)
