"""The queries on keys, callers, entries and outcomes."""

import secrets
from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple, TypeVar

import msgspec
import sqlalchemy as sa

from aacp_protocol.entries import Entry, encode_entry
from aacp_protocol.merkle import leaf_hash
from aacp_signer.config import convert, plain
from aacp_signer.store import tables
from aacp_signer.store.database import Database, Row
from aacp_signer.store.records import (
    Deployment,
    Head,
    History,
    IssuerRecord,
    KeyIntent,
    KeyRecord,
    State,
    Suspension,
    TrustKeyRecord,
)

Record = Deployment | IssuerRecord | History | KeyRecord | TrustKeyRecord | KeyIntent | Suspension
R = TypeVar("R", bound=Record)

_TABLES: dict[type, sa.Table] = {
    Deployment: tables.deployment,
    IssuerRecord: tables.issuers,
    History: tables.histories,
    KeyRecord: tables.keys,
    TrustKeyRecord: tables.trust_keys,
    KeyIntent: tables.key_intents,
    Suspension: tables.suspensions,
}

_outcomes, _entries, _keys = tables.outcomes.c, tables.entries.c, tables.keys.c
_NOTE_USE = (
    tables.keys.update()
    .where(_keys.kid == sa.bindparam("used"), _keys.last_used < sa.bindparam("at"))
    .values(last_used=sa.bindparam("at"))
)
# Look-ups come in a few sizes, so that the databases can keep each statement prepared.
_LOOKUP_SIZES = (1, 4, 16, 32, 64, 128, 256)
_ID_NAMES = [f"id{number}" for number in range(_LOOKUP_SIZES[-1])]


@cache
def _find_outcomes(size: int) -> sa.ClauseElement:
    return (
        sa.select(tables.outcomes, _entries.body)
        .outerjoin(tables.entries, _entries.log_index == _outcomes.log_index)
        .where(_outcomes.request_id.in_([sa.bindparam(name) for name in _ID_NAMES[:size]]))
    )


@cache
def _all_rows(kind: type[Record], order: str | None) -> sa.ClauseElement:
    """The record's fields, with JSON as text so that a row can be hashed."""
    table = _TABLES[kind]
    columns = (table.c[name] for name in kind.__struct_fields__)
    query = sa.select(
        *(sa.cast(each, sa.Text) if isinstance(each.type, sa.JSON) else each for each in columns)
    )
    return query.order_by(table.c[order]) if order else query


def _record(kind: type[R], row: Row) -> R:
    values = dict(zip(kind.__struct_fields__, row, strict=True))
    for column in _TABLES[kind].columns:
        if isinstance(column.type, sa.JSON):
            values[column.name] = msgspec.json.decode(values[column.name])
        elif isinstance(column.type, sa.Boolean):
            values[column.name] = bool(values[column.name])
    return convert(values, kind)


# The state is read again after every change, which alters only a few of its rows.
_remembered_record = lru_cache(16_384)(_record)


class Outcome(NamedTuple):
    log_index: int
    issuer: str
    request_id: bytes
    input_hash: bytes
    evidence: bytes | None
    entry: bytes


class Transaction:
    """Use the methods that write only inside `Store.write`, which holds the log head's lock."""

    def __init__(
        self,
        database: Database,
        connection: sa.Connection,
        head: Head,
        state: Callable[["Transaction"], State],
    ) -> None:
        self.database = database
        self.connection = connection
        self.head = head
        self._state = state

    def state(self) -> State:
        return self._state(self)

    def load_state(self) -> State:
        (deployment,) = self._load(Deployment)
        return State(
            version=self.head.version,
            epoch=self.head.epoch,
            deployment=deployment,
            issuers={issuer.name: issuer for issuer in self._load(IssuerRecord)},
            histories={history.issuer: history for history in self._load(History)},
            keys={key.kid: key for key in self._load(KeyRecord, "position")},
            trust_keys=self._load(TrustKeyRecord, "position"),
            intents=self._load(KeyIntent),
            suspensions={each.caller: each for each in self._load(Suspension, "suspended_at")},
        )

    def _load(self, kind: type[R], order: str | None = None) -> list[R]:
        key: Any = kind
        # Histories are too large to remember.
        read = _record if kind is History else _remembered_record
        return [read(key, row) for row in self.database.run(self.connection, _all_rows(key, order), {})]

    def save(self, record: Record) -> None:
        table, values = _TABLES[type(record)], msgspec.structs.asdict(record)
        values = {name: plain(v) if isinstance(v, msgspec.Struct) else v for name, v in values.items()}
        if not self.connection.execute(table.update().where(_identify(record)), values).rowcount:
            self.connection.execute(table.insert(), values)
        self.mark_changed()

    def delete(self, record: History | KeyIntent | Suspension) -> None:
        self.connection.execute(_TABLES[type(record)].delete().where(_identify(record)))
        self.mark_changed()

    def mark_changed(self) -> None:
        # Random rather than counted, so that no rollback or restore gives two states one version.
        self.head.version = secrets.randbits(63)

    def append(self, entry: Entry) -> int:
        """Add an entry to the log, and return its index."""
        body = encode_entry(entry)
        self.append_rows([(self.head.size, body, leaf_hash(body))])
        return self.head.size - 1

    def append_rows(self, entries: Sequence[Row], outcomes: Sequence[Row] = ()) -> None:
        """Add rows, in their tables' column order, whose indexes run on from `head.size`."""
        self.database.insert_many(self.connection, tables.entries, entries)
        if outcomes:
            self.database.insert_many(self.connection, tables.outcomes, outcomes)
        self.head.size += len(entries)

    def leaf_hash(self, log_index: int) -> bytes | None:
        query = sa.select(_entries.leaf_hash).where(_entries.log_index == log_index)
        return self.connection.scalars(query).first()

    def outcomes(self, request_ids: Sequence[bytes]) -> dict[tuple[str, bytes], Outcome]:
        """The outcomes that any issuer has for these ids, by issuer and id."""
        rows, most = [], _LOOKUP_SIZES[-1]
        for start in range(0, len(request_ids), most):
            ids = request_ids[start : start + most]
            size = _LOOKUP_SIZES[bisect_left(_LOOKUP_SIZES, len(ids))]
            values = dict.fromkeys(_ID_NAMES[:size], ids[0]) | dict(zip(_ID_NAMES, ids, strict=False))
            rows += self.database.run(self.connection, _find_outcomes(size), values)
        return {(outcome.issuer, outcome.request_id): outcome for outcome in map(Outcome._make, rows)}

    def note_use(self, kid: str, at: int) -> None:
        self.database.run(self.connection, _NOTE_USE, {"used": kid, "at": at})

    def last_used(self, kid: str) -> int:
        return self.connection.scalar(sa.select(_keys.last_used).where(_keys.kid == kid)) or 0


def _identify(record: Record) -> sa.ColumnElement[bool]:
    (column,) = _TABLES[type(record)].primary_key
    condition: sa.ColumnElement[bool] = column == getattr(record, column.name)
    return condition
