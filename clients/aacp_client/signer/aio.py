"""The asyncio client."""

import asyncio
import os
import time
from collections.abc import Iterable
from datetime import datetime
from typing import Any, Literal, Self

import msgspec
from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp

from aacp_client.errors import DeadlineError, NotFoundError, SignerError, invalid_input
from aacp_client.profile import Profile, load_profile
from aacp_client.signer import messages
from aacp_client.signer.gathering import Gatherer
from aacp_client.signer.messages import Decision, Format, RenderedAction, SignedEvidence, SignInput
from aacp_client.signer.transport import StubClass, Transport
from aacp_protocol.descriptor import Descriptor
from aacp_protocol.reasons import Reason
from aacp_protocol.request import ConfirmationRequest
from aacp_protocol.status import UnobtainableStatus, parse_status
from aacp_protocol.v1 import callers_pb2, keys_pb2, signer_pb2
from aacp_protocol.v1.callers_pb2_grpc import CallerServiceStub
from aacp_protocol.v1.keys_pb2_grpc import KeyServiceStub
from aacp_protocol.v1.signer_pb2_grpc import SignerServiceStub

# Making a key can take a hardware token many seconds, which must not be taken for a hung replica.
_KEY_GENERATION_SECONDS = 20.0

_UNOBTAINABLE_REASONS = {
    "channel-unreachable": signer_pb2.UNOBTAINABLE_REASON_CHANNEL_UNREACHABLE,
    "user-unreachable": signer_pb2.UNOBTAINABLE_REASON_USER_UNREACHABLE,
    "dialog-expired": signer_pb2.UNOBTAINABLE_REASON_DIALOG_EXPIRED,
    "cs-error": signer_pb2.UNOBTAINABLE_REASON_CS_ERROR,
}
REVOCATION_REASONS = {
    "compromised": keys_pb2.REVOCATION_REASON_COMPROMISED,
    "superseded": keys_pb2.REVOCATION_REASON_SUPERSEDED,
}


