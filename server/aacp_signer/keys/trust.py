"""The trust key: its roll-over, and the key histories that it signs."""

from collections.abc import Callable

from msgspec.structs import replace

from aacp_protocol.encoding import format_time
from aacp_protocol.entries import TrustKeyEntry
from aacp_protocol.history import endorse, sign_history
from aacp_protocol.reasons import Reason, RefusalError
from aacp_signer.config import Config
from aacp_signer.hsm.token import PROBE, KeyMissingError, Token, TokenKey
from aacp_signer.keys.making import KeyMaker
from aacp_signer.settings import HOUR
from aacp_signer.store.records import History, State, TrustKeyRecord
from aacp_signer.store.store import Store
from aacp_signer.store.transaction import Transaction


def record_trust_key(transaction: Transaction, key: TrustKeyRecord, now: float, actor: str) -> None:
    """Make `key` the trust key. Every history must then be signed again."""
    entry = TrustKeyEntry(
        time=format_time(now), event="activated", key=key.jwk, endorsement=key.endorsement, actor=actor
    )
    issuers = transaction.state().issuers.values()
    position = transaction.append(entry)
    transaction.save(replace(key, position=position))
    for issuer in issuers:
        transaction.save(replace(issuer, position=position))


class Trust:
    def __init__(self, config: Config, store: Store, token: Token) -> None:
        self._config, self._store, self._token = config, store, token
        self.maker = KeyMaker(store, token)

    def signer(self, key: TrustKeyRecord) -> Callable[[bytes], bytes]:
        return lambda message: self._token.sign(key.label, key.jwk, [message])[0]

    def replace_key(
        self,
        current: TrustKeyRecord | None,
        *,
        endorsed: bool,
        actor: str,
        in_same_commit: Callable[[Transaction, TokenKey], None] = lambda transaction, made: None,
    ) -> None:
        """Put a new trust key after `current`, unless someone else has by now."""
        if current is not None and endorsed:
            self._require_usable(current)
        now = self._store.clock()
        endorsements: dict[str, str] = {}

        def countersign(made: TokenKey) -> None:
            if current is not None and endorsed:
                endorsements[made.label] = endorse(current.jwk, made.jwk, now=now, sign=self.signer(current))

        def register(transaction: Transaction, made: TokenKey) -> bool:
            if [key.kid for key in transaction.state().trust_keys[-1:]] != ([current.kid] if current else []):
                return False
            endorsement = endorsements.get(made.label)
            key = TrustKeyRecord(made.jwk.kid, 0, made.label, made.serial, made.jwk, endorsement, now)
            record_trust_key(transaction, key, now, actor)
            in_same_commit(transaction, made)
            return True

        self.maker.make(None, self._config.trust.algorithm, register, countersign)

    def _require_usable(self, key: TrustKeyRecord) -> None:
        try:
            self.signer(key)(PROBE)
        except KeyMissingError as error:
            message = (
                f"The trust key cannot endorse a successor: {error}. If it is lost for good, roll it with "
                "--compromised and have verifiers pin the new key."
            )
            raise RefusalError(Reason.WRONG_KEY_STATE, message) from error

    def publish(self, issuer: str) -> None:
        """Sign the issuer's history if it has changed or is getting old."""
        state, now = self._store.state(), self._store.clock()
        if not self._history_is_due(state, issuer, now):
            return
        record, lifetime = state.issuers[issuer], self._config.trust.history_lifetime
        token = sign_history(
            issuer_url=record.policy.url,
            keys=[key.jwk for key in state.keys_of(issuer)],
            sequence=(state.epoch, record.position),
            endorsements=state.endorsements,
            trust_key=state.trust_key.jwk,
            now=now,
            lifetime=lifetime,
            sign=self.signer(state.trust_key),
        )
        with self._store.write() as transaction:
            latest = transaction.state()
            if latest.issuers[issuer].position != record.position:
                return  # Whoever changed a key meanwhile publishes next.
            transaction.save(History(issuer, record.position, now, now + lifetime, token))
            for key in latest.keys_of(issuer, "prepared"):
                if key.published_at is None:
                    transaction.save(replace(key, published_at=self._store.clock()))

    def _history_is_due(self, state: State, issuer: str, now: float) -> bool:
        if state.history_lags(issuer):
            return True
        history = state.histories[issuer]
        lifetime = min(self._config.trust.history_lifetime, history.expires_at - history.signed_at)
        return not -self._config.service.skew - 1 <= now - history.signed_at < min(HOUR, lifetime / 4)

    def clean(self, actor: str) -> None:
        """Destroy replaced trust keys: a verifier that pinned one would follow whatever it endorsed."""
        self.maker.sweep(None)
        for key in self._store.state().trust_keys[:-1]:
            if key.destroyed_at is None:
                self.destroy(key, actor)

    def destroy(self, key: TrustKeyRecord, actor: str) -> bool:
        """Destroy a replaced trust key. False if it is on a token other than ours."""
        if not self.maker.destroy(key.label, key.serial):
            return False
        now = self._store.clock()
        with self._store.write() as transaction:
            if key in transaction.state().trust_keys:
                time = format_time(now)
                transaction.append(
                    TrustKeyEntry(time=time, event="destroyed", key=key.jwk, endorsement=None, actor=actor)
                )
                transaction.save(replace(key, destroyed_at=now))
        return True
