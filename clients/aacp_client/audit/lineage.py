"""Follows a log's trust keys and origins through its entries, to know who must sign each checkpoint."""

import msgspec

from aacp_client.audit.rules import RuleError
from aacp_protocol.checkpoint import Checkpoint
from aacp_protocol.entries import RecoveryEntry, TrustKeyEntry
from aacp_protocol.history import follow_endorsements
from aacp_protocol.keys import Jwk, parse_jwk


class Lineage:
    """Keys older than the pinned one need no endorsement: a trusted checkpoint covers their entries."""

    def __init__(self, pinned: Jwk) -> None:
        self.pinned = pinned
        self.keys: list[Jwk] = []
        self.trusted = False  # Whether the current key is the pinned one, or endorsed from it.
        self.origin: str | None = None
        self.recoveries: list[tuple[int, RecoveryEntry]] = []

    def take_key(self, entry: TrustKeyEntry) -> None:
        if entry.event != "activated":
            return
        try:
            # This holds the kid to the key's thumbprint, so that kids can be compared.
            key = parse_jwk(msgspec.json.encode(entry.key))
        except ValueError:
            raise RuleError("its trust key is not a valid JWK") from None
        endorsed = bool(self.keys and entry.endorsement and _endorses(self.keys[-1], key, entry.endorsement))
        self.trusted = key.kid == self.pinned.kid or (self.trusted and endorsed)
        self.keys.append(key)
        if entry.endorsement and not endorsed:
            raise RuleError(f"the previous trust key did not sign the endorsement of {key.kid}")

    def take_recovery(self, index: int, entry: RecoveryEntry) -> None:
        before, self.origin = self.origin, entry.origin
        self.recoveries.append((index, entry))
        if before not in (None, entry.previous_origin):
            raise RuleError(f"it recovers the log {entry.previous_origin}, but this is {before}")

    def is_next(self, checkpoint: Checkpoint) -> bool:
        """Whether it has the origin and the signer that the entries so far call for."""
        self.origin = self.origin or checkpoint.origin
        return checkpoint.origin == self.origin and checkpoint.signed_by(self.keys[-1:])

    def ever_signed(self, checkpoint: Checkpoint) -> bool:
        return checkpoint.signed_by([self.pinned, *self.keys])


def _endorses(previous: Jwk, key: Jwk, endorsement: str) -> bool:
    try:
        return follow_endorsements(previous, [endorsement])[-1].kid == key.kid
    except ValueError:
        return False
