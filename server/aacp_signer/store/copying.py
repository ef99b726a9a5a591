"""Copies a whole store between databases of either kind, in flat memory."""

import hashlib
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import msgspec
import sqlalchemy as sa

from aacp_protocol.reasons import RefusalError
from aacp_signer.errors import SetupError
from aacp_signer.store import audit_tables, tables
from aacp_signer.store.database import Database, Sqlite, driver

_ROWS = 2000
# The log head comes first, because every transaction takes that table first.
_TABLES = sorted(tables.metadata.tables.values(), key=lambda table: table is not tables.log_head)
# Those that grow with the log. Their columns are of the kinds that `insert_many` takes.
_LARGE = (tables.entries, tables.outcomes, audit_tables.subtrees, audit_tables.index_parts)

_encode = msgspec.msgpack.Encoder(order="sorted").encode


class Scratch(Sqlite):
    """A file that nothing else uses and that a failure discards, so it needs no journal."""

    pragmas = ("journal_mode=OFF", "synchronous=OFF", "cache_size=-32768")

    def __init__(self, path: Path) -> None:
        super().__init__(path, create=True)

    def require_sound_pages(self) -> None:
        with self.transaction(write=False) as connection:
            verdict = connection.exec_driver_sql("PRAGMA quick_check(1)").scalar_one()
        if verdict != "ok":
            raise SetupError(f"the store's file is damaged ({' '.join(verdict.split())})")


@contextmanager
def snapshot(database: Database) -> Iterator[sa.Connection]:
    """The store as of one commit, for however long. It holds up no writer."""
    with database.transaction(write=False) as connection:
        if connection.dialect.name == "postgresql":
            connection.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
            _allow_pauses(connection)
        yield connection


@contextmanager
def exclusively(database: Database) -> Iterator[sa.Connection]:
    """One transaction on a PostgreSQL database of today's schema, with every replica kept out."""
    database.migrate()
    with database.transaction(write=True) as connection:
        _allow_pauses(connection)
        database.lock_schema(connection)
        connection.exec_driver_sql(f"LOCK TABLE {tables.log_head.name} IN ACCESS EXCLUSIVE MODE")
        yield connection


def _allow_pauses(connection: sa.Connection) -> None:
    connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")


def deployment_id(connection: sa.Connection) -> str | None:
    """None if the tables are empty."""
    return connection.scalars(sa.select(tables.deployment.c.id)).first()


def save(source: sa.Connection, path: Path) -> None:
    """Write what `source` sees to a new SQLite file."""
    try:
        _save(source, path)
    except (sqlite3.Error, RefusalError) as error:
        cause = error.__cause__ if isinstance(error, RefusalError) else error
        cause = getattr(cause, "orig", cause)
        # Left as they are, these would be reported as a failure of the store that is copied.
        if getattr(cause, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
            raise SetupError(f"cannot copy the store to {path} ({cause}); is there room for it?") from error
        raise


def _save(source: sa.Connection, path: Path) -> None:
    with closing(Scratch(path)) as target:
        if source.dialect.name == "sqlite":
            with closing(sqlite3.connect(path)) as file:
                driver(source).backup(file)
            return
        target.migrate()
        with target.transaction(write=True) as connection:
            _copy(source, target, connection)


def overwrite(source: sa.Connection, target: Database, connection: sa.Connection) -> None:
    """Replace the rows of a PostgreSQL database, held by `exclusively`, and read them back."""
    connection.exec_driver_sql(f"TRUNCATE {', '.join(table.name for table in _TABLES)}")
    _copy(source, target, connection)
    for table in _TABLES:
        if _digest(source, table) != _digest(connection, table):
            raise SetupError(f"the copy of table {table.name} differs from the original, and was discarded")
    # Without statistics the planner would scan the new tables.
    connection.exec_driver_sql(f"ANALYZE {', '.join(table.name for table in _TABLES)}")


def _copy(source: sa.Connection, target: Database, connection: sa.Connection) -> None:
    for table in _TABLES:
        for rows in _pages(source, table):
            if table in _LARGE:
                target.insert_many(connection, table, rows)
            else:
                names = table.columns.keys()
                connection.execute(table.insert(), [dict(zip(names, row, strict=True)) for row in rows])


def _pages(connection: sa.Connection, table: sa.Table) -> Iterator[Sequence[tuple[Any, ...]]]:
    with connection.execute(table.select().execution_options(yield_per=_ROWS)) as result:
        for rows in result.partitions(_ROWS):
            yield list(map(tuple, rows))


def _digest(connection: sa.Connection, table: sa.Table) -> int:
    """A sum, since the two databases give rows in different orders."""
    return sum(
        int.from_bytes(hashlib.sha256(_encode(row)).digest())
        for rows in _pages(connection, table)
        for row in rows
    )
