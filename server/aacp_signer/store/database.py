"""What differs between SQLite and PostgreSQL: connecting, locking, the clock and bulk inserts."""

import os
import re
import shutil
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import sqlalchemy as sa
from sqlalchemy.sql.compiler import SQLCompiler

from aacp_protocol.reasons import Reason, RefusalError
from aacp_signer.config import Config
from aacp_signer.errors import SetupError
from aacp_signer.files import file_lock
from aacp_signer.store.sqlite_file import SqliteFile

Row = tuple[Any, ...]

_MIN_FREE_BYTES = 16 << 20
_ROWS_PER_INSERT = 64
_MIGRATION_LOCK = 0x41414350
# Given a password with a bare "@" or "/", libpq takes a part of it for the host, which errors then quote.
_UNAMBIGUOUS_URL = re.compile(r"postgres(ql)?://([^@/]*@)?[^@?]*(\?.*)?")


class Database(ABC):
    # The database server's time in epoch seconds, or null where it shares our clock.
    clock: sa.ColumnElement[Any]

    def __init__(self, engine: sa.Engine) -> None:
        self.engine = engine
        self._driver_error: type[Exception] = engine.dialect.loaded_dbapi.Error
        # The connection used last. A trip through the pool costs as much as a small commit's statements.
        self._kept: list[sa.Connection] = []

    @contextmanager
    def transaction(self, *, write: bool) -> Iterator[sa.Connection]:
        """Commits on leaving. After `STORE_UNAVAILABLE` the commit may or may not have happened."""
        try:
            with self._writer_queue() if write else nullcontext():
                connection = self._take_connection()
                try:
                    self._begin(connection, write=write)
                    yield connection
                    _owner(connection).commit()
                except BaseException as error:
                    self._abandon(connection, error)
                    raise
            self._keep(connection)
        except (sa.exc.DBAPIError, sa.exc.TimeoutError, self._driver_error) as error:
            raise _unavailable(getattr(error, "orig", error)) from error
        except OSError as error:
            raise _unavailable(error.strerror or type(error).__name__) from error

    def _take_connection(self) -> sa.Connection:
        try:
            return self._kept.pop()
        except IndexError:
            return self.engine.connect()

    def _abandon(self, connection: sa.Connection, error: BaseException) -> None:
        sound = False
        try:
            if not (connection.invalidated or isinstance(error, sa.exc.DBAPIError | self._driver_error)):
                # The pool would do it too, but would log a failure with its traceback and not raise it.
                _owner(connection).rollback()
                sound = True
        finally:
            if not sound:
                connection.invalidate()
            connection.close()

    def _keep(self, connection: sa.Connection) -> None:
        if self._kept:
            connection.close()
        else:
            self._kept.append(connection)

    def run(
        self, connection: sa.Connection, statement: sa.ClauseElement, values: Mapping[str, object]
    ) -> list[Row]:
        """Run a long-lived statement straight on the driver, for the few that every commit needs.

        SQLAlchemy's own execution costs several times what they do. No value is converted either way.
        """
        text, order = _compiled(statement, self.engine.dialect)
        cursor = driver(connection).execute(text, [values[name] for name in order] if order else values)
        return list(cursor.fetchall()) if cursor.description else []

    def revision(self) -> str | None:
        """The last migration applied, or None for an empty database."""
        with self.transaction(write=False) as connection:
            if not sa.inspect(connection).has_table("alembic_version"):
                return None
            version = sa.table("alembic_version", sa.column("version_num", sa.Text))
            return connection.scalars(sa.select(version.c.version_num)).first()

    def migrate(self, target: str = "head") -> None:
        from alembic import command, config, util

        settings = config.Config()
        settings.set_main_option("script_location", "aacp_signer.store:migrations")
        with self.transaction(write=True) as connection:
            # Otherwise Alembic would commit on its own.
            connection.begin()
            self.lock_schema(connection)
            settings.attributes["connection"] = connection
            try:
                command.upgrade(settings, target)
            except util.CommandError as error:
                raise SetupError(f"the store was written by a newer aacp-signer ({error})") from error

    def close(self) -> None:
        while self._kept:
            self._kept.pop().close()
        self.engine.dispose()

    def _writer_queue(self) -> AbstractContextManager[None]:
        return nullcontext()

    def _begin(self, connection: sa.Connection, *, write: bool) -> None:  # noqa: B027
        """Start the transaction, where the driver does not."""

    def lock_schema(self, connection: sa.Connection) -> None:  # noqa: B027
        """Keep other writers out of a transaction that cannot lock the log head, as there is none yet."""

    def require_room(self) -> None:  # noqa: B027
        """Raise if the disk is about to fill, where we can see it."""

    @abstractmethod
    def insert_many(self, connection: sa.Connection, table: sa.Table, rows: Sequence[Row]) -> None:
        """Insert rows of integers, text and bytes, in column order, by the driver's quickest means."""


