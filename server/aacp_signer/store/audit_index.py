"""The queries of a search. `audit/index.py` describes what the rows hold."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import sqlalchemy as sa

from aacp_signer.store import tables
from aacp_signer.store.audit import StoredEntry, next_number
from aacp_signer.store.audit_tables import index_parts, index_segments
from aacp_signer.store.transaction import Transaction

PARTS = 65
RANGES_PER_QUERY = 16

_segments, _parts, _entries = index_segments.c, index_parts.c, tables.entries.c
_IN_WINDOW = (
    _segments.number.between(sa.bindparam("first"), sa.bindparam("last")),
    _segments.latest >= sa.bindparam("start_time"),
    _segments.earliest < sa.bindparam("end_time"),
)
_SEGMENTS = index_segments.select().where(*_IN_WINDOW).order_by(_segments.number)
# A subquery rather than a join, so that no planner can choose to scan the parts.
_PART = sa.select(_parts.data).where(_parts.number == _segments.number * PARTS + sa.bindparam("part"))
_PARTS = sa.select(_segments.number, _PART.scalar_subquery()).where(*_IN_WINDOW)


class Segment(NamedTuple):
    number: int
    earliest: float
    latest: float


class Window(NamedTuple):
    """The segments from `first` to `last` that reach into a time range."""

    first: int
    last: int
    start_time: float
    end_time: float


def segment_count(transaction: Transaction) -> int:
    return next_number(transaction, index_segments)


def add_segment(transaction: Transaction, segment: Segment, parts: Sequence[bytes]) -> None:
    """Does nothing if another replica was quicker."""
    if segment_count(transaction) == segment.number:
        transaction.connection.execute(index_segments.insert(), segment._asdict())
        rows = list(enumerate(parts, segment.number * PARTS))
        transaction.database.insert_many(transaction.connection, index_parts, rows)


def segments(transaction: Transaction, window: Window) -> list[Segment]:
    return list(map(Segment._make, transaction.connection.execute(_SEGMENTS, window._asdict()).all()))


def parts(transaction: Transaction, window: Window, part: int) -> dict[int, bytes]:
    """The same part of each segment, by the segment's number."""
    rows = transaction.connection.execute(_PARTS, {**window._asdict(), "part": part}).all()
    return {number: data or b"" for number, data in rows}


@cache
def _containing(dialect: str) -> sa.Executable:
    position = sa.func.instr if dialect == "sqlite" else sa.func.pg_catalog.position
    ranges = (
        _entries.log_index.between(sa.bindparam(f"first{n}"), sa.bindparam(f"last{n}"))
        for n in range(RANGES_PER_QUERY)
    )
    needle = sa.bindparam("needle", type_=sa.LargeBinary)
    # No ORDER BY: it would tempt the planner to walk the whole table in order.
    return tables.entries.select().where(sa.or_(*ranges), position(_entries.body, needle) > 0)


def entries_containing(transaction: Transaction, ranges: Sequence[range], needle: bytes) -> list[StoredEntry]:
    parameters: dict[str, int | bytes] = {"needle": needle}
    for n, span in enumerate([*ranges, *[range(0)] * (RANGES_PER_QUERY - len(ranges))]):
        parameters[f"first{n}"], parameters[f"last{n}"] = span.start, span.stop - 1
    rows = transaction.connection.execute(_containing(transaction.connection.dialect.name), parameters).all()
    return sorted(map(StoredEntry._make, rows))
