"""The steps in a key's life. Each writes the key's row and its audit entry in the caller's transaction."""

import math
from typing import Any, Literal

from msgspec.structs import replace

from aacp_protocol.encoding import format_time
from aacp_protocol.entries import KeyEntry, KeyEvent
from aacp_protocol.keys import Revocation
from aacp_signer.hsm.token import TokenKey
from aacp_signer.store.records import KeyRecord
from aacp_signer.store.transaction import Transaction

RevocationReason = Literal["compromised", "superseded"]


class KeyChanges:
    """Changes to one issuer's keys, at one time, asked for by one actor."""

    def __init__(self, transaction: Transaction, issuer: str, *, now: float, skew: float, actor: str) -> None:
        self._transaction = transaction
        self._issuer = transaction.state().issuer(issuer)
        self._now, self._skew, self._actor = now, skew, actor

    def prepare(self, made: TokenKey, *, adopted: bool = False) -> KeyRecord:
        jwk = replace(made.jwk, iat=int(self._now), nbf=math.floor(self._now - self._skew))
        position = self._transaction.head.size
        key = KeyRecord(
            jwk.kid, position, self._issuer.name, made.label, made.serial, jwk, "prepared", adopted
        )
        return self.record("adopted" if adopted else "prepared", key)

    def book(self, key: KeyRecord) -> KeyRecord:
        return self._step("booked", key, booked_by=self._actor)

    def switch(self, active: KeyRecord | None, successor: KeyRecord) -> KeyRecord:
        if active is not None:
            self.retire(active)
        return self._step("activated", successor, state="active", activated_at=self._now)

    def retire(self, key: KeyRecord) -> KeyRecord:
        # Another replica's clock, or ours before a step, may have stamped evidence later than now.
        last_use = max(self._now, self._transaction.last_used(key.kid), key.jwk.nbf or 0)
        jwk = replace(key.jwk, exp=math.ceil(last_use + self._issuer.longest_lifetime + self._skew))
        return self._step("retired", key, jwk=jwk, state="retired", retired_at=self._now)

    def revoke(self, key: KeyRecord, reason: RevocationReason, since: float | None) -> KeyRecord:
        """A repeat changes nothing, and a compromise is never taken back or made to begin later."""
        if key.live:
            key = self.retire(key)
        earlier = key.jwk.revoked
        if reason == "superseded":
            revocation = earlier or Revocation(int(self._now), reason)
        else:
            began = int(key.jwk.iat or 0) if since is None else math.floor(since)
            if earlier is not None and earlier.since is not None:
                revocation = replace(earlier, since=min(earlier.since, began))
            else:
                revocation = Revocation(int(self._now), reason, began)
        if revocation == earlier:
            return key
        return self._step("revoked", key, jwk=replace(key.jwk, revoked=revocation))

    def mark_destroyed(self, key: KeyRecord) -> KeyRecord:
        return self._step("destroyed", key, state="destroyed", destroyed_at=self._now)

    def redate(self, key: KeyRecord) -> KeyRecord:
        """Bring a live key's dates back to a clock that has stepped behind them."""
        now = self._now
        start = math.floor(now - self._skew)
        return self._step(
            "redated",
            key,
            jwk=replace(key.jwk, iat=min(key.jwk.iat or 0, int(now)), nbf=min(key.jwk.nbf or 0, start)),
            published_at=key.published_at and min(key.published_at, now),
            activated_at=key.activated_at and min(key.activated_at, now),
        )

    def _step(self, event: KeyEvent, key: KeyRecord, **changes: Any) -> KeyRecord:
        return self.record(event, replace(key, **changes), alters_history="jwk" in changes)

    def record(self, event: KeyEvent, key: KeyRecord, *, alters_history: bool = True) -> KeyRecord:
        entry = KeyEntry(
            time=format_time(self._now),
            issuer=key.issuer,
            event=event,
            key=key.jwk,
            longest_lifetime=self._issuer.longest_lifetime,
            actor=self._actor,
        )
        position = self._transaction.append(entry)
        self._transaction.save(key)
        if alters_history:
            self._transaction.save(replace(self._issuer, position=position))
        return key
