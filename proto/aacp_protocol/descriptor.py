"""The action descriptor: an RFC 9396 `authorization_details` entry, and its digest."""

from typing import Any

import msgspec

from aacp_protocol import ijson
from aacp_protocol.canonical import canonical
from aacp_protocol.encoding import digest, parse_time
from aacp_protocol.errors import InputError, LimitError, field_path
from aacp_protocol.limits import MAX_DESCRIPTOR_BYTES, MAX_PARAMETERS
from aacp_protocol.names import MEMBERS
from aacp_protocol.schema import Text, refusal


class _Open(msgspec.Struct, rename=MEMBERS, frozen=True, gc=False):
    """A part of a descriptor. Unknown members are allowed, and stay in the digest."""


class Hints(_Open, frozen=True):
    """A parameter's `render` member. The agent wrote it, so it can lie."""

    label: str | None = None
    description: str | None = None
    value_label: str | None = None
    format: str | None = None
    sensitive: bool = False


class Parameter(_Open, frozen=True):
    value: msgspec.Raw
    confirm: bool = False
    render: Hints = Hints()


class Members(_Open, frozen=True):
    """The members that the protocol defines. Parameters are in JCS order, with canonical values."""

    type: Text
    actions: tuple[str, ...] = ()
    locations: tuple[str, ...] = ()
    effect: str | None = None
    reversible: bool = False
    expires: str | None = None
    parameters: dict[str, Parameter] = {}


class Descriptor(msgspec.Struct, frozen=True, gc=False):
    """A checked descriptor. Make one with `parse_descriptor`."""

    canonical: bytes
    digest: str
    # Of every top-level member, defined or not.
    names: frozenset[str]
    members: Members
    expires: float | None
    confirmed_parameters: tuple[str, ...]

    @property
    def value(self) -> dict[str, Any]:
        """A new copy as plain JSON data."""
        value: dict[str, Any] = msgspec.json.decode(self.canonical)
        return value

    @property
    def type(self) -> str:
        return self.members.type

    @property
    def effect(self) -> str | None:
        return self.members.effect

    @property
    def reversible(self) -> bool:
        return self.members.reversible

    @property
    def digest_without_expiry(self) -> str:
        """Identifies the action for the rule that a denied action is not asked for again."""
        if "expires" not in self.names:
            return self.digest
        return digest(canonical({name: item for name, item in self.value.items() if name != "expires"}))

    def __repr__(self) -> str:
        # Values may be sensitive, and a repr ends up in logs.
        return f"<Descriptor {self.digest}>"


_decode_members = msgspec.json.Decoder(Members).decode


def parse_descriptor(data: ijson.Document) -> Descriptor:
    value, encoded = ijson.parse_canonical(data, MAX_DESCRIPTOR_BYTES)
    names = frozenset(value if type(value) is dict else ())
    # Let go at once, so that the next reader takes over memory that is still in the cache.
    del value
    try:
        members = _decode_members(encoded)
    except msgspec.ValidationError as error:
        raise _named_refusal(error, encoded) from None
    if len(members.parameters) > MAX_PARAMETERS:
        raise LimitError(f"more than the limit of {MAX_PARAMETERS:,} parameters", "parameters")
    expires = None if members.expires is None else parse_time(members.expires, "expires")
    return Descriptor(encoded, digest(encoded), names, members, expires, _confirmed_names(members))


def _confirmed_names(members: Members) -> tuple[str, ...]:
    names = []
    for name, parameter in members.parameters.items():
        if parameter.confirm:
            label = parameter.render.label
            if not label or not label.strip(" "):
                field = field_path(("parameters", name, "render", "label"))
                raise InputError("a parameter that is to be confirmed needs a label", field)
            names.append(name)
    return tuple(names)


def _named_refusal(error: msgspec.ValidationError, encoded: bytes) -> InputError:
    """msgspec does not say which parameter is at fault, so try them one by one."""
    if "$.parameters[...]" in str(error):
        for name, parameter in msgspec.json.decode(encoded)["parameters"].items():
            try:
                msgspec.json.decode(msgspec.json.encode(parameter), type=Parameter)
            except msgspec.ValidationError as cause:
                return refusal(cause, within=field_path(("parameters", name)))
    return refusal(error)
