"""Checks what a front-end sent. Only an `Item` that passed here can reach the signing call."""

from collections.abc import Callable
from functools import lru_cache
from hashlib import sha256
from typing import TypeVar

import msgspec

from aacp_protocol.descriptor import Descriptor, parse_descriptor
from aacp_protocol.errors import InputError, LimitError
from aacp_protocol.evidence import AuthContext, Decision, Format, auth_context
from aacp_protocol.reasons import Reason, RefusalError
from aacp_protocol.rendering import render
from aacp_protocol.request import ConfirmationRequest, parse_request
from aacp_protocol.v1 import signer_pb2 as pb
from aacp_signer.config import Grant, Issuer
from aacp_signer.policy import Caller, Policy, require_audience, require_authentication

T = TypeVar("T")
D = TypeVar("D")

_DECISIONS: dict[int, Decision] = {pb.DECISION_CONFIRMED: "confirmed", pb.DECISION_DENIED: "denied"}
_FORMATS: dict[int, Format] = {
    pb.EVIDENCE_FORMAT_UNSPECIFIED: "jws",
    pb.EVIDENCE_FORMAT_JWS: "jws",
    pb.EVIDENCE_FORMAT_COSE: "cose",
}

_encode_inputs = msgspec.json.Encoder(order="sorted").encode


class Claim(msgspec.Struct, gc=False):
    """A caller's attempt to close a request-id.

    `refusal` says why it may not be closed now. An outcome stored for the same inputs takes precedence.
    """

    caller: Caller
    issuer: str
    request: ConfirmationRequest
    request_id: bytes
    input_hash: bytes
    refusal: RefusalError | None


class Item(Claim, gc=False):
    decision: Decision
    auth_context: AuthContext
    rendering_digest: str
    format: Format


def parsed(parse: Callable[[D], T], data: D, field: str) -> T:
    try:
        return parse(data)
    except InputError as error:
        reason = Reason.LIMIT_EXCEEDED if isinstance(error, LimitError) else Reason.MALFORMED_INPUT
        raise RefusalError(reason, error.message, f"{field}.{error.field}".removesuffix(".")) from None


def detached(refusal: RefusalError) -> RefusalError:
    """A copy to keep or to raise again.

    The original's traceback and context hold the caller's input, in cycles that outlast the call. The
    collector counts objects and not bytes, so a few dozen large inputs would pile up to a gigabyte.
    """
    return RefusalError(*refusal.args)


def chosen(choices: dict[int, T], number: int, field: str) -> T:
    if number not in choices:
        raise RefusalError(Reason.MALFORMED_INPUT, "It must be set to one of its named values.", field)
    return choices[number]


def request_id_bytes(request_id: str) -> bytes:
    return bytes.fromhex(request_id.replace("-", ""))


def input_hash(caller: Caller, request: ConfirmationRequest, *inputs: object) -> bytes:
    """Tells a retry from a conflict. It is stored for good, so what goes into it must never change."""
    return sha256(_encode_inputs((caller.identity, request, *inputs))).digest()


