"""The manual policy's steps, which people take under credentials that the service does not have."""

from typing import Protocol

from aacp_protocol.encoding import format_time
from aacp_protocol.reasons import Reason, RefusalError
from aacp_signer.hsm.token import PROBE, KeyMissingError, TokenKey
from aacp_signer.keys import schedule
from aacp_signer.keys.making import MADE_LABEL, abandon_intents
from aacp_signer.keys.manager import KeyManager
from aacp_signer.store.records import KeyRecord, State
from aacp_signer.store.transaction import Transaction


class Inventory(Protocol):
    """What a ceremony needs of the evidence token, beyond what the service does."""

    def inspect(self, label: str) -> TokenKey:
        """An existing key pair. Refuses one that was ever extractable, or can do more than sign."""

    def labels(self) -> list[str]:
        """The label of every private key."""


class Ceremony:
    def __init__(self, manager: KeyManager, inventory: Inventory, actor: str) -> None:
        self._manager, self._inventory, self._actor = manager, inventory, actor
        self.store = manager.store

    def begin(self) -> None:
        """Refuse a restored store, and remove what an interrupted ceremony left, as the service may not."""
        state = self._manager.anchor.record(self.store)
        abandon_intents(self.store, lambda intent: schedule.is_manual(state, intent.issuer))
        for issuer in state.issuers:
            self._manager.maker.sweep(issuer)
        self._manager.trust.maker.sweep(None)

    def prepare(self, issuer: str) -> KeyRecord:
        def register(transaction: Transaction, made: TokenKey) -> bool:
            self._manager.changes(transaction, issuer, self._actor).prepare(made)
            return True

        state = self.store.state()
        _require_manual(state, issuer)
        made = self._manager.maker.make(issuer, state.issuers[issuer].policy.algorithm, register)
        if made is None:
            message = "Another ceremony got in between. Run the command again."
            raise RefusalError(Reason.KEY_UNAVAILABLE, message)
        return self._manager.acknowledge(issuer).keys[made.jwk.kid]

    def adopt(self, issuer: str, label: str) -> KeyRecord:
        _require_manual(self.store.state(), issuer)
        if MADE_LABEL.fullmatch(label):
            raise _refused(f"The key {label!r} was made by aacp-signer, and belongs to its own deployment.")
        found = self._inventory.inspect(label)
        # Anyone can change a public object, so the halves need not belong together.
        self._manager.token.sign(label, found.jwk, [PROBE])
        with self.store.write() as transaction:
            _require_adoptable(transaction.state(), issuer, found)
            self._manager.changes(transaction, issuer, self._actor).prepare(found, adopted=True)
        return self._manager.acknowledge(issuer).keys[found.jwk.kid]

    def activate(self, kid: str, *, force: bool) -> KeyRecord:
        key = self._key(kid)
        _require_manual(self.store.state(), key.issuer)
        if key.live:
            self._manager.token.sign(key.label, key.jwk, [PROBE])
            self._manager.trust.publish(key.issuer)
        with self.store.write() as transaction:
            state = transaction.state()
            if (key := state.keys[kid]).state != "active":
                _require_ready(state, key, self.store.clock(), force=force)
                changes = self._manager.changes(transaction, key.issuer, self._actor)
                changes.switch(state.active.get(key.issuer), key)
        return self._manager.acknowledge(key.issuer).keys[kid]

    def destroy(self, kid: str) -> None:
        """Destroy the private half of a retired evidence key, or of a replaced trust key."""
        state = self.store.state()
        if kid == state.trust_key.kid:
            raise _refused("That is the trust key. Replace it first, with `aacp-signer ceremony roll-trust`.")
        if replaced := next((key for key in state.trust_keys if key.kid == kid), None):
            serial = replaced.serial
            gone = replaced.destroyed_at is not None or self._manager.trust.destroy(replaced, self._actor)
        else:
            key = self._key(kid)
            serial = key.serial
            gone = key.state == "destroyed" or self._destroy_evidence_key(key)
        if not gone:
            raise _refused(f"The key is not on this token. It was last seen on the one with serial {serial}.")
        self._manager.acknowledge()

    def _destroy_evidence_key(self, key: KeyRecord) -> bool:
        if key.live:
            way_out = "Activate another" if key.state == "active" else "Revoke it as superseded"
            raise _refused(f"The key is {key.state}, and only a retired one is destroyed. {way_out} first.")
        if key.adopted:
            self._require_own_label(key)
        return self._manager.destroy(key, self._actor)

    def _require_own_label(self, key: KeyRecord) -> None:
        """Objects are destroyed by label, and the team may since have given this one to another key."""
        if key.label in self._inventory.labels():
            try:
                self._manager.token.sign(key.label, key.jwk, [PROBE])
            except KeyMissingError as error:
                raise _refused(
                    f"Nothing was destroyed: {error}. Give the other key another label."
                ) from error

    def roll_trust(self, *, compromised: bool) -> State:
        self._manager.roll_trust_key("", compromised=compromised, actor=self._actor)
        self._manager.trust.clean(self._actor)
        return self._manager.acknowledge()

    def _key(self, kid: str) -> KeyRecord:
        if (key := self.store.state().keys.get(kid)) is None:
            raise RefusalError(Reason.UNKNOWN_KEY, f"No issuer has the key {kid!r}; see `keys list`.")
        return key


def _refused(message: str) -> RefusalError:
    return RefusalError(Reason.WRONG_KEY_STATE, message)


def _require_manual(state: State, issuer: str) -> None:
    reload = "If the configuration has just changed, let the service load it or run `aacp-signer init`."
    if issuer not in state.issuers or not state.issuers[issuer].in_use:
        raise RefusalError(Reason.UNKNOWN_ISSUER, f"There is no issuer {issuer!r}. {reload}")
    if not schedule.is_manual(state, issuer):
        raise _refused(f"The keys of issuer {issuer} rotate on schedule; use `aacp-signer keys`. {reload}")


def _require_adoptable(state: State, issuer: str, found: TokenKey) -> None:
    kid, algorithm = found.jwk.kid, state.issuers[issuer].policy.algorithm
    if known := state.keys.get(kid):
        raise _refused(f"It is already the {known.state} key {kid} of issuer {known.issuer}.")
    if any(key.kid == kid for key in state.trust_keys):
        raise _refused("It is a trust key, and those sign no evidence.")
    for key in state.keys.values():
        if key.label == found.label and key.state != "destroyed":
            raise _refused(f"The label is still that of the {key.state} key {key.kid}. Use another.")
    if found.jwk.alg != algorithm:
        raise _refused(f"It is an {found.jwk.alg} key, and the algorithm of issuer {issuer} is {algorithm}.")


def _require_ready(state: State, key: KeyRecord, now: float, *, force: bool) -> None:
    if key.state != "prepared":
        raise _refused(f"The key is {key.state}, and can never sign again.")
    if (ready := schedule.ready_at(state, key)) is None:
        raise RefusalError(Reason.KEY_UNAVAILABLE, "No signed history lists the key yet. Try again.")
    if now < ready and not force:
        raise RefusalError(
            Reason.SUCCESSOR_TOO_YOUNG,
            f"The key's lead time ends at {format_time(ready)}, and until then verifiers may not hold it. "
            "Wait, or add --force.",
        )