@lru_cache(128)
def _compiled(statement: sa.ClauseElement, dialect: sa.Dialect) -> tuple[str, list[str] | None]:
    """The SQL, and the order of its parameters where the driver takes them by position."""
    compiled = statement.compile(dialect=dialect)
    assert isinstance(compiled, SQLCompiler)
    return compiled.string, compiled.positiontup


def _unavailable(cause: str | BaseException) -> RefusalError:
    line = str(cause).partition("\n")[0]
    return RefusalError(Reason.STORE_UNAVAILABLE, f"The store failed ({line}). Retry the call unchanged.")


class _CannotConnectError(RefusalError):
    """Callers get its `message`. The cause names the host and the user, so it is for logs and commands."""

    def __str__(self) -> str:
        # A copy from another process has no cause.
        return _unavailable(self.__cause__).message if self.__cause__ else self.message


def driver(connection: sa.Connection) -> Any:
    return connection.connection.dbapi_connection


def _owner(connection: sa.Connection) -> Any:
    """What ends the transaction. SQLAlchemy knows of it only if it has run a statement in it."""
    return connection if connection.in_transaction() else driver(connection)


class Sqlite(Database):
    clock = sa.null()
    pragmas: tuple[str, ...] = (
        "journal_mode=WAL",
        "synchronous=FULL",
        "fullfsync=ON",
        "journal_size_limit=67108864",
        # A checkpoint writes each page once, however often it changed, so fewer are cheaper.
        "wal_autocheckpoint=4096",
    )

    def __init__(self, path: Path, *, create: bool = False) -> None:
        self.path = path
        if create:
            path.parent.mkdir(parents=True, exist_ok=True)
            # SQLite gives its journal files the mode of the database.
            path.touch(mode=0o600)
        elif not path.exists():
            raise SetupError(f"there is no store at {path}; run `aacp-signer init` first")
        self._lock_path = Path(f"{path}.lock")
        self._inode = path.stat().st_ino
        self.shared_lock: BinaryIO | None = None
        super().__init__(
            sa.create_engine(
                "sqlite://",
                creator=self._connect,
                poolclass=sa.QueuePool,
                max_overflow=-1,
                pool_use_lifo=True,
            )
        )

    def close(self) -> None:
        super().close()
        if self.shared_lock:
            self.shared_lock.close()

    def _connect(self) -> sqlite3.Connection:
        # mode=rw: a store that has been moved away must not come back empty.
        uri = f"{self.path.absolute().as_uri()}?mode=rw"
        connection = sqlite3.connect(uri, uri=True, timeout=5, isolation_level=None, check_same_thread=False)
        for pragma in self.pragmas:
            connection.execute(f"PRAGMA {pragma}")
        return connection

    def _writer_queue(self) -> AbstractContextManager[None]:
        # SQLite's own busy handler polls with sleeps. A file lock wakes the next writer at once.
        return file_lock(self._lock_path)

    def _begin(self, connection: sa.Connection, *, write: bool) -> None:
        # SQLite would go on committing to a file that has no name any more.
        if write and self.path.stat().st_ino != self._inode:
            raise _unavailable("its file was replaced while in use")
        driver(connection).execute("BEGIN IMMEDIATE" if write else "BEGIN")

    def require_room(self) -> None:
        # Small writes go on succeeding on a full disk for as long as they reuse the journal's blocks.
        if shutil.disk_usage(self.path.parent).free < _MIN_FREE_BYTES:
            raise _unavailable("its disk is full")

    def insert_many(self, connection: sa.Connection, table: sa.Table, rows: Sequence[Row]) -> None:
        # Many rows in a statement are quicker than `executemany`. A few sizes keep the statements prepared.
        execute, start = driver(connection).execute, 0
        while left := len(rows) - start:
            count = min(1 << (left.bit_length() - 1), _ROWS_PER_INSERT)
            execute(_insert(table, count), [*chain.from_iterable(rows[start : start + count])])
            start += count


