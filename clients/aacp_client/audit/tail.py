"""Follows the log from a durable cursor. After a crash an entry may come twice; none is skipped."""

from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec

from aacp_client.audit.durable import replace_file
from aacp_client.audit.remote import RemoteLog
from aacp_protocol.checkpoint import first_origin
from aacp_protocol.entries import RecoveryEntry, decode_entry
from aacp_protocol.errors import InputError
from aacp_protocol.merkle import ProofError
from aacp_protocol.schema import parse_as
from aacp_protocol.v1.audit_pb2 import EntryFilter, LogEntry

_MAX_CURSOR_BYTES = 4096


class Cursor(msgspec.Struct, frozen=True, rename="kebab"):
    origin: str
    next_index: int


def read_cursor(path: Path) -> Cursor | None:
    try:
        cursor = parse_as(path.read_bytes(), Cursor, _MAX_CURSOR_BYTES)
        if cursor.next_index < 0:
            raise InputError("its index is negative")
    except FileNotFoundError:
        return None
    except InputError as error:
        raise InputError(f"is not a cursor ({error})", str(path)) from None
    return cursor


class Tail:
    """`deliver` must have handed the entries on when it returns, because the cursor then moves past them."""

    def __init__(
        self, log: RemoteLog, cursor: Cursor, path: Path | None, deliver: Callable[[Sequence[LogEntry]], None]
    ) -> None:
        self._log, self._cursor, self._path, self._deliver = log, cursor, path, deliver

    def catch_up(self, wait: float = 0) -> None:
        """Delivers what the log holds, after waiting up to `wait` seconds for anything new."""
        end = None
        while end is None or self._cursor.next_index < end:
            start = self._cursor.next_index
            page = self._log.page(start, wait=wait if end is None else 0)
            if page.origin != self._cursor.origin:
                self._move(Cursor(page.origin, min(start, self._recovery_index(page.origin))))
                end = None
                continue
            if page.log_size < start:
                raise ProofError(f"the log has {page.log_size} entries, and had {start}: it was rolled back")
            self._deliver([entry for entry in page.entries if entry.body])
            if page.next_index <= start:
                return
            self._move(Cursor(page.origin, page.next_index))
            end = end or page.log_size

    def _move(self, cursor: Cursor) -> None:
        self._cursor = cursor
        if self._path:
            replace_file(self._path, msgspec.json.encode(cursor) + b"\n")

    def _recovery_index(self, origin: str) -> int:
        """From there on, a recovered log has other entries at the positions that we have passed."""
        for row in self._log.search(EntryFilter(type="recovery")):
            entry = decode_entry(row.body)
            if isinstance(entry, RecoveryEntry) and entry.previous_origin == self._cursor.origin:
                return row.index
        if first_origin(origin) == first_origin(self._cursor.origin):
            # The backup is older than the recovery that we followed, so nothing says where the two part.
            return 0
        raise ProofError(f"the cursor is for the log {self._cursor.origin}, and the service has another")
