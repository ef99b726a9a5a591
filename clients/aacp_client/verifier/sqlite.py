"""State in a SQLite file: durable, and atomic among the processes of one machine."""

import os
import sqlite3
import time
from pathlib import Path

from aacp_client.verifier.errors import StateUnavailableError
from aacp_client.verifier.sql import TIMEOUT, Connection, SqlState


class SqliteState(SqlState):
    _BEGIN_WRITE = _BEGIN_ALONE = "BEGIN IMMEDIATE"

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path).absolute()
        try:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._path.touch(mode=0o600)
        except OSError as error:
            raise StateUnavailableError(f"cannot keep the verifier's state in {path}: {error}") from error
        super().__init__(str(path), sqlite3.Error)

    def _connect(self) -> Connection:
        db = sqlite3.connect(self._path, timeout=TIMEOUT, isolation_level=None, check_same_thread=False)
        _use_write_ahead_log(db)
        # A closed id must be on disk before the operation runs, or a power cut would let it run again.
        db.execute("PRAGMA synchronous = FULL")
        return db


def _use_write_ahead_log(db: sqlite3.Connection) -> None:
    """Wait for workers that start together on a new file: SQLite's own timeout does not cover this switch."""
    deadline = time.monotonic() + TIMEOUT
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
