"""Brings back from an anchor what a restored store has lost. It takes nothing away, and can be repeated."""

import math

import msgspec
from msgspec.structs import replace

from aacp_protocol.encoding import format_time
from aacp_protocol.entries import CallerEntry
from aacp_protocol.keys import Revocation
from aacp_signer.keys.changes import KeyChanges
from aacp_signer.keys.trust import record_trust_key
from aacp_signer.store.records import IssuerRecord, KeyRecord, Suspension, TrustKeyRecord
from aacp_signer.store.transaction import Transaction


class AnchoredState(msgspec.Struct, frozen=True):
    """What an anchor remembers of the state. It holds nothing secret."""

    format: int
    issuers: list[IssuerRecord]
    keys: list[KeyRecord]
    trust_keys: list[TrustKeyRecord]
    suspensions: list[Suspension]


class Reinstatement:
    def __init__(self, transaction: Transaction, *, now: float, skew: float, actor: str) -> None:
        self._transaction = transaction
        self._now, self._skew, self._actor = now, skew, actor

    def apply(self, anchored: AnchoredState) -> None:
        self._trust_keys(anchored.trust_keys)
        for issuer in anchored.issuers:
            self._issuer(issuer)
            self._keys(issuer.name, [key for key in anchored.keys if key.issuer == issuer.name])
        self._suspensions(anchored.suspensions)

    def changes(self, issuer: str) -> KeyChanges:
        return KeyChanges(self._transaction, issuer, now=self._now, skew=self._skew, actor=self._actor)

    def _trust_keys(self, anchored: list[TrustKeyRecord]) -> None:
        if not anchored:
            # The anchor of an `init` that was interrupted. The store may have no trust key either.
            return
        kids, current = [key.kid for key in anchored], self._transaction.state().trust_key.kid
        if current in kids:
            for key in anchored[kids.index(current) + 1 :]:
                # Key maintenance finds the old ones gone from the token, and logs that.
                record_trust_key(self._transaction, replace(key, destroyed_at=None), self._now, self._actor)

    def _issuer(self, anchored: IssuerRecord) -> None:
        transaction = self._transaction
        known = transaction.state().issuers.get(anchored.name)
        if known is None:
            # The configuration says whether it is still in use.
            transaction.save(replace(anchored, in_use=False, position=transaction.head.size - 1))
        elif known.longest_lifetime < anchored.longest_lifetime:
            transaction.save(replace(known, longest_lifetime=anchored.longest_lifetime))

    def _keys(self, issuer: str, anchored: list[KeyRecord]) -> None:
        state, changes = self._transaction.state(), self.changes(issuer)
        for key in anchored:
            known = state.keys.get(key.kid)
            if known is None:
                key = changes.record("restored", replace(key, position=self._transaction.head.size))
                if key.live:
                    changes.retire(key)
            elif (merged := self._merged(known, key, state.issuers[issuer].longest_lifetime)) != known:
                changes.record("restored", merged)

    def _merged(self, known: KeyRecord, anchored: KeyRecord, longest_lifetime: int) -> KeyRecord:
        jwk, key = known.jwk, known
        if known.live and not anchored.live:
            # A replica that had not noticed the restore may have used it after its retirement.
            needed = self._transaction.last_used(known.kid) + longest_lifetime + self._skew
            jwk = replace(jwk, exp=max(anchored.jwk.exp or 0, math.ceil(needed)))
            key = replace(anchored, position=known.position)
        elif anchored.state == "destroyed" != known.state:
            key = replace(known, state="destroyed", destroyed_at=anchored.destroyed_at)
        revocations = filter(None, (jwk.revoked, anchored.jwk.revoked))
        start = min(jwk.nbf or 0, anchored.jwk.nbf or 0)
        return replace(
            key, jwk=replace(jwk, nbf=start, revoked=min(revocations, key=_mildness, default=None))
        )

    def _suspensions(self, anchored: list[Suspension]) -> None:
        in_force, time = self._transaction.state().suspensions, format_time(self._now)
        for suspension in anchored:
            if suspension.caller not in in_force:
                entry = CallerEntry(time=time, event="suspended", caller=suspension.caller, actor=self._actor)
                self._transaction.append(entry)
                self._transaction.save(suspension)


def _mildness(revocation: Revocation) -> tuple[bool, int]:
    return revocation.reason != "compromised", revocation.since or 0
