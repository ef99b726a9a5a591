"""How this package refuses input."""

from collections.abc import Iterable

from aacp_protocol.text import excerpt

_MAX_PATH_LENGTH = 256


class InputError(ValueError):
    """The input is not well formed. The text holds no descriptor value and no subject."""

    def __init__(self, message: str, field: str = "") -> None:
        super().__init__(message, field)
        self.message = message
        self.field = field

    def __str__(self) -> str:
        return f"{self.field}: {self.message}" if self.field else self.message


class LimitError(InputError):
    """The input is past a stated limit."""


def field_path(steps: Iterable[str | int]) -> str:
    """Spell a position in a document, such as `parameters.legs.value[2]`, safely and briefly."""
    parts = (f"[{step}]" if isinstance(step, int) else f".{excerpt(step)}" for step in steps)
    path = "".join(parts).removeprefix(".")
    return path if len(path) <= _MAX_PATH_LENGTH else path[:_MAX_PATH_LENGTH] + "..."


def require_size(size: int, max_bytes: int, field: str = "") -> None:
    if size > max_bytes:
        raise LimitError(f"larger than the limit of {max_bytes:,} bytes", field)
