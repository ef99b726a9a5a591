"""The `x-aacp` object of an OpenAPI operation."""

from typing import Annotated, Any

import msgspec

EXTENSION = "x-aacp"

_Text = Annotated[str, msgspec.Meta(min_length=1)]


class DeclarationError(ValueError):
    """The guard cannot tell which operations to protect, so it does not start."""


class Display(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """How one value of a call is shown to the user."""

    label: _Text | None = None
    description: _Text | None = None
    format: _Text | None = None
    sensitive: bool = False
    confirm: bool = True


class Declaration(msgspec.Struct, frozen=True, forbid_unknown_fields=True, rename="kebab"):
    type: _Text
    effect: _Text | None = None
    reversible: bool = False
    confirm_parameters: dict[str, Display] = {}


def parse_declaration(value: Any, where: str) -> Declaration:
    try:
        return msgspec.convert(value, Declaration)
    except msgspec.ValidationError as error:
        raise DeclarationError(f"{EXTENSION} of {where}: {error}") from error
