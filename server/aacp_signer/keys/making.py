"""Makes keys so that no crash leaves an object that the store cannot account for.

The label is stored as an intent before the token is touched. The intent becomes a key, or it is abandoned
and its objects are destroyed. Nothing else on the token is ever swept.
"""

import re
import secrets
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from aacp_protocol.keys import Algorithm
from aacp_signer.hsm.token import PROBE, Token, TokenError, TokenKey, TokenRefusedError
from aacp_signer.keys.schedule import is_manual
from aacp_signer.settings import HOUR
from aacp_signer.store.records import KeyIntent, State
from aacp_signer.store.store import Store
from aacp_signer.store.transaction import Transaction

# The label of a key that this or another deployment made.
MADE_LABEL = re.compile(r"aacp-[0-9a-f]{8}-[0-9a-f]{16}")

# No generation is still running after this many seconds.
_INTENT_LIFETIME = 600


def label_prefix(state: State) -> str:
    return f"aacp-{state.deployment.id}-"


def lapsed(intent: KeyIntent, now: float) -> bool:
    return abs(now - intent.created_at) > _INTENT_LIFETIME


class KeyMaker:
    """Makes and destroys keys on one token. An `issuer` of None stands for the trust key."""

    def __init__(self, store: Store, token: Token) -> None:
        self._store, self._token = store, token
        # By label: when it was last not found, and how long to leave it.
        self._missed: dict[str, tuple[float, float]] = {}

    def make(
        self,
        issuer: str | None,
        algorithm: Algorithm,
        register: Callable[[Transaction, TokenKey], bool],
        before_lock: Callable[[TokenKey], None] = lambda made: None,
    ) -> TokenKey | None:
        """Generate a key and offer it to `register`, under the lock. None if it was no longer wanted.

        Other work on the token belongs in `before_lock`, so that a hung token never holds up the log.
        """
        # A token that is still away fails here, so an outage leaves one intent and not one for each try.
        with suppress(TokenRefusedError):
            self.sweep(issuer)
        with self._store.write() as transaction:
            label = label_prefix(transaction.state()) + secrets.token_hex(8)
            intent = KeyIntent(label, issuer, self._store.clock())
            transaction.save(intent)
        try:
            made = self._token.generate(label, algorithm)
            self._token.sign(label, made.jwk, [PROBE])
            before_lock(made)
        except TokenRefusedError:
            self._discard(intent)
            raise
        except TokenError:
            abandon_intents(self._store, lambda each: each == intent)
            raise
        with self._store.write() as transaction:
            intents = transaction.state().intents
            if intent in intents and register(transaction, made):
                transaction.delete(intent)
                for rival in intents:
                    if rival.issuer == issuer and rival != intent:
                        transaction.save(replace(rival, abandoned=True))
                return made
        self._discard(intent)
        return None

    def sweep(self, issuer: str | None) -> None:
        """Destroy the issuer's half-made keys."""
        now = self._store.clock()
        abandon_intents(self._store, lambda intent: lapsed(intent, now))
        for intent in self._store.state().intents:
            if intent.issuer == issuer and intent.abandoned:
                # One that is not found is kept for a while: its maker may be generating it right now.
                if lapsed(intent, now):
                    self._discard(intent)
                elif self.destroy(intent.label, ""):
                    self._forget(intent)

    def destroy(self, label: str, serial: str) -> bool:
        """As `Token.destroy`, but a key that is on some other token is looked for ever less often."""
        now = self._store.clock()
        missed_at, pause = self._missed.get(label, (now, 0))
        if 0 <= now - missed_at < pause:
            return False
        if self._token.destroy(label, serial):
            self._missed.pop(label, None)
            return True
        self._missed[label] = (now, min(2 * pause or 0.25, HOUR))
        return False

    def _discard(self, intent: KeyIntent) -> None:
        self._token.destroy(intent.label, "")
        self._forget(intent)

    def _forget(self, intent: KeyIntent) -> None:
        self._missed.pop(intent.label, None)
        with self._store.write() as transaction:
            transaction.delete(intent)


def abandon_intents(store: Store, which: Callable[[KeyIntent], bool] | None = None) -> None:
    """From this commit on, these labels can never become keys. A maker still at work starts again.

    The default is those that a replica may have begun, so that one that starts spoils no ceremony.
    """

    def open_intents(state: State) -> list[KeyIntent]:
        chosen = which or (lambda intent: not is_manual(state, intent.issuer))
        return [intent for intent in state.intents if not intent.abandoned and chosen(intent)]

    if open_intents(store.state()):
        with store.write() as transaction:
            for intent in open_intents(transaction.state()):
                transaction.save(replace(intent, abandoned=True))
