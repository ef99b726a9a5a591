"""Dialogs: one request each, from its submission to its place in the archive.

A dialog is *open* until it gets a decision or a reason why there is none. It is then *closed*, and
*settled* once the signer has been told. Each step is one conditional UPDATE, so of two that race one wins.
"""

from typing import Literal

import msgspec

from aacp_confirm.store.database import Database
from aacp_protocol.evidence import Decision, Format
from aacp_protocol.status import UnobtainableReason

State = Literal["pending", "signing", "confirmed", "denied", "unobtainable"]

_PURGE_BATCH = 500


class Summary(msgspec.Struct, frozen=True, kw_only=True):
    """A dialog without its documents, which may be large."""

    request_id: str
    link: str
    agent_id: int
    agent_name: str
    subject: str
    out_of_band: bool
    created_at: float
    deadline: float
    decision: Decision | None = None
    reason: UnobtainableReason | None = None
    closed_at: float | None = None
    evidence: str | None = None
    status: str | None = None

    @property
    def state(self) -> State:
        if self.evidence and self.decision:
            return self.decision
        if self.status:
            return "unobtainable"
        return "signing" if self.decision else "pending"

    @property
    def answered(self) -> bool:
        """Whether the agent can have its final answer."""
        return bool(self.evidence or self.status)


class Dialog(Summary, frozen=True, kw_only=True):
    nonce: str
    format: Format
    min_loa: int  # To accept: the request's or the issuer's, whichever is higher.
    request: bytes
    descriptor: bytes
    rendering: bytes
    notified_by: str | None = None
    decided_at: float | None = None
    loa: int | None = None
    proof: bytes | None = None
    evidence_digest: str | None = None
    signer_error: str | None = None
    settled_at: float | None = None


_SUMMARIES = f"SELECT {', '.join(Summary.__struct_fields__)} FROM dialogs"


class Dialogs:
    def __init__(self, database: Database) -> None:
        self._db = database

    def add(self, dialog: Dialog) -> None:
        self._db.insert("dialogs", **msgspec.structs.asdict(dialog))

    def get(self, request_id: str) -> Dialog | None:
        return self._db.row(Dialog, "SELECT * FROM dialogs WHERE request_id = ?", request_id)

    def at_link(self, link: str, subject: str) -> Dialog | None:
        return self._db.row(Dialog, "SELECT * FROM dialogs WHERE link = ? AND subject = ?", link, subject)

    def summary(self, request_id: str) -> Summary | None:
        return self._db.row(Summary, f"{_SUMMARIES} WHERE request_id = ?", request_id)

    def latest(self, subject: str | None, limit: int) -> list[Summary]:
        if subject is None:
            return self._db.rows(Summary, f"{_SUMMARIES} ORDER BY rowid DESC LIMIT ?", limit)
        sql = f"{_SUMMARIES} WHERE subject = ? ORDER BY created_at DESC LIMIT ?"
        return self._db.rows(Summary, sql, subject, limit)

    def open_in_band(self, subject: str, now: float) -> list[Summary]:
        where = "closed_at IS NULL AND deadline > ? AND subject = ? AND NOT out_of_band"
        return self._db.rows(Summary, f"{_SUMMARIES} INDEXED BY dialogs_open WHERE {where}", now, subject)

    def nth_latest(self, column: Literal["agent_id", "subject"], value: object, n: int) -> float | None:
        """When the agent's or the user's nth most recent dialog was submitted."""
        sql = f"SELECT created_at FROM dialogs WHERE {column} = ? ORDER BY created_at DESC LIMIT 1 OFFSET ?"
        return next(iter(self._db.column(sql, value, n - 1)), None)

    def awaiting_notice(self) -> list[str]:
        where = "closed_at IS NULL AND out_of_band AND notified_by IS NULL"
        return self._db.column(f"SELECT request_id FROM dialogs WHERE {where}")

    def awaiting_answer(self) -> list[str]:
        """Closed dialogs that have neither evidence nor a status yet."""
        where = "settled_at IS NULL AND status IS NULL AND closed_at IS NOT NULL"
        return self._db.column(f"SELECT request_id FROM dialogs WHERE {where}")

    def awaiting_report(self, limit: int) -> list[str]:
        """Dialogs whose status the agent has and the signer lacks."""
        where = "settled_at IS NULL AND status IS NOT NULL"
        return self._db.column(f"SELECT request_id FROM dialogs WHERE {where} LIMIT ?", limit)

    def decide(self, request_id: str, decision: Decision, loa: int, proof: bytes, now: float) -> None:
        changes = {"decision": decision, "loa": loa, "proof": proof, "decided_at": now, "closed_at": now}
        self._update(request_id, "closed_at IS NULL", **changes)

    def close(self, request_id: str, reason: UnobtainableReason, now: float) -> None:
        self._close_where("request_id = ?", request_id, reason, now)

    def close_overdue(self, now: float) -> None:
        self._close_where("deadline <= ?", now, "dialog-expired", now)

    def close_for_user(self, subject: str, now: float) -> None:
        self._close_where("subject = ?", subject, "user-unreachable", now)

    def close_for_agent(self, agent_id: int, now: float) -> None:
        self._close_where("agent_id = ?", agent_id, "cs-error", now)

    def abandon_confirmation(self, request_id: str) -> None:
        """Give up on a confirmation's signature. There is no such step for a denial."""
        self._update(request_id, "decision = 'confirmed' AND evidence IS NULL", reason="cs-error")

    def record_notice(self, request_id: str, mode: str) -> None:
        self._update(request_id, "notified_by IS NULL", notified_by=mode)

    def record_signer_error(self, request_id: str, error: str) -> None:
        self._update(request_id, "settled_at IS NULL", signer_error=error)

    def record_evidence(self, request_id: str, evidence: str, digest: str, now: float) -> None:
        changes = {"evidence": evidence, "evidence_digest": digest, "settled_at": now}
        self._update(request_id, "evidence IS NULL AND reason IS NULL", **changes)

    def record_status(self, request_id: str, status: str) -> None:
        self._update(request_id, "status IS NULL AND reason IS NOT NULL", status=status)

    def record_reported(self, request_id: str, now: float) -> None:
        self._update(request_id, "status IS NOT NULL", settled_at=now)

    def purge(self, settled_before: float) -> bool:
        """Delete a batch, small enough not to hold up a decision. Return whether more may remain."""
        sql = "DELETE FROM dialogs WHERE rowid IN (SELECT rowid FROM dialogs WHERE settled_at < ? LIMIT ?)"
        deleted = self._db.change(sql, settled_before, _PURGE_BATCH)
        self._db.empty_journal()
        return deleted == _PURGE_BATCH

    def _close_where(self, condition: str, value: object, reason: UnobtainableReason, now: float) -> None:
        sql = f"UPDATE dialogs SET reason = ?, closed_at = ? WHERE closed_at IS NULL AND {condition}"
        self._db.change(sql, reason, now, value)

    def _update(self, request_id: str, condition: str, **changes: object) -> None:
        assignments = ", ".join(f"{name} = ?" for name in changes)
        sql = f"UPDATE dialogs SET {assignments} WHERE request_id = ? AND {condition}"
        self._db.change(sql, *changes.values(), request_id)
