"""SignerService."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from aacp_protocol.descriptor import parse_descriptor
from aacp_protocol.limits import MAX_LIFETIME
from aacp_protocol.reasons import Reason, RefusalError
from aacp_protocol.rendering import render
from aacp_protocol.v1 import signer_pb2 as pb
from aacp_signer.api.rates import Rates
from aacp_signer.config import Issuer
from aacp_signer.policy import Caller, Policy
from aacp_signer.replica import Replica
from aacp_signer.signing import outcomes
from aacp_signer.signing.admission import detached, parsed
from aacp_signer.signing.groups import Call, decode, undecodable
from aacp_signer.store.store import Store

M = TypeVar("M")
T = TypeVar("T")

RAW_METHODS = ("SignEvidence", "BatchSignEvidence")
MAX_BATCH_ITEMS = 1000
MAX_BATCH_BYTES = 4 << 20
_STORE_THREADS = 4


class SignerService:
    def __init__(self, replica: Replica) -> None:
        self._replica = replica
        self._rates = Rates()
        # Not the front's own threads, which revocations and the timers must find free.
        self._store_threads = ThreadPoolExecutor(_STORE_THREADS, "outcomes")
        self._render_thread = ThreadPoolExecutor(1, "render")

    async def sign_evidence(self, payload: bytes, caller: Caller) -> bytes:
        return await self._sign(Call(caller, payload, False))

    async def batch_sign_evidence(self, payload: bytes, caller: Caller) -> bytes:
        return await self._sign(Call(caller, payload, True))

    async def _sign(self, call: Call) -> bytes:
        replica = self._replica
        grants = replica.policy.require_role(call.caller, "front-end")
        # The commit is what enforces a suspension. This keeps a suspended caller off the token.
        if replica.store.recent_state().suspends(*call.caller):
            await replica.require_not_suspended(call.caller)
        items = 1
        limited = any(grant.rate for grant in grants)
        if call.batch or limited:
            # Before decoding: an empty item is two bytes on the wire and a hundred in memory.
            if call.batch and len(call.payload) > MAX_BATCH_BYTES:
                raise _batch_too_large()
            if (messages := decode(call)) is None:
                raise undecodable()
            if (items := len(messages)) > MAX_BATCH_ITEMS:
                raise _batch_too_large()
            if limited:
                above = (
                    n for n, item in enumerate(messages) if not self._within_rate(call.caller, item.issuer)
                )
                call.throttled = frozenset(above)
        reply = await replica.dispatcher.submit(call, max(items, 1))
        if isinstance(reply, RefusalError):
            raise detached(reply)
        return reply

    def _within_rate(self, caller: Caller, issuer: str) -> bool:
        policy = self._replica.policy
        grants = policy.require_role(caller, "front-end")
        # An issuer outside the caller's scope is refused later, and still counts.
        name = issuer or policy.config.default
        return self._rates.allows(next((grant for grant in grants if grant.covers(name)), grants[0]))

    async def render_action(self, request: pb.RenderActionRequest, caller: Caller) -> pb.RenderActionResponse:
        self._replica.policy.require_role(caller, "front-end")
        # A large descriptor takes tens of milliseconds, for which the loop would serve nobody.
        return await asyncio.wrap_future(self._render_thread.submit(_render, request))

    async def report_unobtainable(
        self, request: pb.ReportUnobtainableRequest, caller: Caller
    ) -> pb.ReportUnobtainableResponse:
        if not self._within_rate(caller, request.issuer):
            raise RefusalError(Reason.RATE_LIMITED)
        return await self._ask_store(outcomes.report_unobtainable, caller, request)

    async def get_outcome(self, request: pb.GetOutcomeRequest, caller: Caller) -> pb.GetOutcomeResponse:
        self._replica.policy.require_role(caller, "front-end")
        return await self._ask_store(outcomes.get_outcome, caller, request)

    async def _ask_store(self, job: Callable[[Store, Policy, Caller, M], T], caller: Caller, request: M) -> T:
        store, policy = self._replica.store, self._replica.policy
        return await asyncio.wrap_future(self._store_threads.submit(job, store, policy, caller, request))

    async def who_am_i(self, request: pb.WhoAmIRequest, caller: Caller) -> pb.WhoAmIResponse:
        policy = self._replica.policy
        grants = [
            pb.Grant(
                role=grant.role,
                issuers=sorted(grant.issuers),
                audiences=sorted(grant.audiences),
                methods=sorted(grant.methods),
                max_loa=grant.max_loa or 0,
                rate=grant.rate or 0,
            )
            for grant in policy.grants(caller)
        ]
        front_end = [grant for grant in policy.grants(caller) if grant.role == "front-end"]
        return pb.WhoAmIResponse(
            identity=caller.identity,
            certificate_fingerprint=caller.fingerprint,
            grants=grants,
            default_issuer=policy.config.default if grants else "",
            dev=policy.config.dev,
            issuer_policies=[
                _issuer_policy(name, issuer)
                for name, issuer in policy.config.issuers.items()
                if any(grant.covers(name) for grant in front_end)
            ],
        )


def _batch_too_large() -> RefusalError:
    message = f"A batch holds at most {MAX_BATCH_ITEMS:,} items and {MAX_BATCH_BYTES >> 20} MiB."
    return RefusalError(Reason.LIMIT_EXCEEDED, message, "requests")


def _render(request: pb.RenderActionRequest) -> pb.RenderActionResponse:
    descriptor = parsed(parse_descriptor, request.descriptor_json, "descriptor_json")
    rendering = render(descriptor)
    return pb.RenderActionResponse(
        rendering_json=rendering.canonical().decode(),
        action_digest=descriptor.digest,
        rendering_digest=rendering.digest(),
    )


def _issuer_policy(name: str, issuer: Issuer) -> pb.IssuerPolicy:
    required = {kind: pb.ParameterNames(names=names) for kind, names in issuer.required_parameters.items()}
    return pb.IssuerPolicy(
        name=name,
        max_lifetime_seconds=min(int(issuer.max_lifetime), MAX_LIFETIME),
        min_loa=issuer.min_loa,
        required_parameters=required,
    )
