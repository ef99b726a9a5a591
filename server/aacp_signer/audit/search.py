"""Reads one page of entries, by position or through the index. The work of a call is bounded."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby, islice
from os.path import commonprefix

import msgspec

from aacp_protocol.encoding import format_time, parse_time
from aacp_protocol.errors import InputError
from aacp_signer.audit import index
from aacp_signer.audit.index import ALL_TIME, BLOCK, SEGMENT, Terms, terms_of
from aacp_signer.store import audit as queries
from aacp_signer.store import audit_index
from aacp_signer.store.audit import StoredEntry
from aacp_signer.store.audit_index import RANGES_PER_QUERY, Window
from aacp_signer.store.store import Store
from aacp_signer.store.transaction import Transaction

_MAX_PAGE_BYTES = 3 << 20
_MAX_SCANNED = 16384
_MAX_SEGMENTS = 1024
_MAX_LOOKUPS = 65536
_READ_AHEAD = 16
_YEAR_3000 = 32_503_680_000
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
        start, end = self.times
        if 0 <= start <= end < _YEAR_3000:
            # A millisecond either way, for rounding.
            bounds = [format_time(start - 0.001), format_time(end + 0.001)]
            return b'"time":"' + commonprefix(bounds).encode()  # noqa: RUF071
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
    for number, blocks in _Lookup(transaction, wanted, window).segments():
        base = number * SEGMENT
        for _, neighbours in groupby(enumerate(sorted(blocks)), key=lambda pair: pair[1] - pair[0]):
            run = [block for _, block in neighbours]
            yield from _cut(max(start, base + run[0] * BLOCK), min(end, base + (run[-1] + 1) * BLOCK))
    yield from _cut(max(start, indexed * SEGMENT), end)


def _cut(start: int, end: int) -> Iterator[range]:
    return (range(at, min(at + _RANGE, end)) for at in range(start, end, _RANGE))


class _Lookup:
    """The rarest condition picks the segments. The other conditions' parts are read only around those."""

    def __init__(self, transaction: Transaction, wanted: Filter, window: Window) -> None:
        self._transaction = transaction
        self._window = window
        self._conditions = [list(map(index.locate, condition.values)) for condition in wanted.conditions]
        self._parts: dict[int, dict[int, bytes]] = defaultdict(dict)

    def segments(self) -> Iterator[tuple[int, set[int]]]:
        """The number of each segment that may hold a match, with the blocks that may."""
        first, last, start, end = self._window
        timed = (start, end) != ALL_TIME
        during = audit_index.segments(self._transaction, self._window) if timed else []
        edges = {each.number for each in during if each.earliest < start or each.latest >= end}
        numbers = [each.number for each in during] if timed else range(first, last + 1)
        for number in self._with_rarest() if self._conditions else numbers:
            blocks = set(range(SEGMENT // BLOCK))
            for places in self._conditions:
                blocks &= self._blocks_with(number, places)
            if blocks and number in edges:
                blocks &= index.blocks_during(self._part(number, index.TIMES_PART), start, end)
            yield number, blocks

    def _with_rarest(self) -> list[int]:
        found: set[int] = set()
        for part, checksum in self._conditions[0]:
            if part not in self._parts:
                self._parts[part] = audit_index.parts(self._transaction, self._window, part)
            found.update([number for number, data in self._parts[part].items() if checksum in data])
        return sorted(found)

    def _blocks_with(self, number: int, places: list[tuple[int, bytes]]) -> set[int]:
        hits: set[int] = set()
        for part, checksum in places:
            hits.update(index.blocks_with(self._part(number, part), checksum))
        return hits

    def _part(self, number: int, part: int) -> bytes:
        if number not in self._parts[part]:
            ahead = self._window._replace(first=number, last=number + _READ_AHEAD)
            self._parts[part] |= audit_index.parts(self._transaction, ahead, part)
        return self._parts[part].get(number, b"")
