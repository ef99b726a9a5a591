"""Makes keys so that no crash leaves an object that the store cannot account for.

The label is stored as an intent before the token is touched. The intent becomes a key, or it is abandoned
and its objects are destroyed. Nothing else on the token is ever swept.
"""

import secrets
from collections.abc import Callable

from msgspec.structs import replace

from aacp_protocol.keys import Algorithm
from aacp_signer.hsm.token import PROBE, Token, TokenKey, TokenRefusedError
from aacp_signer.store.records import KeyIntent, State
from aacp_signer.store.store import Store
from aacp_signer.store.transaction import Transaction

# No generation is still running after this many seconds.
_INTENT_LIFETIME = 600


def label_prefix(state: State) -> str:
    return f"aacp-{state.deployment.id}-"


def make_key(
    store: Store,
    token: Token,
    issuer: str | None,
    algorithm: Algorithm,
    register: Callable[[Transaction, TokenKey], bool],
    before_lock: Callable[[TokenKey], None] = lambda made: None,
) -> bool:
    """Generate a key and offer it to `register`, under the lock. False if it was no longer wanted.

    Other work on the token belongs in `before_lock`, so that a hung token never holds up the log.
    """
    with store.write() as transaction:
        intent = KeyIntent(label_prefix(transaction.state()) + secrets.token_hex(8), issuer, store.clock())
        transaction.save(intent)
    try:
        made = token.generate(intent.label, algorithm)
        token.sign(made.label, made.jwk, [PROBE])
        before_lock(made)
    except TokenRefusedError:
        _discard(store, token, intent)
        raise
    with store.write() as transaction:
        intents = transaction.state().intents
        if intent in intents and register(transaction, made):
            transaction.delete(intent)
            for rival in intents:
                if rival.issuer == issuer and rival != intent:
                    transaction.save(replace(rival, abandoned=True))
            return True
    _discard(store, token, intent)
    return False


def abandon_intents(store: Store, which: Callable[[KeyIntent], bool] = lambda intent: True) -> None:
    """From this commit on, these labels can never become keys. A maker still at work starts again."""

    def open_intents(state: State) -> list[KeyIntent]:
        return [intent for intent in state.intents if not intent.abandoned and which(intent)]

    if open_intents(store.state()):
        with store.write() as transaction:
            for intent in open_intents(transaction.state()):
                transaction.save(replace(intent, abandoned=True))


def sweep(store: Store, token: Token, issuer: str | None) -> None:
    """Destroy the issuer's half-made keys."""
    now = store.clock()

    def lapsed(intent: KeyIntent) -> bool:
        return abs(now - intent.created_at) > _INTENT_LIFETIME

    abandon_intents(store, lapsed)
    for intent in store.state().intents:
        # One that was not found is kept for a while: its maker may be generating it right now.
        if (
            intent.issuer == issuer
            and intent.abandoned
            and (token.destroy(intent.label, "") or lapsed(intent))
        ):
            _forget(store, intent)


def _discard(store: Store, token: Token, intent: KeyIntent) -> None:
    token.destroy(intent.label, "")
    _forget(store, intent)


def _forget(store: Store, intent: KeyIntent) -> None:
    with store.write() as transaction:
        transaction.delete(intent)
