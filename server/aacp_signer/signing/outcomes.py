"""The calls on a request-id that need no token: closing it as unobtainable, and looking it up."""

from aacp_protocol.encoding import format_time
from aacp_protocol.entries import SignatureEntry, UnobtainableEntry
from aacp_protocol.reasons import Reason, RefusalError
from aacp_protocol.request import parse_request, parse_request_id
from aacp_protocol.status import UnobtainableReason, parse_status
from aacp_protocol.v1 import signer_pb2 as pb
from aacp_signer.policy import Caller, Policy, require_audience
from aacp_signer.signing.admission import (
    Claim,
    chosen,
    detached,
    input_hash,
    parsed,
    request_id_bytes,
    require_front_end,
)
from aacp_signer.signing.groups import fill_signed
from aacp_signer.signing.ledger import Closed, commit, draft, require_intact, stored
from aacp_signer.store.store import Store

_REASONS: dict[int, UnobtainableReason] = {
    pb.UNOBTAINABLE_REASON_CHANNEL_UNREACHABLE: "channel-unreachable",
    pb.UNOBTAINABLE_REASON_USER_UNREACHABLE: "user-unreachable",
    pb.UNOBTAINABLE_REASON_DIALOG_EXPIRED: "dialog-expired",
    pb.UNOBTAINABLE_REASON_CS_ERROR: "cs-error",
}


def report_unobtainable(
    store: Store, policy: Policy, caller: Caller, message: pb.ReportUnobtainableRequest
) -> pb.ReportUnobtainableResponse:
    request = parsed(parse_request, message.request_json, "request_json")
    reason = chosen(_REASONS, message.reason, "reason")
    issuer, request_id = policy.issuer_name(message.issuer), request_id_bytes(request.request_id)
    claim = Claim(caller, issuer, request, request_id, input_hash(caller, request, reason), None)
    try:
        require_front_end(policy, caller, issuer, request.audience)
    except RefusalError as refusal:
        claim.refusal = detached(refusal)
    clock_mark = store.clock_mark()
    entry = UnobtainableEntry(
        time=format_time(store.clock()),
        issuer=issuer,
        request_id=request.request_id,
        action_digest=request.action_digest,
        audience=request.audience,
        subject_hash=store.recent_state().deployment.subject_hash(request.subject),
        caller=caller.identity,
        certificate=caller.fingerprint,
        reason=reason,
    )
    (result,) = commit(store, [claim], [None if claim.refusal else draft(entry)], clock_mark=clock_mark)
    if isinstance(result, RefusalError):
        raise detached(result)
    return _response(result).unobtainable


def get_outcome(
    store: Store, policy: Policy, caller: Caller, message: pb.GetOutcomeRequest
) -> pb.GetOutcomeResponse:
    issuer = policy.issuer_name(message.issuer)
    grant = policy.require(caller, issuer, "front-end")
    request_id = request_id_bytes(parsed(parse_request_id, message.request_id, "request_id"))
    with store.read() as transaction:
        state = transaction.state()
        outcome = transaction.outcomes([request_id]).get((state.issuer(issuer).name, request_id))
    if state.suspends(*caller):
        raise RefusalError(Reason.CALLER_SUSPENDED)
    if outcome is None:
        raise RefusalError(Reason.NO_OUTCOME, field="request_id")
    closed = stored(outcome)
    require_audience(grant, closed.entry.audience)
    return _response(require_intact(state, closed))


def _response(closed: Closed) -> pb.GetOutcomeResponse:
    response, entry = pb.GetOutcomeResponse(), closed.entry
    if isinstance(entry, SignatureEntry):
        fill_signed(response.signed, closed)
        response.decision = pb.Decision.Value(f"DECISION_{entry.decision.upper()}")
    else:
        members = {"request-id": entry.request_id, "reason": entry.reason, "reported-at": entry.time}
        response.unobtainable.status_json = (
            parse_status(members | {"status": "unobtainable"}).canonical().decode()
        )
        response.unobtainable.log_index = closed.log_index
    return response