class AsyncSignerClient:
    """Calls the service with deadlines, retries and failover. Use it from one event loop.

    `timeout` is each call's default deadline in seconds, retries included. With several addresses,
    a replica that is silent for `failover_after` seconds is left for the next. `max_batches` is how
    many batches of gathered `sign()` calls may be in flight. A failed call raises `SignerError`.
    """

    def __init__(
        self,
        profile: Profile | str | os.PathLike[str],
        *,
        timeout: float = 10.0,
        failover_after: float = 2.0,
        max_batches: int = 4,
    ) -> None:
        if not (timeout > 0 and failover_after > 0 and max_batches > 0):
            raise ValueError("timeout, failover_after and max_batches must be above zero")
        self.profile = profile if isinstance(profile, Profile) else load_profile(profile)
        self._issuer = self.profile.issuer or ""
        self._timeout = timeout
        self._transport = Transport(self.profile, failover_after)
        self._gatherer = Gatherer(self._transport, max_batches)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Close the connections. Calls that are still open fail with CLIENT_CLOSED."""
        self._transport.closed = True
        await self._gatherer.close()
        await self._transport.close()

    async def call(
        self,
        stub: StubClass,
        method: str,
        request: Message | bytes,
        *,
        timeout: float | None = None,
        wait: float = 0,
    ) -> Any:
        """Call any unary method of the service.

        `wait` is how long the service may take on purpose, as in a long poll. It is added to the
        default deadline and to the silence that causes a failover.
        """
        deadline = time.monotonic() + (self._timeout + wait if timeout is None else timeout)
        return await self._transport.call(stub, method, request, deadline, wait)

    # Signing.

    async def sign(
        self,
        request: ConfirmationRequest | bytes,
        descriptor: Descriptor | bytes,
        *,
        rendering_digest: str,
        decision: Decision,
        method: str,
        loa: int,
        decided_at: float | datetime | None = None,
        format: Format = "jws",
        issuer: str | None = None,
        timeout: float | None = None,
    ) -> SignedEvidence:
        """Have one decision signed. A repeat with the same inputs returns the same evidence.

        `decided_at` is when the user decided, by default now. A call that was cancelled or ran out
        of time may still have been signed: repeat it, or ask `get_outcome`.
        """
        issuer = issuer or self._issuer
        encoded = messages.encode_decision(
            request, descriptor, rendering_digest, decision, method, loa, decided_at, format, issuer
        )
        return await self._gatherer.sign(encoded, self._timeout if timeout is None else timeout)

    async def sign_batch(
        self, inputs: Iterable[SignInput], *, timeout: float | None = None
    ) -> list[SignedEvidence | SignerError]:
        """Sign any number of decisions, and return each one's evidence or error, in order."""

        async def sign_one(item: SignInput) -> SignedEvidence | SignerError:
            try:
                return await self.sign(**msgspec.structs.asdict(item), timeout=timeout)
            except SignerError as error:
                return error

        return await asyncio.gather(*map(sign_one, inputs))

    async def render_action(
        self, descriptor: Descriptor | bytes, *, timeout: float | None = None
    ) -> RenderedAction:
        """The service's rendering of a descriptor, with both digests."""
        message = signer_pb2.RenderActionRequest(descriptor_json=messages.descriptor_json(descriptor))
        reply = await self.call(SignerServiceStub, "RenderAction", message, timeout=timeout)
        rendering = msgspec.json.decode(reply.rendering_json)
        return RenderedAction(rendering, reply.action_digest, reply.rendering_digest)

    async def report_unobtainable(
        self,
        request: ConfirmationRequest | bytes,
        reason: str,
        *,
        issuer: str | None = None,
        timeout: float | None = None,
    ) -> UnobtainableStatus:
        """Close a request for which no decision could be collected, with a reason like "dialog-expired"."""
        message = signer_pb2.ReportUnobtainableRequest(
            issuer=issuer or self._issuer,
            request_json=messages.request_json(request),
            reason=messages.choose("reason", _UNOBTAINABLE_REASONS, reason),
        )
        reply = await self.call(SignerServiceStub, "ReportUnobtainable", message, timeout=timeout)
        return parse_status(reply.status_json.encode())

    async def get_outcome(
        self, request_id: str, *, issuer: str | None = None, timeout: float | None = None
    ) -> SignedEvidence | UnobtainableStatus | None:
        """How a request-id was closed, or None while it is open."""
        message = signer_pb2.GetOutcomeRequest(issuer=issuer or self._issuer, request_id=request_id)
        try:
            reply = await self.call(SignerServiceStub, "GetOutcome", message, timeout=timeout)
        except NotFoundError as error:
            if error.reason == Reason.NO_OUTCOME.name:
                return None
            raise
        if reply.HasField("signed"):
            return messages.read_evidence(reply.signed)
        return parse_status(reply.unobtainable.status_json.encode())

    async def who_am_i(self, *, timeout: float | None = None) -> signer_pb2.WhoAmIResponse:
        """Our identity and scope, as the service sees them."""
        message = signer_pb2.WhoAmIRequest()
        reply: signer_pb2.WhoAmIResponse = await self.call(
            SignerServiceStub, "WhoAmI", message, timeout=timeout
        )
        return reply

    # Keys.

    async def get_key_set(
        self, *, at: float | datetime | None = None, issuer: str | None = None
    ) -> keys_pb2.GetKeySetResponse:
        """The JWK Set, today's or that of the time `at`, and the signed key history."""
        message = keys_pb2.GetKeySetRequest(issuer=issuer or self._issuer, at_time=_timestamp(at))
        reply: keys_pb2.GetKeySetResponse = await self.call(KeyServiceStub, "GetKeySet", message)
        return reply

    async def list_keys(self, *, issuer: str | None = None) -> keys_pb2.ListKeysResponse:
        """Every key that the issuer ever had, oldest first."""
        message = keys_pb2.ListKeysRequest(issuer=issuer or self._issuer)
        reply: keys_pb2.ListKeysResponse = await self.call(KeyServiceStub, "ListKeys", message)
        return reply

    async def rotate_key(
        self,
        *,
        now: bool = False,
        force: bool = False,
        active_kid: str | None = None,
        issuer: str | None = None,
    ) -> keys_pb2.RotateKeyResponse:
        """Replace `active_kid`, by default the key that is active, or book the switch.

        The call always names the key to replace, so that a retry cannot rotate twice.
        """
        if active_kid is None:
            active_kid = active_kid_of(await self.list_keys(issuer=issuer))
        message = keys_pb2.RotateKeyRequest(
            issuer=issuer or self._issuer, now=now, force=force, active_kid=active_kid
        )
        reply: keys_pb2.RotateKeyResponse = await self._change_keys("RotateKey", message)
        return reply

    async def revoke_key(
        self,
        kid: str,
        *,
        reason: Literal["compromised", "superseded"],
        since: float | datetime | None = None,
        issuer: str | None = None,
    ) -> keys_pb2.RevokeKeyResponse:
        """Revoke one key. `since` is when its compromise began, by default its creation."""
        return await self._revoke(
            keys_pb2.RevokeKeyRequest(issuer=issuer or self._issuer, kid=kid), reason, since
        )

    async def revoke_all_keys(
        self,
        *,
        reason: Literal["compromised", "superseded"],
        since: float | datetime | None = None,
        issuer: str | None = None,
    ) -> keys_pb2.RevokeKeyResponse:
        """Revoke every key of `issuer`, or of every issuer, whichever one the profile names."""
        if issuer == "":  # Most likely an unset variable, which must not widen what cannot be undone.
            raise invalid_input("issuer", "is empty; leave it out to revoke the keys of every issuer")
        # With the count, a retry spares the keys that replaced the revoked ones.
        count = (await self.list_trust_keys()).evidence_key_count
        message = keys_pb2.RevokeKeyRequest(issuer=issuer or "", all=True, known_key_count=count)
        return await self._revoke(message, reason, since)

    async def _revoke(
        self, message: keys_pb2.RevokeKeyRequest, reason: str, since: float | datetime | None
    ) -> keys_pb2.RevokeKeyResponse:
        message.reason = messages.choose("reason", REVOCATION_REASONS, reason)
        if since is not None:
            messages.set_time(message.since_time, since)
        reply: keys_pb2.RevokeKeyResponse = await self._change_keys("RevokeKey", message)
        return reply

    async def list_trust_keys(self) -> keys_pb2.ListTrustKeysResponse:
        """The trust keys, oldest first, and the audit log's origin."""
        message = keys_pb2.ListTrustKeysRequest()
        reply: keys_pb2.ListTrustKeysResponse = await self.call(KeyServiceStub, "ListTrustKeys", message)
        return reply

    async def roll_trust_key(self, *, compromised: bool = False) -> keys_pb2.TrustKey:
        """Replace the trust key. A compromised one does not endorse its successor."""
        key = (await self.list_trust_keys()).keys[-1]
        while True:
            message = keys_pb2.RollTrustKeyRequest(current_kid=key.kid, compromised=compromised)
            reply: keys_pb2.RollTrustKeyResponse = await self._change_keys("RollTrustKey", message)
            key = reply.key
            # If someone's ordinary roll-over got in first, the stolen key has endorsed this one.
            if not (compromised and key.endorsement):
                return key

    async def _change_keys(self, method: str, message: Message) -> Any:
        try:
            return await self.call(KeyServiceStub, method, message, wait=_KEY_GENERATION_SECONDS)
        except DeadlineError as error:
            # The usual advice is to repeat the call, which here would replace the new key too.
            advice = "no answer in time; the change may have been made, so list the keys before repeating it"
            raise DeadlineError(error.reason, error.code, advice, retryable=True) from None

    # Callers.

    async def suspend_caller(self, caller: str) -> callers_pb2.Suspension:
        """Cut off an identity, or a certificate by its SHA-256 fingerprint, on every replica."""
        message = callers_pb2.SuspendCallerRequest(caller=caller)
        reply: callers_pb2.SuspendCallerResponse = await self.call(
            CallerServiceStub, "SuspendCaller", message
        )
        return reply.suspension

    async def resume_caller(self, caller: str) -> bool:
        """Lift a suspension. False if there was none."""
        reply = await self.call(
            CallerServiceStub, "ResumeCaller", callers_pb2.ResumeCallerRequest(caller=caller)
        )
        return bool(reply.resumed)

    async def list_suspensions(self) -> list[callers_pb2.Suspension]:
        """The suspensions in force, oldest first."""
        reply = await self.call(CallerServiceStub, "ListSuspensions", callers_pb2.ListSuspensionsRequest())
        return list(reply.suspensions)


def active_kid_of(listing: keys_pb2.ListKeysResponse) -> str:
    """The kid that signs, or "" while there is none."""
    return next((key.kid for key in listing.keys if key.state == keys_pb2.KEY_STATE_ACTIVE), "")


def _timestamp(when: float | datetime | None) -> Timestamp | None:
    return None if when is None else messages.set_time(Timestamp(), when)
