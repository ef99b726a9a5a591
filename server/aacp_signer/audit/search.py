"""Reads one page of entries, by position or through the index. The work of a call is bounded."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, islice

import msgspec

from aacp_protocol.encoding import parse_time
from aacp_protocol.errors import InputError
from aacp_signer.audit import index
from aacp_signer.audit.index import ALL_TIME, BLOCK, SEGMENT, Terms, terms_of
from aacp_signer.store import audit as queries
from aacp_signer.store import audit_index
from aacp_signer.store.audit import StoredEntry
from aacp_signer.store.audit_index import RANGES_PER_QUERY, Segment, Window
from aacp_signer.store.store import Store
from aacp_signer.store.transaction import Transaction

_MAX_PAGE_BYTES = 3 << 20
_MAX_SCANNED = 16384
_MAX_SEGMENTS = 1024
_MAX_LOOKUPS = 65536
_RANGE = 4 * BLOCK

# Every auditor needs these to verify a checkpoint, and they say nothing of any issuer or caller.
_SHARED_TYPES = frozenset({"trust-key", "heartbeat", "purge", "recovery"})


@dataclass(frozen=True)
class Condition:
    """One of these members of `Terms` has one of these values."""

    fields: tuple[str, ...]
    values: frozenset[str]

    def holds(self, terms: Terms) -> bool:
        return any(getattr(terms, name) in self.values for name in self.fields)


@dataclass(frozen=True)
class Filter:
    # The rarest first.
    conditions: tuple[Condition, ...] = ()
    times: tuple[float, float] = ALL_TIME

    def matches(self, terms: Terms) -> bool:
        if not all(condition.holds(terms) for condition in self.conditions):
            return False
        try:
            return self.times == ALL_TIME or self.times[0] <= parse_time(terms.time) < self.times[1]
        except InputError:
            return False

    def needle(self) -> bytes:
        """Bytes that each matching entry holds, so that the database can pass over most others."""
        for condition in self.conditions:
            shortest = min(condition.values, key=len)
            if all(shortest in value for value in condition.values):
                return msgspec.json.encode(shortest)[1:-1]
        return b"{"


@dataclass(frozen=True)
class Query:
    start: int
    end: int
    limit: int
    filter: Filter | None = None
    # None for an auditor of every issuer.
    issuers: frozenset[str] | None = None

    def may_read(self, terms: Terms) -> bool:
        return self.issuers is None or terms.issuer in self.issuers or terms.type in _SHARED_TYPES


@dataclass(frozen=True)
class Page:
    entries: list[StoredEntry]
    next_index: int


def read_page(store: Store, query: Query) -> Page:
    # A halted store is just the one that an auditor needs to read.
    with store.read(even_if_halted=True) as transaction:
        page = _search(transaction, query, query.filter) if query.filter else _list(transaction, query)
    size = 0
    for count, entry in enumerate(page.entries):
        size += len(entry.body)
        if count == query.limit or (count and size > _MAX_PAGE_BYTES):
            return Page(page.entries[:count], entry.log_index)
    return page


def _list(transaction: Transaction, query: Query) -> Page:
    end = min(query.end, query.start + query.limit)
    rows = queries.entries(transaction, query.start, end)
    if query.issuers is not None:
        rows = [row if query.may_read(terms_of(row.body)) else row._replace(body=b"") for row in rows]
    return Page(rows, end)


def _search(transaction: Transaction, query: Query, wanted: Filter) -> Page:
    lookups = sum(len(condition.values) for condition in wanted.conditions)
    end = min(query.end, query.start + SEGMENT * min(_MAX_SEGMENTS, _MAX_LOOKUPS // max(lookups, 1)))
    candidates = _candidates(transaction, wanted, query.start, end)
    needle = wanted.needle()
    found: list[StoredEntry] = []
    scanned = 0
    while ranges := list(islice(candidates, RANGES_PER_QUERY)):
        for row in audit_index.entries_containing(transaction, ranges, needle):
            if wanted.matches(terms := terms_of(row.body)) and query.may_read(terms):
                found.append(row)
                if len(found) == query.limit:
                    return Page(found, row.log_index + 1)
        scanned += sum(map(len, ranges))
        if scanned >= _MAX_SCANNED:
            return Page(found, ranges[-1].stop)
    return Page(found, end)


def _candidates(transaction: Transaction, wanted: Filter, start: int, end: int) -> Iterator[range]:
    """Short runs of positions, in order, outside which nothing matches."""
    indexed = audit_index.segment_count(transaction)
    window = Window(start // SEGMENT, min(indexed - 1, (end - 1) // SEGMENT), *wanted.times)
    lookup = _Lookup(transaction, wanted, window)
    for segment in audit_index.segments(transaction, window):
        base = segment.number * SEGMENT
        blocks = enumerate(sorted(lookup.blocks(segment)))
        for _, neighbours in groupby(blocks, key=lambda pair: pair[1] - pair[0]):
            run = [block for _, block in neighbours]
            yield from _cut(max(start, base + run[0] * BLOCK), min(end, base + (run[-1] + 1) * BLOCK))
    yield from _cut(max(start, indexed * SEGMENT), end)


def _cut(start: int, end: int) -> Iterator[range]:
    return (range(at, min(at + _RANGE, end)) for at in range(start, end, _RANGE))


class _Lookup:
    """Fetches a part for the whole window at once, when a segment first needs it."""

    def __init__(self, transaction: Transaction, wanted: Filter, window: Window) -> None:
        self._transaction = transaction
        self._window = window
        self._conditions = [list(map(index.locate, condition.values)) for condition in wanted.conditions]
        self._parts: dict[int, dict[int, bytes]] = {}

    def blocks(self, segment: Segment) -> set[int]:
        blocks: set[int] | None = None
        for places in self._conditions:
            hits: set[int] = set()
            for part, checksum in places:
                if checksum in (data := self._part(part).get(segment.number, b"")):
                    hits.update(index.blocks_with(data, checksum))
            blocks = hits if blocks is None else blocks & hits
            if not blocks:
                return blocks
        if blocks is None:
            blocks = set(range(SEGMENT // BLOCK))
        start, end = self._window.start_time, self._window.end_time
        if segment.earliest < start or segment.latest >= end:
            alone = Window(segment.number, segment.number, start, end)
            times = audit_index.parts(self._transaction, alone, index.TIMES_PART)
            blocks &= index.blocks_during(times.get(segment.number, b""), start, end)
        return blocks

    def _part(self, part: int) -> dict[int, bytes]:
        if part not in self._parts:
            self._parts[part] = audit_index.parts(self._transaction, self._window, part)
        return self._parts[part]
