"""KeyService."""

import asyncio
from functools import lru_cache

from aacp_protocol.canonical import encode_sorted
from aacp_protocol.keys import encode_jwks
from aacp_protocol.reasons import Reason, RefusalError
from aacp_protocol.v1 import keys_pb2 as pb
from aacp_signer.api.times import seconds, timestamp
from aacp_signer.config import ANY, Role
from aacp_signer.keys import publication, schedule
from aacp_signer.keys.changes import RevocationReason
from aacp_signer.policy import Caller
from aacp_signer.replica import Replica
from aacp_signer.signing.admission import chosen
from aacp_signer.store.records import KeyRecord, State, TrustKeyRecord

_REASONS: dict[int, RevocationReason] = {
    pb.REVOCATION_REASON_SUPERSEDED: "superseded",
    pb.REVOCATION_REASON_COMPROMISED: "compromised",
}


class KeyService:
    def __init__(self, replica: Replica) -> None:
        self._replica = replica

    def _issuer(self, caller: Caller, name: str, *roles: Role) -> str:
        name = self._replica.policy.issuer_name(name)
        self._replica.policy.require(caller, name, *roles)
        return name

    async def get_key_set(self, request: pb.GetKeySetRequest, caller: Caller) -> pb.GetKeySetResponse:
        self._replica.policy.require_known(caller)
        issuer, state = self._replica.policy.issuer_name(request.issuer), await self._replica.state()
        if request.HasField("at_time"):
            keys = publication.keys_at(state, issuer, seconds(request.at_time))
        else:
            keys = publication.current_keys(state, issuer, self._replica.store.clock())
        history = state.histories.get(issuer)
        return pb.GetKeySetResponse(
            jwks_json=encode_jwks(keys).decode(),
            key_history_jwt=history.token if history else "",
            issuer_url=state.issuer(issuer).policy.url,
        )

    async def list_keys(self, request: pb.ListKeysRequest, caller: Caller) -> pb.ListKeysResponse:
        issuer, state = (
            self._issuer(caller, request.issuer, "operator", "auditor"),
            await self._replica.state(),
        )
        return pb.ListKeysResponse(
            issuer=issuer,
            next_rotation_time=timestamp(schedule.next_rotation(state, issuer)),
            keys=map(_key, state.keys_of(issuer)),
        )

    async def rotate_key(self, request: pb.RotateKeyRequest, caller: Caller) -> pb.RotateKeyResponse:
        issuer = self._issuer(caller, request.issuer, "operator")
        if request.force and not request.now:
            raise RefusalError(Reason.MALFORMED_INPUT, "It applies only together with now.", "force")
        booked_for = await asyncio.to_thread(
            self._replica.keys.rotate,
            issuer,
            at_once=request.now,
            force=request.force,
            active_kid=request.active_kid,
            actor=caller.identity,
        )
        active_kid = _active_kid(await self._replica.state(), issuer)
        return pb.RotateKeyResponse(active_kid=active_kid, switch_time=timestamp(booked_for))

    async def revoke_key(self, request: pb.RevokeKeyRequest, caller: Caller) -> pb.RevokeKeyResponse:
        if request.all and not request.issuer:
            self._replica.policy.require(caller, ANY, "operator")
            issuers = list((await self._replica.state()).issuers)
        else:
            issuers = [self._issuer(caller, request.issuer, "operator")]
        if not (request.all or request.kid):
            raise RefusalError(Reason.MALFORMED_INPUT, "Name a key, or all.", "kid")
        reason = chosen(_REASONS, request.reason, "reason")
        since = seconds(request.since_time) if request.HasField("since_time") else None
        known = request.known_key_count if request.all and request.HasField("known_key_count") else None
        kids = await asyncio.to_thread(
            self._replica.keys.revoke, issuers, request.kid or None, reason, since, caller.identity, known
        )
        state = await self._replica.state()
        return pb.RevokeKeyResponse(
            keys=[_key(state.keys[kid]) for kid in kids],
            active_kids={issuer: _active_kid(state, issuer) for issuer in issuers},
            history_lags=any(map(state.history_lags, issuers)),
        )

    async def list_trust_keys(
        self, request: pb.ListTrustKeysRequest, caller: Caller
    ) -> pb.ListTrustKeysResponse:
        self._replica.policy.require_known(caller)
        state = await self._replica.state()
        return pb.ListTrustKeysResponse(
            keys=map(_trust_key, state.trust_keys),
            origin=state.deployment.origin,
            evidence_key_count=len(state.keys),
        )

    async def roll_trust_key(
        self, request: pb.RollTrustKeyRequest, caller: Caller
    ) -> pb.RollTrustKeyResponse:
        self._replica.policy.require(caller, ANY, "operator")
        if schedule.is_manual(await self._replica.state(), None):
            message = "An issuer's rotation policy is manual; use `aacp-signer ceremony roll-trust`."
            raise RefusalError(Reason.WRONG_KEY_STATE, message)
        await asyncio.to_thread(
            self._replica.keys.roll_trust_key,
            request.current_kid,
            compromised=request.compromised,
            actor=caller.identity,
        )
        return pb.RollTrustKeyResponse(key=_trust_key((await self._replica.state()).trust_key))


def _active_kid(state: State, issuer: str) -> str:
    return state.active[issuer].kid if issuer in state.active else ""


@lru_cache(16_384)  # Building one takes twenty times as long as copying it into a reply.
def _key(key: KeyRecord) -> pb.Key:
    jwk, revoked = key.jwk, key.jwk.revoked
    reason = revoked.reason if revoked else "unspecified"
    return pb.Key(
        kid=key.kid,
        algorithm=jwk.alg,
        state=pb.KeyState.Value(f"KEY_STATE_{key.state.upper()}"),
        jwk_json=encode_sorted(jwk).decode(),
        label=key.label,
        publish_time=timestamp(key.published_at),
        activate_time=timestamp(key.activated_at),
        retire_time=timestamp(key.retired_at),
        destroy_time=timestamp(key.destroyed_at),
        window_start_time=timestamp(jwk.nbf),
        window_end_time=timestamp(jwk.exp),
        revocation_reason=pb.RevocationReason.Value(f"REVOCATION_REASON_{reason.upper()}"),
        revoke_time=timestamp(revoked.revoked_at if revoked else None),
        compromise_time=timestamp(revoked.since if revoked else None),
    )


def _trust_key(key: TrustKeyRecord) -> pb.TrustKey:
    return pb.TrustKey(
        kid=key.kid,
        jwk_json=encode_sorted(key.jwk).decode(),
        create_time=timestamp(key.created_at),
        endorsement=key.endorsement or "",
    )
