"""What is due for an issuer's keys, as pure functions of the state and the time."""

from aacp_signer.store.records import KeyRecord, State


def is_manual(state: State, issuer: str | None) -> bool:
    """Whether only a ceremony may make and destroy the issuer's keys, or without an issuer the trust key."""
    if issuer is None:
        # The trust key vouches for every issuer, so it is held to the strictest policy among them.
        return any(record.in_use and is_manual(state, name) for name, record in state.issuers.items())
    return state.issuer(issuer).policy.rotation.policy == "manual"


def ready_at(state: State, key: KeyRecord | None) -> float | None:
    """When a prepared key's lead time ends. None until a signed history lists it."""
    if key is None or key.published_at is None:
        return None
    return key.published_at + state.issuers[key.issuer].policy.rotation.lead_time


def is_ready(state: State, key: KeyRecord, now: float) -> bool:
    time = ready_at(state, key)
    return time is not None and time <= now


def successor(state: State, issuer: str) -> KeyRecord | None:
    """The key that the next rotation activates: the oldest prepared one of the policy's algorithm."""
    algorithm = state.issuer(issuer).policy.algorithm
    return next((key for key in state.keys_of(issuer, "prepared") if key.jwk.alg == algorithm), None)


def standby(state: State, issuer: str) -> KeyRecord | None:
    """The key for an emergency: the one that verifiers have held for longest, whatever its algorithm."""
    return next((key for key in state.keys_of(issuer, "prepared") if key.published_at is not None), None)


def booked_by(state: State, issuer: str) -> str | None:
    """Who asked for the next rotation. The booking outlasts a successor that is revoked or replaced."""
    active = state.active.get(issuer)
    later = (key for key in state.keys_of(issuer) if active and key.position > active.position)
    return next((key.booked_by for key in later if key.booked_by), None)


def next_rotation(state: State, issuer: str) -> float | None:
    rotation = state.issuer(issuer).policy.rotation
    active, following = state.active.get(issuer), successor(state, issuer)
    ready = ready_at(state, following)
    if rotation.policy == "manual" or active is None or following is None or ready is None:
        return None
    return ready if booked_by(state, issuer) else max(ready, (active.activated_at or 0) + rotation.period)


def surplus(state: State, issuer: str, now: float) -> list[KeyRecord]:
    """Prepared keys of an earlier algorithm. They stay as standbys until the successor is ready."""
    following = successor(state, issuer)
    if following is None or not is_ready(state, following, now):
        return []
    return [key for key in state.keys_of(issuer, "prepared") if key.jwk.alg != following.jwk.alg]


def postdated(state: State, issuer: str, now: float, skew: float) -> list[KeyRecord]:
    """Live keys that were dated by a clock well ahead of today's."""
    return [
        key
        for key in state.keys_of(issuer)
        if key.live
        and (not key.jwk.valid_at(now) or max(key.published_at or 0, key.activated_at or 0) > now + skew + 1)
    ]


def grace_is_over(state: State, key: KeyRecord, now: float) -> bool:
    grace = state.issuers[key.issuer].policy.rotation.destroy_after
    # abs(): a retirement dated in the future must not keep a private key until then.
    return key.jwk.compromised or abs(now - (key.retired_at or 0)) >= grace


def to_destroy(state: State, issuer: str, now: float) -> list[KeyRecord]:
    """An adopted key was not made by us, so only a ceremony destroys it."""
    retired = state.keys_of(issuer, "retired")
    return [key for key in retired if not key.adopted and grace_is_over(state, key, now)]
