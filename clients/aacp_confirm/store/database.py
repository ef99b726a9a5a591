"""The connection, its transactions and the schema."""

import os
import secrets
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from aacp_confirm.errors import FrontEndError, Problem

_SCHEMA_VERSION = 1
# secure_delete: what retention removes must not linger in free pages.
_PRAGMAS = ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "secure_delete=ON")

Row = TypeVar("Row")


class Database:
    def __init__(self, path: Path) -> None:
        self._lock = threading.RLock()
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        if not path.exists():
            # The archive holds the values of actions. SQLite gives its journals the same mode.
            os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
        try:
            self._open(path)
        except FrontEndError as error:
            raise FrontEndError(error.problem, f"{path}: {error}") from None

    def _open(self, path: Path) -> None:
        with self._locked():
            self._connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
            self._connection.row_factory = sqlite3.Row
            for pragma in _PRAGMAS:
                self._connection.execute(f"PRAGMA {pragma}")
        with self.transaction():
            self._require_schema()

    def _require_schema(self) -> None:
        (version,) = self.column("PRAGMA user_version")
        if version > _SCHEMA_VERSION:
            raise FrontEndError(Problem.STORE_UNAVAILABLE, "a newer aacp-signer wrote the database; upgrade")
        if version == 0:
            # executescript() would commit, and a crash could then leave half a schema.
            for statement in files(__package__).joinpath("schema.sql").read_text().split(";\n"):
                self.change(statement)
            self.insert("challenge_key", value=secrets.token_bytes(32))
            self.change(f"PRAGMA user_version = {_SCHEMA_VERSION}")

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except sqlite3.DatabaseError as error:
                raise FrontEndError(Problem.STORE_UNAVAILABLE, f"the database failed: {error}") from error

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Make the calls inside atomic and durable. An inner transaction joins the outer one."""
        with self._locked():
            if self._connection.in_transaction:
                yield
                return
            self._connection.execute("BEGIN IMMEDIATE")
            with self._connection:
                yield

    def _fetch(self, sql: str, values: tuple[object, ...]) -> list[sqlite3.Row]:
        with self._locked():
            return self._connection.execute(sql, values).fetchall()

    def rows(self, kind: type[Row], sql: str, *values: object) -> list[Row]:
        return [msgspec.convert(dict(row), kind, strict=False) for row in self._fetch(sql, values)]

    def row(self, kind: type[Row], sql: str, *values: object) -> Row | None:
        return next(iter(self.rows(kind, sql, *values)), None)

    def column(self, sql: str, *values: object) -> list[Any]:
        return [row[0] for row in self._fetch(sql, values)]

    def change(self, sql: str, *values: object) -> int:
        """Run a statement, and return how many rows it changed."""
        with self._locked():
            return self._connection.execute(sql, values).rowcount

    def insert(self, table: str, **columns: object) -> bool:
        """Add a row, unless one has the same key."""
        names, marks = ", ".join(columns), ", ".join("?" * len(columns))
        sql = f"INSERT INTO {table} ({names}) VALUES ({marks}) ON CONFLICT DO NOTHING"
        return self.change(sql, *columns.values()) == 1

    def empty_journal(self) -> None:
        """Deleted rows stay readable in both files until this is done. It gives way to a backup."""
        with self._locked():
            (patience,) = self.column("PRAGMA busy_timeout")
            self.column("PRAGMA busy_timeout = 0")
            try:
                self.column("PRAGMA wal_checkpoint(TRUNCATE)")
            finally:
                self.column(f"PRAGMA busy_timeout = {patience}")

    def close(self) -> None:
        with self._locked():
            self._connection.close()
