"""The people who confirm: their passkeys, their addresses and their enrolment links."""

import secrets

import msgspec

from aacp_confirm.errors import FrontEndError, Problem
from aacp_confirm.store.database import Database
from aacp_confirm.tokens import new_token, token_digest


class Passkey(msgspec.Struct, frozen=True):
    id: str
    subject: str
    public_key: bytes
    sign_count: int
    synced: bool
    created_at: float
    used_at: float | None = None


class Address(msgspec.Struct, frozen=True):
    mode: str
    address: str


class Invitation(msgspec.Struct, frozen=True):
    subject: str
    handle: bytes
    token_digest: str
    return_url: str | None


class Users:
    def __init__(self, database: Database) -> None:
        self._db = database

    def subjects(self) -> list[str]:
        return self._db.column("SELECT subject FROM users ORDER BY subject")

    def require(self, subject: str) -> None:
        if not self._db.column("SELECT 1 FROM users WHERE subject = ?", subject):
            raise FrontEndError(Problem.NOT_FOUND, "no user has that subject; see `user list`")

    def remove(self, subject: str) -> None:
        self.require(subject)
        self._db.change("DELETE FROM users WHERE subject = ?", subject)

    def invite(self, subject: str, expires_at: float, return_url: str | None = None) -> str:
        """Create the user if need be, and return an enrolment token that replaces any earlier one."""
        token = new_token()
        with self._db.transaction():
            self._db.insert("users", subject=subject, handle=secrets.token_bytes(32))
            self.end_invitation(subject)
            self._db.insert(
                "invitations",
                subject=subject,
                token_digest=token_digest(token),
                expires_at=expires_at,
                return_url=return_url,
            )
        return token

    def invitation(self, token: str, now: float) -> Invitation:
        sql = "SELECT * FROM invitations JOIN users USING (subject) WHERE token_digest = ? AND expires_at > ?"
        if invitation := self._db.row(Invitation, sql, token_digest(token), now):
            return invitation
        raise FrontEndError(Problem.NOT_FOUND, "This link has been used or has expired. Ask for a new one.")

    def end_invitation(self, subject: str) -> None:
        self._db.change("DELETE FROM invitations WHERE subject = ?", subject)

    def passkeys(self, subject: str) -> list[Passkey]:
        return self._db.rows(Passkey, "SELECT * FROM passkeys WHERE subject = ? ORDER BY created_at", subject)

    def passkey(self, passkey_id: str) -> Passkey | None:
        return self._db.row(Passkey, "SELECT * FROM passkeys WHERE id = ?", passkey_id)

    def add_passkey(self, passkey: Passkey) -> None:
        if not self._db.insert("passkeys", **msgspec.structs.asdict(passkey)):
            raise FrontEndError(Problem.CONFLICT, "That passkey is already enrolled.")

    def record_use(self, passkey: Passkey) -> None:
        sql = "UPDATE passkeys SET sign_count = ?, synced = ?, used_at = ? WHERE id = ?"
        self._db.change(sql, passkey.sign_count, passkey.synced, passkey.used_at, passkey.id)

    def remove_passkey(self, passkey_id: str) -> None:
        """The sessions that the passkey began end with it."""
        if not self._db.change("DELETE FROM passkeys WHERE id = ?", passkey_id):
            raise FrontEndError(Problem.NOT_FOUND, "no passkey has that id; see `user list`")

    def addresses(self, subject: str) -> list[Address]:
        return self._db.rows(Address, "SELECT * FROM addresses WHERE subject = ? ORDER BY mode", subject)

    def set_address(self, subject: str, mode: str, address: str) -> None:
        with self._db.transaction():
            self.require(subject)
            self._db.change("INSERT OR REPLACE INTO addresses VALUES (?, ?, ?)", subject, mode, address)

    def remove_address(self, subject: str, mode: str) -> None:
        if not self._db.change("DELETE FROM addresses WHERE subject = ? AND mode = ?", subject, mode):
            raise FrontEndError(
                Problem.NOT_FOUND, "no such user has an address for that mode; see `user list`"
            )
