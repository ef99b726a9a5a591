"""Signed-in browsers. A session lets its user read requests, never decide one."""

from aacp_confirm.store.database import Database
from aacp_confirm.tokens import new_token, token_digest


class Sessions:
    def __init__(self, database: Database) -> None:
        self._db = database
        self.challenge_key: bytes = database.column("SELECT value FROM challenge_key")[0]

    def begin(self, passkey_id: str, expires_at: float) -> str:
        token = new_token()
        self._db.insert(
            "sessions", token_digest=token_digest(token), passkey_id=passkey_id, expires_at=expires_at
        )
        return token

    def subject(self, token: str, now: float) -> str | None:
        sql = (
            "SELECT subject FROM sessions JOIN passkeys ON passkeys.id = passkey_id"
            " WHERE token_digest = ? AND expires_at > ?"
        )
        return next(iter(self._db.column(sql, token_digest(token), now)), None)

    def end(self, token: str) -> None:
        self._db.change("DELETE FROM sessions WHERE token_digest = ?", token_digest(token))

    def spend(self, challenge: bytes, expires_at: float) -> bool:
        """Return whether this is the challenge's first use."""
        return self._db.insert("spent_challenges", challenge=challenge, expires_at=expires_at)

    def purge(self, now: float) -> None:
        for table in ("sessions", "spent_challenges"):
            self._db.change(f"DELETE FROM {table} WHERE expires_at < ?", now)
