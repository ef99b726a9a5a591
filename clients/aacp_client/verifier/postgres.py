"""State in PostgreSQL, for a fleet. psycopg is loaded only when this state is used."""

from collections.abc import Sequence
from typing import Any

from aacp_client.verifier.errors import StateUnavailableError
from aacp_client.verifier.sql import TIMEOUT, Connection, SqlState

_LOCK = int.from_bytes(b"aacp-vfy")


class PostgresState(SqlState):
    # Closing relies on a second writer waiting and then seeing the first one's row, whatever the default is.
    _BEGIN_WRITE = "BEGIN ISOLATION LEVEL READ COMMITTED"
    _BEGIN_ALONE = f"{_BEGIN_WRITE}; SELECT pg_advisory_xact_lock({_LOCK})"

    def __init__(self, url: str) -> None:
        try:
            import psycopg
        except ImportError as error:
            raise StateUnavailableError("PostgreSQL needs an extra: install aacp-signer[postgres]") from error
        self._url = url
        super().__init__("PostgreSQL", psycopg.Error)

    def _connect(self) -> Connection:
        return _PostgresConnection(self._url)


class _PostgresConnection:
    def __init__(self, url: str) -> None:
        import psycopg

        self._db = psycopg.connect(
            url, autocommit=True, connect_timeout=TIMEOUT, tcp_user_timeout=TIMEOUT * 1000
        )
        self.execute(f"SET statement_timeout = '{TIMEOUT}s'")
        # A worker that freezes while it holds the lock must not stop the fleet.
        self.execute(f"SET idle_in_transaction_session_timeout = '{TIMEOUT}s'")
        # A closed id that a crash can undo would let an operation run twice.
        self.execute(
            "SELECT set_config('synchronous_commit', 'on', false)"
            " WHERE current_setting('synchronous_commit') = 'off'"
        )

    def execute(self, statement: str, values: Sequence[Any] = (), /) -> Any:
        return self._db.execute(statement.replace("?", "%s"), values or None, prepare=False)

    def close(self) -> None:
        self._db.close()
