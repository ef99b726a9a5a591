"""Durable state: one set of queries for SQLite and PostgreSQL, on their drivers alone for a quick start."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Protocol

from aacp_client.verifier.errors import StateUnavailableError, TooManyPendingError
from aacp_client.verifier.state import Denial, IssuedRequest, PendingLimits
from aacp_protocol.encoding import digest
from aacp_protocol.request import parse_request

TIMEOUT = 10
"""Seconds after which a database that does not answer counts as unavailable."""

_SCHEMA = (
    """CREATE TABLE IF NOT EXISTS aacp_requests (
        request_id TEXT PRIMARY KEY, subject TEXT NOT NULL, request TEXT NOT NULL,
        open_until DOUBLE PRECISION NOT NULL, keep_until DOUBLE PRECISION NOT NULL,
        closed INTEGER NOT NULL DEFAULT 0)""",
    "CREATE INDEX IF NOT EXISTS aacp_open ON aacp_requests (open_until) WHERE closed = 0",
    "CREATE INDEX IF NOT EXISTS aacp_open_by_subject ON aacp_requests (subject, open_until) WHERE closed = 0",
    "CREATE INDEX IF NOT EXISTS aacp_kept ON aacp_requests (keep_until)",
    """CREATE TABLE IF NOT EXISTS aacp_denials (
        subject TEXT NOT NULL, action TEXT NOT NULL, denied_at DOUBLE PRECISION NOT NULL,
        PRIMARY KEY (subject, action))""",
)
_COUNT_OPEN = "SELECT count(*) FROM aacp_requests WHERE closed = 0 AND open_until >= ?"


class Connection(Protocol):
    """A connection in autocommit mode that takes `?` placeholders."""

    def execute(self, statement: str, values: Sequence[Any] = (), /) -> Any: ...

    def close(self) -> None: ...


class SqlState(ABC):
    def __init__(self, name: str, driver_error: type[Exception]) -> None:
        self._name = name
        self._driver_error = driver_error
        self._idle: deque[Connection] = deque()
        with self._transaction(self._BEGIN_ALONE) as db:
            for statement in _SCHEMA:
                db.execute(statement)
        # A server that forks its workers after importing the application must not share a connection.
        self.disconnect()

    _BEGIN_WRITE: str
    _BEGIN_ALONE: str
    """Begins a transaction that overlaps with no other one begun this way."""

    @abstractmethod
    def _connect(self) -> Connection: ...

    def add(self, issued: IssuedRequest, *, now: float, limits: PendingLimits) -> None:
        request = issued.request
        subject = _key(request.subject)
        with self._transaction(self._BEGIN_ALONE) as db:
            db.execute("DELETE FROM aacp_requests WHERE keep_until < ?", (now,))
            if db.execute(
                "SELECT 1 FROM aacp_requests WHERE request_id = ?", (request.request_id,)
            ).fetchall():
                return
            limits.require_room(
                total=db.execute(_COUNT_OPEN, (now,)).fetchone()[0],
                of_subject=db.execute(f"{_COUNT_OPEN} AND subject = ?", (now, subject)).fetchone()[0],
            )
            db.execute(
                "INSERT INTO aacp_requests (request_id, subject, request, open_until, keep_until)"
                " VALUES (?, ?, ?, ?, ?)",
                (
                    request.request_id,
                    subject,
                    request.canonical().decode(),
                    issued.open_until,
                    issued.keep_until,
                ),
            )

    def get(self, request_id: str) -> IssuedRequest | None:
        with self._transaction("BEGIN") as db:
            row = db.execute(
                "SELECT request, open_until, keep_until, closed FROM aacp_requests WHERE request_id = ?",
                (request_id,),
            ).fetchone()
        return None if row is None else IssuedRequest(parse_request(row[0]), row[1], row[2], bool(row[3]))

    def close(self, request_id: str, denial: Denial | None = None) -> bool:
        with self._transaction(self._BEGIN_WRITE) as db:
            closing = db.execute(
                "UPDATE aacp_requests SET closed = 1 WHERE request_id = ? AND closed = 0", (request_id,)
            )
            if closing.rowcount != 1:
                return False
            if denial is not None:
                db.execute(
                    "INSERT INTO aacp_denials (subject, action, denied_at) VALUES (?, ?, ?)"
                    " ON CONFLICT (subject, action) DO UPDATE SET denied_at = excluded.denied_at",
                    (_key(denial.subject), denial.action, denial.denied_at),
                )
        return True

    def denied_at(self, subject: str, action: str) -> float | None:
        with self._transaction("BEGIN") as db:
            row = db.execute(
                "SELECT denied_at FROM aacp_denials WHERE subject = ? AND action = ?", (_key(subject), action)
            ).fetchone()
        return None if row is None else float(row[0])

    def forget_denials(self, subject: str) -> None:
        with self._transaction(self._BEGIN_WRITE) as db:
            db.execute("DELETE FROM aacp_denials WHERE subject = ?", (_key(subject),))

    def disconnect(self) -> None:
        """Close idle connections. A later call opens new ones."""
        while db := self._take_idle():
            db.close()

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[Connection]:
        try:
            db = self._begin(begin)
            try:
                yield db
                db.execute("COMMIT")
            except TooManyPendingError:
                # A flood of refused requests must not also be a flood of new connections.
                db.execute("ROLLBACK")
                self._idle.append(db)
                raise
            except BaseException:
                db.close()  # Rolls back.
                raise
            self._idle.append(db)
        except self._driver_error as error:
            raise StateUnavailableError(
                f"cannot use the verifier's state in {self._name}: {error}"
            ) from error

    def _begin(self, begin: str) -> Connection:
        if db := self._take_idle():
            # An idle connection may have died with its server. It has done nothing yet, so take a new one.
            with suppress(self._driver_error):
                return _begun(db, begin)
        return _begun(self._connect(), begin)

    def _take_idle(self) -> Connection | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None


def _begun(db: Connection, begin: str) -> Connection:
    try:
        db.execute(begin)
    except BaseException:
        db.close()
        raise
    return db


def _key(subject: str) -> str:
    """Return a short key that any database can index, whatever characters the subject holds."""
    return digest(subject.encode())
