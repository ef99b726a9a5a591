"""Runs the key life cycle: on a timer, and for operators.

Every method may run on several threads and replicas at once. Each decides on a snapshot, works on the
token without the lock, and checks under the lock that its decision still holds.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from aacp_protocol.encoding import format_time
from aacp_protocol.reasons import Reason, RefusalError
from aacp_signer.anchor import Anchor
from aacp_signer.config import Config
from aacp_signer.hsm.token import PROBE, KeyMissingError, Token, TokenError, TokenKey, TokenRefusedError
from aacp_signer.keys import schedule
from aacp_signer.keys.changes import KeyChanges, RevocationReason
from aacp_signer.keys.making import KeyMaker
from aacp_signer.keys.trust import Trust
from aacp_signer.store.records import KeyRecord, State
from aacp_signer.store.store import Store
from aacp_signer.store.transaction import Transaction

SCHEDULE = "schedule"

# Seconds before the timer asks again for something that the token refused.
_REFUSAL_PAUSE = 30
# Seconds that an operator waits for new keys before hearing that a change holds. The timer makes the rest.
_REPLENISHING = 10


def _replacements(
    state: State, issuers: list[str], reason: RevocationReason, known_key_count: int | None
) -> set[str]:
    """The kids made since the operator looked, if an earlier attempt has revoked all that came before.

    Otherwise there are none: a key that a rotation has added meanwhile is on the same token.
    """
    if known_key_count is None:
        return set()
    keys = list(state.keys.values())
    known = [key.jwk for key in keys[:known_key_count] if key.issuer in issuers]
    if known and all(jwk.compromised if reason == "compromised" else jwk.revoked for jwk in known):
        return {key.kid for key in keys[known_key_count:]}
    return set()


class KeyManager:
    def __init__(self, config: Config, store: Store, token: Token, trust_token: Token) -> None:
        self.config, self.store, self.token = config, store, token
        self.maker = KeyMaker(store, token)
        self.trust = Trust(config, store, trust_token)
        self.anchor = Anchor(config.anchor_path)
        self._refused: dict[str, tuple[float, str]] = {}

    def changes(self, transaction: Transaction, issuer: str, actor: str) -> KeyChanges:
        return KeyChanges(
            transaction, issuer, now=self.store.clock(), skew=self.config.service.skew, actor=actor
        )

    def maintain(self, actor: str = SCHEDULE) -> list[str]:
        """Do everything that is due. Returns what the token would not do; one fault stops no other task."""
        state = self.anchor.record(self.store)
        tasks: dict[str, Callable[[], None]] = {}
        for name, issuer in state.issuers.items():
            tasks[f"redate the keys of {name}"] = partial(self._redate, name, actor)
            scheduled = not schedule.is_manual(state, name)
            if scheduled and issuer.in_use:
                tasks[f"rotate the keys of {name}"] = partial(self._advance, name, actor)
            tasks[f"sign the key history of {name}"] = partial(self.trust.publish, name)
            if scheduled:
                tasks[f"destroy old keys of {name}"] = partial(self._clean, name, actor)
        if not schedule.is_manual(state, None):
            tasks["destroy old trust keys"] = partial(self.trust.clean, actor)
        problems = [problem for name, task in tasks.items() if (problem := self._attempt(name, task))]
        if self.store.state().version != state.version:
            self.anchor.record(self.store)
        return problems

    def _attempt(self, name: str, task: Callable[[], None]) -> str | None:
        now = self.store.clock()
        if name in self._refused and abs(now - self._refused[name][0]) < _REFUSAL_PAUSE:
            return self._refused[name][1]
        try:
            task()
        except TokenError as error:
            problem = f"cannot {name}: {error}"
            # A key that is merely missing may be on its way to this token, and looking again costs nothing.
            if type(error) is TokenRefusedError:
                self._refused[name] = (now, problem)
            return problem
        return None

    def _advance(self, issuer: str, actor: str) -> None:
        if issuer not in self.store.state().active:
            self._begin(issuer, actor)
        self._ensure_successor(issuer, actor)
        state, now = self.store.state(), self.store.clock()
        following, due = schedule.successor(state, issuer), schedule.next_rotation(state, issuer)
        if following is not None and due is not None and due <= now:
            self._switch(state.active[issuer], following, schedule.booked_by(state, issuer) or actor)
        elif schedule.surplus(state, issuer, now):
            with self.store.write() as transaction:
                changes = self.changes(transaction, issuer, actor)
                for key in schedule.surplus(transaction.state(), issuer, now):
                    changes.retire(key)

    def _begin(self, issuer: str, actor: str) -> None:
        """For a new issuer, or when every key was revoked. Waiting out the lead time would be an outage."""
        if not self.store.state().keys_of(issuer, "prepared"):
            self._ensure_successor(issuer, actor)
        self.trust.publish(issuer)
        with self.store.write() as transaction:
            self.activate_standby(transaction, issuer, actor)

    def _ensure_successor(self, issuer: str, actor: str) -> None:
        def register(transaction: Transaction, made: TokenKey) -> bool:
            state = transaction.state()
            if schedule.successor(state, issuer) or state.issuers[issuer].policy.algorithm != made.jwk.alg:
                return False
            self.changes(transaction, issuer, actor).prepare(made)
            return True

        state = self.store.state()
        if schedule.successor(state, issuer) is None:
            self.maker.make(issuer, state.issuers[issuer].policy.algorithm, register)

    def _switch(self, active: KeyRecord, following: KeyRecord, actor: str) -> None:
        """Activate the successor and prepare the next in one commit, so that there always is one."""

        def register(transaction: Transaction, made: TokenKey) -> bool:
            keys = transaction.state().keys
            if (keys[active.kid].state, keys[following.kid].state) != ("active", "prepared"):
                return False
            changes = self.changes(transaction, active.issuer, actor)
            changes.switch(keys[active.kid], keys[following.kid])
            changes.prepare(made)
            return True

        self.token.sign(following.label, following.jwk, [PROBE])
        self.maker.make(active.issuer, following.jwk.alg, register)

    def activate_standby(self, transaction: Transaction, issuer: str, actor: str) -> None:
        state = transaction.state()
        if issuer not in state.active and (standby := schedule.standby(state, issuer)):
            self.changes(transaction, issuer, actor).switch(None, standby)

    def _redate(self, issuer: str, actor: str) -> None:
        def postdated(state: State) -> list[KeyRecord]:
            return schedule.postdated(state, issuer, self.store.clock(), self.config.service.skew)

        if postdated(self.store.state()):
            with self.store.write() as transaction:
                changes = self.changes(transaction, issuer, actor)
                for key in postdated(transaction.state()):
                    changes.redate(key)

    def _clean(self, issuer: str, actor: str) -> None:
        self.maker.sweep(issuer)
        for key in schedule.to_destroy(self.store.state(), issuer, self.store.clock()):
            self.destroy(key, actor)

    def destroy(self, key: KeyRecord, actor: str) -> bool:
        """Destroy a retired key. False if it is on a token other than ours."""
        if not self.maker.destroy(key.label, key.serial):
            return False
        with self.store.write() as transaction:
            key = transaction.state().keys[key.kid]
            if key.state == "retired":
                self.changes(transaction, key.issuer, actor).mark_destroyed(key)
        return True

    def rotate(self, issuer: str, *, at_once: bool, force: bool, active_kid: str, actor: str) -> float | None:
        """Switch to the successor, or book the switch and return when it will happen."""
        state = self.store.state()
        record, active = state.issuer(issuer), state.active.get(issuer)
        if schedule.is_manual(state, issuer):
            message = "The issuer's rotation policy is manual; use `aacp-signer ceremony`."
            raise RefusalError(Reason.WRONG_KEY_STATE, message)
        if not record.in_use:
            raise RefusalError(Reason.WRONG_KEY_STATE, "The issuer is no longer in the configuration.")
        if active is not None and active_kid not in ("", active.kid):
            self.acknowledge(issuer)
            return None
        following = schedule.successor(state, issuer)
        ready = schedule.ready_at(state, following)
        if active is None or following is None or ready is None:
            raise RefusalError(Reason.KEY_UNAVAILABLE, "The issuer has no published successor yet.")
        if ready <= self.store.clock() or (at_once and force):
            self._switch(active, following, actor)
            if self.acknowledge(issuer).keys[active.kid].state == "active":
                raise RefusalError(Reason.KEY_UNAVAILABLE, "The successor changed during the rotation.")
            return None
        if at_once:
            raise RefusalError(
                Reason.SUCCESSOR_TOO_YOUNG,
                f"The successor's lead time ends at {format_time(ready)}, and until then verifiers may not "
                "hold it. Rotate without --now to wait, or add --force.",
            )
        with self.store.write() as transaction:
            state = transaction.state()
            # Had another rotation got in first, booking its successor would rotate twice.
            if state.keys[active.kid].state == "active" and not schedule.booked_by(state, issuer):
                if (following := schedule.successor(state, issuer)) is None:
                    raise RefusalError(Reason.KEY_UNAVAILABLE, "The successor changed during the rotation.")
                self.changes(transaction, issuer, actor).book(following)
        self.acknowledge(issuer)
        return ready

    def revoke(
        self,
        issuers: list[str],
        kid: str | None,
        reason: RevocationReason,
        since: float | None,
        actor: str,
        known_key_count: int | None = None,
    ) -> list[str]:
        """Revoke one key, or without a kid all those of the issuers. Commits without the token."""
        if since is not None and (reason != "compromised" or since > self.store.clock()):
            message = "It says when a compromise began, so it needs that reason and cannot be in the future."
            raise RefusalError(Reason.MALFORMED_INPUT, message, "since_time")
        revoked = []
        with self.store.write() as transaction:
            spared = _replacements(transaction.state(), issuers, reason, known_key_count)
            for issuer in issuers:
                keys = [
                    key
                    for key in transaction.state().keys_of(issuer)
                    if kid in (None, key.kid) and key.kid not in spared
                ]
                self._revoke(transaction, issuer, keys, reason, since, actor)
                revoked += [key.kid for key in keys]
            if kid is not None and not revoked:
                raise RefusalError(Reason.UNKNOWN_KEY, field="kid")
        self._replenish(issuers, actor)
        return revoked

    def _revoke(
        self,
        transaction: Transaction,
        issuer: str,
        keys: list[KeyRecord],
        reason: RevocationReason,
        since: float | None,
        actor: str,
    ) -> None:
        changes = self.changes(transaction, issuer, actor)
        for key in keys:
            changes.revoke(key, reason, since)
        if any(key.state == "active" for key in keys):
            self.activate_standby(transaction, issuer, actor)

    def _replenish(self, issuers: list[str], actor: str) -> None:
        """Publish a change, then replace the keys that it took away, as far as the tokens allow."""
        state, began = self.acknowledge(*issuers), self.store.clock()
        for issuer in issuers:
            if self.store.clock() - began > _REPLENISHING:
                break
            if state.issuers[issuer].in_use and not schedule.is_manual(state, issuer):
                with suppress(TokenError):
                    self._advance(issuer, actor)
        self.acknowledge(*issuers)

    def roll_trust_key(self, current_kid: str, *, compromised: bool, actor: str) -> None:
        state = self.store.state()
        if current_kid in ("", state.trust_key.kid):
            # The new trust key must never vouch for a live key that went with a stolen token.
            absent = self._absent_keys(state) if compromised else set()
            self.trust.replace_key(
                state.trust_key,
                endorsed=not compromised,
                actor=actor,
                in_same_commit=partial(self._revoke_left_behind, absent, actor),
            )
            if self.store.state().trust_key == state.trust_key:
                raise RefusalError(Reason.KEY_UNAVAILABLE, "A restart interrupted the roll-over.")
        self._replenish(list(state.issuers), actor)

    def _absent_keys(self, state: State) -> set[str]:
        absent = set()
        # An evidence token that is away must not hold up the replacement of a stolen trust key.
        with suppress(TokenError):
            for key in state.keys.values():
                try:
                    if key.live:
                        self.token.sign(key.label, key.jwk, [PROBE])
                except KeyMissingError:
                    absent.add(key.kid)
        return absent

    def _revoke_left_behind(
        self, absent: set[str], actor: str, transaction: Transaction, made: TokenKey
    ) -> None:
        """`revoke --all` makes its replacements on the stolen token, if that is still the one attached."""
        state = transaction.state()
        for issuer in state.issuers:
            keys = [key for key in state.keys_of(issuer) if key.serial != made.serial]
            if left := [key for key in keys if key.live and key.kid in absent]:
                # A compromise cannot be taken back, so a token that was merely lost is not called stolen.
                earlier = [
                    key.jwk.compromised for key in keys if not key.live and key.serial == left[0].serial
                ]
                reason: RevocationReason = "compromised" if earlier and all(earlier) else "superseded"
                self._revoke(transaction, issuer, left, reason, None, actor)

    def acknowledge(self, *issuers: str) -> State:
        """What must precede the answer to a key change. The timer catches up on a history that lags."""
        self.anchor.record(self.store)
        with suppress(TokenError):
            for issuer in issuers:
                self.trust.publish(issuer)
        return self.store.state()