def admit(message: pb.SignEvidenceRequest, caller: Caller, policy: Policy, now: float) -> Item:
    """Raises for input that is bad at any time. What depends on the time or policy becomes `refusal`."""
    request = parsed(parse_request, message.request_json, "request_json")
    descriptor = parsed(parse_descriptor, message.descriptor_json, "descriptor_json")
    if descriptor.digest != request.action_digest:
        raise RefusalError(Reason.ACTION_DIGEST_MISMATCH, field="request_json.action-digest")
    rendering_digest = message.rendering_digest
    if rendering_digest != render(descriptor).digest():
        reason = Reason.RENDERING_DIGEST_MISMATCH if rendering_digest else Reason.MALFORMED_INPUT
        raise RefusalError(reason, field="rendering_digest")
    decision = chosen(_DECISIONS, message.decision, "decision")
    format = chosen(_FORMATS, message.format, "format")
    given = message.auth_context
    context = _auth_context(given.method, given.loa)
    decide_time = message.decide_time
    decided_at = decide_time.seconds + decide_time.nanos / 1e9
    if decided_at <= 0:
        raise RefusalError(Reason.MALFORMED_INPUT, "Say when the user decided.", "decide_time")

    name = policy.issuer_name(message.issuer)
    # The time of the decision is left out: it is not in the evidence, and a retry may not remember it.
    inputs = input_hash(caller, request, decision, context, rendering_digest, format)
    request_id = request_id_bytes(request.request_id)
    item = Item(caller, name, request, request_id, inputs, None, decision, context, rendering_digest, format)
    try:
        issuer = _require_scope(policy, caller, name, request.audience, context)
        if request.lifetime > issuer.max_lifetime:
            explanation = f"The issuer allows at most {issuer.max_lifetime:.0f} seconds."
            raise RefusalError(Reason.LIFETIME_TOO_LONG, explanation, "request_json.lifetime")
        # A denial is signed regardless: silence would let an agent hide it.
        if decision == "confirmed":
            _require_timely(issuer, request, descriptor, decided_at, now, policy.config.service.skew)
            _require_strong(issuer, request, descriptor, context)
    except RefusalError as refusal:
        item.refusal = detached(refusal)
    return item


def require_front_end(policy: Policy, caller: Caller, name: str, audience: str) -> tuple[Grant, Issuer]:
    grant = policy.require(caller, name, "front-end")
    if name not in policy.config.issuers:
        raise RefusalError(Reason.UNKNOWN_ISSUER, field="issuer")
    require_audience(grant, audience)
    return grant, policy.config.issuers[name]


# A policy never changes: a reload makes a new one.
@lru_cache(256)
def _require_scope(policy: Policy, caller: Caller, name: str, audience: str, context: AuthContext) -> Issuer:
    grant, issuer = require_front_end(policy, caller, name, audience)
    require_authentication(grant, context.method, context.loa)
    return issuer


@lru_cache(256)
def _auth_context(method: str, loa: int) -> AuthContext:
    try:
        return auth_context(method, loa)
    except InputError as error:
        raise RefusalError(Reason.MALFORMED_INPUT, error.message, error.field.replace("-", "_")) from None


def _require_timely(
    issuer: Issuer,
    request: ConfirmationRequest,
    descriptor: Descriptor,
    decided_at: float,
    now: float,
    skew: float,
) -> None:
    # We stamp confirmed-at ourselves, which would make an old decision look fresh.
    age, longest = now - decided_at, min(issuer.max_decision_age, request.lifetime + skew)
    if age > longest:
        message = f"The user decided {age:.0f} s ago, and the limit is {longest:.0f} s. Ask again."
        raise RefusalError(Reason.DECISION_TOO_LATE, message, "decide_time")
    if age < -skew:
        message = f"It is {-age:.0f} s ahead of the signer's clock. Check both clocks."
        raise RefusalError(Reason.DECISION_IN_FUTURE, message, "decide_time")
    if descriptor.expires is not None and now > descriptor.expires:
        raise RefusalError(Reason.DESCRIPTOR_EXPIRED, field="descriptor_json.expires")


def _require_strong(
    issuer: Issuer, request: ConfirmationRequest, descriptor: Descriptor, context: AuthContext
) -> None:
    least = max(issuer.min_loa, request.min_loa)
    if context.loa < least:
        message = f"A confirmation needs an assurance of at least {least}."
        raise RefusalError(Reason.ASSURANCE_TOO_LOW, message, "auth_context.loa")
    for name in issuer.required_parameters.get(descriptor.type, ()):
        if name not in descriptor.confirmed_parameters:
            message = "The issuer requires this parameter, with confirm: true, for this type of action."
            raise RefusalError(Reason.PARAMETER_NOT_CONFIRMED, message, f"descriptor_json.parameters.{name}")
