"""The queries on the tree's hashes, checkpoints and retention."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa

from aacp_signer.store import audit_tables, tables
from aacp_signer.store.transaction import Transaction

_entries, _outcomes = tables.entries.c, tables.outcomes.c
_checkpoints, _cosignatures = audit_tables.checkpoints.c, audit_tables.cosignatures.c
_SUBTREES = {1: audit_tables.subtrees, 2: audit_tables.upper_subtrees}


def _between(key: sa.Column[int], *columns: sa.Column[bytes] | sa.Column[int]) -> sa.Executable:
    return sa.select(*columns).where(key >= sa.bindparam("start"), key < sa.bindparam("end")).order_by(key)


_HASHES = {level: _between(table.c.number, table.c.hash) for level, table in _SUBTREES.items()}
_HASHES[0] = _between(_entries.log_index, _entries.leaf_hash)
_ENTRIES = _between(_entries.log_index, *_entries)
_BODIES = _between(_entries.log_index, _entries.body)


class StoredEntry(NamedTuple):
    log_index: int
    body: bytes
    leaf_hash: bytes


class StoredCheckpoint(NamedTuple):
    size: int
    signed_at: float
    # With the cosignatures that it has so far.
    note: str


def entries(transaction: Transaction, start: int, end: int) -> list[StoredEntry]:
    rows = transaction.connection.execute(_ENTRIES, {"start": start, "end": end}).all()
    return list(map(StoredEntry._make, rows))


def bodies(transaction: Transaction, start: int, end: int) -> Sequence[bytes]:
    return transaction.connection.scalars(_BODIES, {"start": start, "end": end}).all()


def hashes(transaction: Transaction, level: int, start: int, end: int) -> bytes:
    """Those of the hashes in the range that are stored, concatenated. Level 0 is the leaves."""
    return b"".join(transaction.connection.scalars(_HASHES[level], {"start": start, "end": end}).all())


def next_number(transaction: Transaction, table: sa.Table) -> int:
    return int(
        transaction.connection.scalar(sa.select(sa.func.coalesce(sa.func.max(table.c.number) + 1, 0))) or 0
    )


def subtree_count(transaction: Transaction, level: int) -> int:
    return next_number(transaction, _SUBTREES[level])


def add_subtrees(transaction: Transaction, level: int, first: int, new: Sequence[bytes]) -> None:
    """Leaves out those that another replica has added meanwhile."""
    stored = subtree_count(transaction, level)
    if first <= stored and (rows := list(enumerate(new, first))[stored - first :]):
        transaction.database.insert_many(transaction.connection, _SUBTREES[level], rows)


def checkpoints_after(transaction: Transaction, size: int, limit: int) -> list[StoredCheckpoint]:
    query = audit_tables.checkpoints.select().where(_checkpoints.size > size).order_by(_checkpoints.size)
    rows = transaction.connection.execute(query.limit(limit)).all()
    if not rows:
        return []
    lines: dict[int, str] = defaultdict(str)
    cosigned = audit_tables.cosignatures.select().where(_cosignatures.size.between(rows[0][0], rows[-1][0]))
    for row in transaction.connection.execute(cosigned.order_by(_cosignatures.size, _cosignatures.witness)):
        lines[row.size] += row.line
    return [StoredCheckpoint(row.size, row.signed_at, row.note + lines[row.size]) for row in rows]


def checkpoint_at(transaction: Transaction, size: int) -> StoredCheckpoint | None:
    return next((found for found in checkpoints_after(transaction, size - 1, 1) if found.size == size), None)


def newest_checkpoint(transaction: Transaction) -> StoredCheckpoint | None:
    size = transaction.connection.scalar(sa.select(sa.func.max(_checkpoints.size)))
    return None if size is None else checkpoint_at(transaction, size)


def add_checkpoint(transaction: Transaction, checkpoint: StoredCheckpoint) -> StoredCheckpoint:
    """Returns the one of that size that was stored first."""
    if stored := checkpoint_at(transaction, checkpoint.size):
        return stored
    transaction.connection.execute(audit_tables.checkpoints.insert(), checkpoint._asdict())
    return checkpoint


def add_cosignature(transaction: Transaction, size: int, witness: str, line: str) -> None:
    """Keeps the first, since the earlier time proves more."""
    if _next_cosigned(transaction, witness, size - 1) != size:
        row = {"size": size, "witness": witness, "line": line}
        transaction.connection.execute(audit_tables.cosignatures.insert(), row)


def _next_cosigned(transaction: Transaction, witness: str, after: int) -> int | None:
    mine = sa.select(sa.func.min(_cosignatures.size)).where(_cosignatures.witness == witness)
    size: int | None = transaction.connection.scalar(mine.where(_cosignatures.size > after))
    return size


def first_witnessed(transaction: Transaction, index: int) -> list[StoredCheckpoint]:
    """For each witness that there ever was, the first checkpoint with this entry that it cosigned."""
    sizes, witness = set(), ""
    following = sa.select(sa.func.min(_cosignatures.witness))
    while witness := transaction.connection.scalar(following.where(_cosignatures.witness > witness)) or "":
        sizes.add(_next_cosigned(transaction, witness, index))
    found = (checkpoint_at(transaction, size) for size in sorted(filter(None, sizes)))
    return list(filter(None, found))


def purged_before(transaction: Transaction) -> int:
    return transaction.connection.scalar(audit_tables.retention.select()) or 0


def purge_evidence(transaction: Transaction, before_index: int) -> int:
    """Returns how many outcomes lost their evidence."""
    connection, start = transaction.connection, purged_before(transaction)
    if before_index <= start:
        return 0
    if connection.dialect.name == "sqlite":
        # Otherwise the bytes stay in the file's free space.
        connection.exec_driver_sql("PRAGMA secure_delete = ON")
    connection.execute(audit_tables.retention.delete())
    connection.execute(audit_tables.retention.insert(), {"before_index": before_index})
    kept = _outcomes.log_index.between(start, before_index - 1), _outcomes.evidence.is_not(None)
    return connection.execute(tables.outcomes.update().where(*kept).values(evidence=None)).rowcount


def forget_derived(transaction: Transaction) -> None:
    """For recovery: drops what is rebuilt from the entries, and what speaks of entries that are gone."""
    connection, size = transaction.connection, transaction.head.size
    for table in (*_SUBTREES.values(), audit_tables.index_segments, audit_tables.index_parts):
        connection.execute(table.delete())
    for table in (audit_tables.checkpoints, audit_tables.cosignatures):
        connection.execute(table.delete().where(table.c.size > size))
