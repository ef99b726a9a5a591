"""Collects a decision: the user's passkey signs what was shown and what was chosen."""

import hashlib

import msgspec

from aacp_confirm import reach
from aacp_confirm.access import Access
from aacp_confirm.config import Config
from aacp_confirm.errors import FrontEndError, Problem
from aacp_confirm.passkeys import Json
from aacp_confirm.store import Store
from aacp_confirm.store.dialogs import Dialog
from aacp_confirm.store.users import Passkey
from aacp_protocol.canonical import canonical
from aacp_protocol.encoding import b64url, digest
from aacp_protocol.evidence import Decision


def _binding(dialog: Dialog, decision: Decision) -> Json:
    return {
        "type": "aacp-decision",
        "request-digest": digest(dialog.request),
        "rendering-digest": digest(dialog.rendering),
        "decision": decision,
        # The agent chooses everything else, and must not be able to predict the challenge.
        "nonce": dialog.nonce,
    }


def _challenge(dialog: Dialog, decision: Decision) -> bytes:
    return hashlib.sha256(canonical(_binding(dialog, decision))).digest()


class Decisions:
    def __init__(self, config: Config, store: Store, access: Access) -> None:
        self._config = config
        self._store = store
        self._access = access

    def find(self, link: str, subject: str) -> Dialog:
        if dialog := self._store.dialogs.at_link(link, subject):
            return dialog
        raise FrontEndError(Problem.NOT_FOUND, "This link is for someone else, or is no longer in use.")

    def options(self, dialog: Dialog, decision: Decision) -> Json:
        passkeys = self._store.users.passkeys(dialog.subject)
        allowed = [passkey for passkey in passkeys if self._suffices(passkey, dialog, decision)]
        return self._access.party.assertion_options(_challenge(dialog, decision), allowed)

    def collect(self, link: str, subject: str, decision: Decision, credential: Json, now: float) -> Dialog:
        """Store the decision durably, unless the dialog is closed: the first decision stands."""
        with self._store.transaction():
            dialog = self.find(link, subject)
            if dialog.closed_at is not None:
                return dialog
            passkey = self._access.verify(credential, _challenge(dialog, decision), now)
            if passkey.subject != dialog.subject:
                raise FrontEndError(Problem.PASSKEY_REFUSED, "That passkey is someone else's.")
            if not self._suffices(passkey, dialog, decision):
                message = "Accepting this needs a stronger passkey, such as a security key."
                raise FrontEndError(Problem.PASSKEY_REFUSED, message)
            if decision == "confirmed" and now >= dialog.deadline:
                self._store.dialogs.close(dialog.request_id, "dialog-expired", now)
            else:
                loa = self._config.assurance.of(synced=passkey.synced)
                proof = _proof(dialog, decision, passkey, credential)
                self._store.dialogs.decide(dialog.request_id, decision, loa, proof, now)
            return self.find(link, subject)

    def _suffices(self, passkey: Passkey, dialog: Dialog, decision: Decision) -> bool:
        """Any of the user's passkeys may reject."""
        return decision == "denied" or reach.strong_enough(passkey, dialog, self._config)


def _proof(dialog: Dialog, decision: Decision, passkey: Passkey, credential: Json) -> bytes:
    """What a third party needs in order to check the passkey's signature, also after its removal."""
    return msgspec.json.encode(
        {
            "binding": _binding(dialog, decision),
            "public-key": b64url(passkey.public_key),
            "assertion": credential,
        }
    )
