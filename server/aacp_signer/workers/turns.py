"""A bounded queue in which callers take turns, so that a flood delays and refuses only its sender."""

from collections import deque
from typing import Generic, TypeVar

T = TypeVar("T")


class _Line(Generic[T]):
    """One caller's entries, each with its items and bytes, and the sums of those."""

    def __init__(self) -> None:
        self.entries: deque[tuple[T, int, int]] = deque()
        self.items = self.size = 0


class Turns(Generic[T]):
    def __init__(self, most_items: int, most_bytes: int) -> None:
        self._most_items, self._most_bytes = most_items, most_bytes
        # In the order of their turns. None is empty.
        self._lines: dict[str, _Line[T]] = {}
        self.items = self._size = 0

    def __bool__(self) -> bool:
        return bool(self._lines)

    def items_of(self, caller: str) -> int:
        return self._lines[caller].items if caller in self._lines else 0

    def has_room(self, caller: str, items: int) -> bool:
        """A full queue still takes a caller's first entry, and others up to an equal share."""
        line, sharers = self._lines.get(caller), len(self._lines)
        return (
            line is None
            or self._fits(self.items + items, self._size)
            or self._fits((line.items + items) * sharers, line.size * sharers)
        )

    def _fits(self, items: int, size: int) -> bool:
        return items <= self._most_items and size <= self._most_bytes

    def add(self, caller: str, entry: T, items: int, size: int, *, ahead: bool = False) -> None:
        line = self._lines.get(caller) or self._lines.setdefault(caller, _Line())
        line.entries.insert(0 if ahead else len(line.entries), (entry, items, size))
        self._count(line, items, size)

    def peek(self) -> T:
        return next(iter(self._lines.values())).entries[0][0]

    def pop(self) -> T:
        caller = next(iter(self._lines))
        line = self._lines.pop(caller)
        entry, items, size = line.entries.popleft()
        self._count(line, -items, -size)
        if line.entries:
            self._lines[caller] = line
        return entry

    def _count(self, line: _Line[T], items: int, size: int) -> None:
        line.items += items
        line.size += size
        self.items += items
        self._size += size
