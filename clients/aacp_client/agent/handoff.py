"""Handoff digests, which bind evidence to the path by which a task was delegated."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from aacp_protocol import ijson
from aacp_protocol.encoding import digest


@dataclass(frozen=True)
class Handoff:
    """One agent gives a task, which is any JSON value, to another."""

    sender: str
    recipient: str
    task: Any


def handoff_digests(path: Iterable[Handoff]) -> list[str]:
    """Return a digest for each handoff. Each covers the one before, so none fits into another path."""
    digests: list[str] = []
    for handoff in path:
        record = {"from": handoff.sender, "to": handoff.recipient, "task": handoff.task}
        if digests:
            record["previous"] = digests[-1]
        digests.append(digest(ijson.parse_canonical(record)[1]))
    return digests