@lru_cache(128)
def _insert(table: sa.Table, count: int) -> str:
    row = f"({','.join('?' * len(table.columns))})"
    # OR FAIL spares SQLite a journal for the statement. A failure ends the whole transaction anyway.
    return f"INSERT OR FAIL INTO {table.name} VALUES {','.join([row] * count)}"


class Postgres(Database):
    clock = sa.cast(sa.extract("epoch", sa.func.clock_timestamp()), sa.Double)

    def __init__(self, url: str, setting: str = "store.url") -> None:
        try:
            import psycopg
        except ImportError:
            raise SetupError("PostgreSQL needs the `postgres` extra of aacp-signer") from None
        if not _UNAMBIGUOUS_URL.fullmatch(url):
            raise SetupError(
                f"{setting} is not a valid PostgreSQL URL. In a name or password, write @ as %40 and / as %2F"
            )
        try:
            given = psycopg.conninfo.conninfo_to_dict(url)
        except (psycopg.ProgrammingError, UnicodeError):
            # The driver's message quotes the URL, which may hold a password.
            raise SetupError(f"{setting} is not a valid PostgreSQL URL") from None
        # For messages, so without the password.
        self.name = (
            f"postgresql://{given.get('host', '')}:{given.get('port', 5432)}/{given.get('dbname', '')}"
        )
        # A server that vanishes without closing the connection must not hang us.
        defaults = {
            "connect_timeout": 3,
            "tcp_user_timeout": 5000,
            "keepalives_idle": 2,
            "keepalives_interval": 1,
        }
        self._parameters: dict[str, Any] = defaults | {"application_name": "aacp-signer"} | given
        super().__init__(
            sa.create_engine(
                "postgresql+psycopg://",
                creator=self._connect,
                pool_size=4,
                max_overflow=12,
                pool_use_lifo=True,
            )
        )

    def _connect(self) -> Any:
        import psycopg

        try:
            connection = psycopg.connect(**self._parameters, autocommit=True)
        except psycopg.Error as error:
            raise _CannotConnectError(*_unavailable("it cannot be reached").args) from error
        # A frozen replica must not keep the log head locked, and an acknowledged commit must be on disk.
        connection.execute(
            "SET lock_timeout = '10s'; SET idle_in_transaction_session_timeout = '5s';"
            "SET default_transaction_isolation = 'read committed';"
            # A scan planned while the log was small would be kept, prepared, as it grows.
            "SET enable_seqscan = off; SET jit = off; SET plan_cache_mode = force_generic_plan;"
            "SELECT set_config('synchronous_commit', 'on', false) "
            "WHERE current_setting('synchronous_commit') IN ('off', 'local')"
        )
        connection.autocommit = False
        return connection

    def lock_schema(self, connection: sa.Connection) -> None:
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))

    def insert_many(self, connection: sa.Connection, table: sa.Table, rows: Sequence[Row]) -> None:
        types = [column.type.compile(self.engine.dialect).lower() for column in table.columns]
        with driver(connection).cursor().copy(f"COPY {table.name} FROM STDIN (FORMAT BINARY)") as copy:
            copy.set_types(types)
            for row in rows:
                copy.write_row(row)


def open_database(config: Config, *, create: bool = False) -> Database:
    os.makedirs(config.state_dir, mode=0o700, exist_ok=True)
    if config.store.url:
        return Postgres(config.store.url)
    file = SqliteFile(config.sqlite_path)
    file.require_not_moved()
    database = Sqlite(file.path, create=create)
    database.shared_lock = file.share()
    return database
