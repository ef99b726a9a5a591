"""The key sets that verifiers get.

Neither holds a compromised key, because stock JOSE libraries ignore `revoked` and `exp`.
"""

from aacp_protocol.keys import Jwk
from aacp_signer.store.records import State


def current_keys(state: State, issuer: str, now: float) -> list[Jwk]:
    """The active key, the prepared ones, and retired ones while the overlap or their window lasts."""
    overlap = state.issuer(issuer).policy.rotation.overlap
    keys = [
        key
        for key in state.keys_of(issuer)
        if not key.jwk.compromised
        and (key.live or now <= max(key.jwk.exp or 0, (key.retired_at or 0) + overlap))
    ]
    return [key.jwk for key in sorted(keys, key=lambda key: (key.state != "active", -key.position))]


def keys_at(state: State, issuer: str, confirmed_at: float) -> list[Jwk]:
    state.issuer(issuer)
    return [
        key.jwk for key in state.keys_of(issuer) if key.jwk.valid_at(confirmed_at) and not key.jwk.compromised
    ]
