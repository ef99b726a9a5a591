"""CallerService."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from aacp_protocol.reasons import Reason, RefusalError
from aacp_protocol.v1 import callers_pb2 as pb
from aacp_signer import suspensions
from aacp_signer.api.times import timestamp
from aacp_signer.config import ANY
from aacp_signer.policy import Caller
from aacp_signer.replica import Replica
from aacp_signer.store.records import Suspension
from aacp_signer.store.transaction import Transaction

T = TypeVar("T")


class CallerService:
    def __init__(self, replica: Replica) -> None:
        self._replica = replica

    async def suspend_caller(
        self, request: pb.SuspendCallerRequest, caller: Caller
    ) -> pb.SuspendCallerResponse:
        target = self._target(caller, request.caller)
        # A mistyped identity would report success and leave the real one signing.
        if not (target.startswith("sha256:") or self._replica.policy.grants(Caller(target, ""))):
            raise RefusalError(Reason.MALFORMED_INPUT, "No [[callers]] entry names this identity.", "caller")
        suspension = await asyncio.to_thread(self._change, suspensions.suspend, target, caller)
        return pb.SuspendCallerResponse(suspension=_suspension(suspension))

    async def resume_caller(self, request: pb.ResumeCallerRequest, caller: Caller) -> pb.ResumeCallerResponse:
        target = self._target(caller, request.caller)
        return pb.ResumeCallerResponse(
            resumed=await asyncio.to_thread(self._change, suspensions.resume, target, caller)
        )

    async def list_suspensions(
        self, request: pb.ListSuspensionsRequest, caller: Caller
    ) -> pb.ListSuspensionsResponse:
        self._replica.policy.require_role(caller, "operator", "auditor")
        state = await self._replica.state()
        return pb.ListSuspensionsResponse(suspensions=map(_suspension, state.suspensions.values()))

    def _target(self, caller: Caller, text: str) -> str:
        """A suspension holds for every issuer, so the operator must cover all that the target can reach."""
        policy = self._replica.policy
        policy.require_role(caller, "operator")
        target = suspensions.parse_caller(text)
        reach = {issuer for grant in policy.grants(Caller(target, "")) for issuer in grant.issuers}
        for issuer in reach or {ANY}:
            policy.require(caller, issuer, "operator")
        return target

    def _change(self, change: Callable[[Transaction, str, str, float], T], target: str, caller: Caller) -> T:
        store = self._replica.store
        with store.write() as transaction:
            result = change(transaction, target, caller.identity, store.clock())
        self._replica.anchor.record(store)
        return result


def _suspension(suspension: Suspension) -> pb.Suspension:
    return pb.Suspension(
        caller=suspension.caller, actor=suspension.actor, suspend_time=timestamp(suspension.suspended_at)
    )
