"""SignerService."""

import asyncio

from aacp_protocol.descriptor import parse_descriptor
from aacp_protocol.limits import MAX_LIFETIME
from aacp_protocol.reasons import Reason, RefusalError
from aacp_protocol.rendering import render
from aacp_protocol.v1 import signer_pb2 as pb
from aacp_signer.api.rates import Rates
from aacp_signer.config import Issuer
from aacp_signer.policy import Caller
from aacp_signer.replica import Replica
from aacp_signer.signing import outcomes
from aacp_signer.signing.admission import parsed
from aacp_signer.signing.groups import Call, decode, undecodable

RAW_METHODS = ("SignEvidence", "BatchSignEvidence")
MAX_BATCH_ITEMS = 1000
MAX_BATCH_BYTES = 4 << 20


class SignerService:
    def __init__(self, replica: Replica) -> None:
        self._replica = replica
        self._rates = Rates()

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
            if (messages := decode(call)) is None:
                raise undecodable()
            items = len(messages)
            if call.batch and (items > MAX_BATCH_ITEMS or len(call.payload) > MAX_BATCH_BYTES):
                message = f"A batch holds at most {MAX_BATCH_ITEMS:,} items and {MAX_BATCH_BYTES >> 20} MiB."
                raise RefusalError(Reason.LIMIT_EXCEEDED, message, "requests")
            if limited:
                above = (
                    n for n, item in enumerate(messages) if not self._within_rate(call.caller, item.issuer)
                )
                call = call._replace(throttled=frozenset(above))
        reply = await replica.dispatcher.submit(call, max(items, 1))
        if isinstance(reply, RefusalError):
            # One refusal may answer many calls, and raising it would chain their tracebacks.
            raise RefusalError(*reply.args)
        return reply

    def _within_rate(self, caller: Caller, issuer: str) -> bool:
        policy = self._replica.policy
        grants = policy.require_role(caller, "front-end")
        # An issuer outside the caller's scope is refused later, and still counts.
        name = issuer or policy.config.default
        return self._rates.allows(next((grant for grant in grants if grant.covers(name)), grants[0]))

    async def render_action(self, request: pb.RenderActionRequest, caller: Caller) -> pb.RenderActionResponse:
        self._replica.policy.require_role(caller, "front-end")
        descriptor = parsed(parse_descriptor, request.descriptor_json, "descriptor_json")
        rendering = render(descriptor)
        return pb.RenderActionResponse(
            rendering_json=rendering.canonical().decode(),
            action_digest=descriptor.digest,
            rendering_digest=rendering.digest(),
        )

    async def report_unobtainable(
        self, request: pb.ReportUnobtainableRequest, caller: Caller
    ) -> pb.ReportUnobtainableResponse:
        replica = self._replica
        if not self._within_rate(caller, request.issuer):
            raise RefusalError(Reason.RATE_LIMITED)
        return await asyncio.to_thread(
            outcomes.report_unobtainable, replica.store, replica.policy, caller, request
        )

    async def get_outcome(self, request: pb.GetOutcomeRequest, caller: Caller) -> pb.GetOutcomeResponse:
        replica = self._replica
        return await asyncio.to_thread(outcomes.get_outcome, replica.store, replica.policy, caller, request)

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


def _issuer_policy(name: str, issuer: Issuer) -> pb.IssuerPolicy:
    required = {kind: pb.ParameterNames(names=names) for kind, names in issuer.required_parameters.items()}
    return pb.IssuerPolicy(
        name=name,
        max_lifetime_seconds=min(int(issuer.max_lifetime), MAX_LIFETIME),
        min_loa=issuer.min_loa,
        required_parameters=required,
    )
