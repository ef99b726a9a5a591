"""What an operator does. It works on the database, whether or not the server is running."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import msgspec

from aacp_confirm.config import Config, secure_url
from aacp_confirm.errors import FrontEndError, Problem
from aacp_confirm.store import Store
from aacp_confirm.store.dialogs import Dialog, Summary
from aacp_protocol.encoding import format_time
from aacp_protocol.errors import InputError, require_size
from aacp_protocol.limits import MAX_STRING_BYTES
from aacp_protocol.request import parse_request_id

Record = dict[str, Any]

DAY = 86_400


class Admin:
    def __init__(self, config: Config, clock: Callable[[], float] = time.time) -> None:
        self._config = config
        self._clock = clock
        self._store = Store(config.database)

    def close(self) -> None:
        self._store.close()

    def invite(self, subject: str, valid_for: float = DAY, return_url: str | None = None) -> str:
        """Return a one-time enrolment link."""
        _require_text("subject", subject)
        token = self._store.users.invite(subject, self._clock() + valid_for, _checked_url(return_url))
        return self._config.enrolment_url(token)

    def set_address(self, subject: str, mode: str, address: str) -> None:
        if mode not in self._config.channels:
            known = ", ".join(self._config.channels) or "none"
            raise InputError(f"the configuration has no such channel (it has: {known})", "mode")
        _require_text("address", address)
        self._store.users.set_address(subject, mode, address)

    def remove_address(self, subject: str, mode: str) -> None:
        self._store.users.remove_address(subject, mode)

    def remove_passkey(self, passkey_id: str) -> None:
        self._store.users.remove_passkey(passkey_id)

    def remove_user(self, subject: str) -> None:
        with self._store.transaction():
            self._store.users.remove(subject)
            self._store.dialogs.close_for_user(subject, self._clock())

    def users(self) -> list[Record]:
        return [self._user(subject) for subject in self._store.users.subjects()]

    def _user(self, subject: str) -> Record:
        passkeys = [
            {
                "id": passkey.id,
                "loa": self._config.assurance.of(synced=passkey.synced),
                "created-at": _time(passkey.created_at),
                "used-at": _time(passkey.used_at),
            }
            for passkey in self._store.users.passkeys(subject)
        ]
        addresses = {item.mode: item.address for item in self._store.users.addresses(subject)}
        return {"subject": subject, "passkeys": passkeys, "addresses": addresses}

    def add_agent(
        self, name: str, audiences: Sequence[str], subjects: Sequence[str], return_url: str | None = None
    ) -> str:
        """Return the new agent's token."""
        for field, texts in (("name", [name]), ("audience", audiences), ("subject", subjects)):
            for text in texts:
                _require_text(field, text)
        return self._store.agents.add(name, audiences, subjects, _checked_url(return_url))

    def rotate_agent(self, name: str) -> str:
        return self._store.agents.rotate(self._store.agents.named(name))

    def remove_agent(self, name: str) -> None:
        with self._store.transaction():
            agent = self._store.agents.named(name)
            self._store.agents.remove(agent)
            self._store.dialogs.close_for_agent(agent.id, self._clock())

    def agents(self) -> list[Record]:
        return [
            {"name": a.name, "audiences": a.audiences, "subjects": a.subjects, "return-url": a.return_url}
            for a in self._store.agents.all()
        ]

    def latest(self, subject: str | None, limit: int) -> list[Record]:
        return [_summary(dialog) for dialog in self._store.dialogs.latest(subject, limit)]

    def archived(self, request_id: str) -> Record:
        dialog = self._dialog(request_id)
        return _summary(dialog) | {
            "notified-by": dialog.notified_by,
            "decided-at": _time(dialog.decided_at),
            "signer-error": dialog.signer_error,
            "evidence-digest": dialog.evidence_digest,
            "evidence": dialog.evidence,
            **{name: msgspec.json.decode(document) for name, document in _documents(dialog).items()},
        }

    def export(self, request_id: str, directory: Path) -> None:
        """Write a dialog's documents, byte for byte, into a new directory that only its owner can read."""
        dialog = self._dialog(request_id)
        directory.mkdir(mode=0o700, parents=True)
        for name, document in _documents(dialog).items():
            (directory / f"{name}.json").write_bytes(document)
        if dialog.evidence:
            (directory / "evidence.txt").write_text(dialog.evidence + "\n")

    def _dialog(self, request_id: str) -> Dialog:
        if dialog := self._store.dialogs.get(parse_request_id(request_id)):
            return dialog
        raise FrontEndError(Problem.NOT_FOUND, "that request-id was never submitted, or retention removed it")


def _summary(dialog: Summary) -> Record:
    return {
        "submitted-at": _time(dialog.created_at),
        "request-id": dialog.request_id,
        "state": dialog.state,
        "decision": dialog.decision,
        "reason": dialog.reason,
        "agent": dialog.agent_name,
        "subject": dialog.subject,
    }


def _documents(dialog: Dialog) -> dict[str, bytes]:
    documents = {
        "request": dialog.request,
        "descriptor": dialog.descriptor,
        "rendering": dialog.rendering,
        "passkey-proof": dialog.proof,
        "unobtainable": dialog.status.encode() if dialog.status else None,
    }
    return {name: document for name, document in documents.items() if document}


def _time(seconds: float | None) -> str | None:
    return None if seconds is None else format_time(seconds)


def _require_text(field: str, text: str) -> None:
    if not text.strip():
        raise InputError("must not be empty", field)
    require_size(len(text.encode()), MAX_STRING_BYTES, field)


def _checked_url(url: str | None) -> str | None:
    return None if url is None else str(secure_url(url, "the return URL"))
