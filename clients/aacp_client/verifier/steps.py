"""The eight steps of verification, numbered as in the protocol.

They change nothing, and are given the keys, the verifier's copy of the request and the time.
"""

from collections.abc import Sequence
from contextlib import suppress

import msgspec

from aacp_client.keysource import KeySource, KeyUnavailableError, ResolvedKey
from aacp_client.verifier.errors import (
    AbsentEvidenceError,
    DeniedError,
    DivertedEvidenceError,
    InsufficientAssuranceError,
    InvalidEvidenceError,
    MismatchedEvidenceError,
    ReplayedEvidenceError,
    StaleEvidenceError,
    UnexercisedEvidenceError,
    UnverifiableEvidenceError,
)
from aacp_client.verifier.policy import Rule
from aacp_client.verifier.state import IssuedRequest
from aacp_protocol.descriptor import Descriptor
from aacp_protocol.encoding import digest, format_time
from aacp_protocol.errors import InputError
from aacp_protocol.evidence import Evidence, confirmed_time
from aacp_protocol.keys import verify_signature
from aacp_protocol.rendering import render
from aacp_protocol.request import ConfirmationRequest
from aacp_protocol.tokens import open_token, trimmed

SKEW = 30.0


class Authentic(msgspec.Struct, frozen=True, gc=False):
    """Evidence that a trusted issuer signed. Only `Verifier.verify` says whether it lets an operation run."""

    evidence: Evidence
    confirmed_at: float
    issuer_url: str
    kid: str
    signing_input: bytes

    @property
    def digest(self) -> str:
        """The evidence digest, by which audit systems refer to it."""
        return digest(self.signing_input)


class Expectation(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """The operation about to run, and what its verifier demands."""

    descriptor: Descriptor
    subject: str
    audience: str
    rule: Rule
    handoff_digests: Sequence[str] | None = None
    """The delegation path by which this call came, if the verifier knows it."""
    lifetime: float
    """Tells `stale` from `replay` when the verifier keeps no copy of the request."""
    skew: float = SKEW


def authenticate(token: str | bytes | None, keys: KeySource, rule: Rule) -> Authentic:
    """Steps 1 and 2."""
    try:
        opened = open_token(token or "")
        key = _resolve(keys, opened.kid, None, rule)
        if opened.alg != key.jwk.alg:
            raise InvalidEvidenceError(f"the header's algorithm is not the key's, {key.jwk.alg}")
        if not verify_signature(key.jwk, opened.signing_input, opened.signature):
            raise InvalidEvidenceError("the signature does not hold")
        evidence = opened.evidence()
        confirmed_at = confirmed_time(evidence.confirmed_at)
    except InputError as error:
        if not (token and trimmed(token)):
            raise AbsentEvidenceError("no evidence was presented; ask the user to confirm") from None
        raise InvalidEvidenceError(f"the token is not well formed: {error}") from error
    if not key.jwk.valid_at(confirmed_at):
        # The window that the source had at hand may be out of date.
        key = _resolve(keys, opened.kid, confirmed_at, rule)
        if not key.jwk.valid_at(confirmed_at):
            raise UnverifiableEvidenceError(f"key {opened.kid} was not valid at {evidence.confirmed_at}")
    if key.jwk.compromised:
        raise UnverifiableEvidenceError(f"key {opened.kid} was revoked as compromised")
    return Authentic(evidence, confirmed_at, key.issuer_url, opened.kid, opened.signing_input)


def judge(signed: Authentic, expected: Expectation, issued: IssuedRequest | None, *, now: float) -> None:
    """Steps 3 to 8. `issued` is the verifier's copy of the request whose id the evidence carries."""
    evidence = signed.evidence
    _require_action(evidence, expected)  # 3
    _require_destination(evidence, expected, issued)  # 4
    if evidence.decision != "confirmed":  # 5
        raise DeniedError("the user denied the action; do not ask again until the user starts a new turn")
    _require_fresh(signed, expected, issued, now)  # 6
    request = _require_open(evidence, issued)
    _require_assurance(signed, request, expected.rule)  # 7
    _require_exercise(evidence, expected)  # 8


def carries_challenge(evidence: Evidence, request: ConfirmationRequest) -> bool:
    return evidence.request_id == request.request_id and evidence.challenge == request.challenge


def _resolve(keys: KeySource, kid: str, confirmed_at: float | None, rule: Rule) -> ResolvedKey:
    try:
        key = keys.resolve(kid, confirmed_at)
    except KeyUnavailableError as error:
        raise UnverifiableEvidenceError(str(error)) from error
    if rule.issuers is not None and key.issuer_url not in rule.issuers:
        # Any issuer can list another's public key. If no accepted one has it, step 7 refuses.
        with suppress(KeyUnavailableError):
            return keys.resolve(kid, confirmed_at, rule.issuers)
    return key


def _require_action(evidence: Evidence, expected: Expectation) -> None:
    if evidence.action_digest != expected.descriptor.digest:
        raise MismatchedEvidenceError("the evidence is for another action than the one about to run")
    if evidence.subject != expected.subject:
        raise MismatchedEvidenceError("the evidence holds another user's decision")


def _require_destination(evidence: Evidence, expected: Expectation, issued: IssuedRequest | None) -> None:
    if evidence.audience != expected.audience:
        raise DivertedEvidenceError("the evidence is addressed to another agent")
    path = evidence.handoff_digests or []
    if issued is not None and path != (issued.request.handoff_digests or []):
        raise DivertedEvidenceError("the evidence's handoff digests are not the ones asked for")
    if expected.handoff_digests is not None and path != list(expected.handoff_digests):
        raise DivertedEvidenceError("the evidence is for another delegation path than this call's")


def _require_fresh(
    signed: Authentic, expected: Expectation, issued: IssuedRequest | None, now: float
) -> None:
    deadline = signed.confirmed_at + (expected.lifetime if issued is None else issued.request.lifetime)
    if now > deadline:
        raise StaleEvidenceError(f"the confirmation ran out at {format_time(deadline)}; ask the user again")
    if signed.confirmed_at > now + expected.skew:
        raise StaleEvidenceError(f"{signed.evidence.confirmed_at} is in the future; check both clocks")
    expires = expected.descriptor.expires
    if expires is not None and now > expires:
        raise StaleEvidenceError("the action's descriptor has expired")
    if issued is not None and now > issued.open_until:
        raise StaleEvidenceError(
            f"the request ran out at {format_time(issued.open_until)}; ask the user again"
        )


def _require_open(evidence: Evidence, issued: IssuedRequest | None) -> ConfirmationRequest:
    if issued is None or not carries_challenge(evidence, issued.request):
        raise ReplayedEvidenceError(
            "the request-id and challenge are not those of a request of this verifier"
        )
    if issued.closed:
        raise ReplayedEvidenceError("the request is already closed")
    request = issued.request
    # A relay that moved an id and challenge onto another action would borrow that request's lifetime and
    # minimum assurance, and could ask again for an action that the user has denied.
    asked = (request.action_digest, request.subject, request.audience)
    if asked != (evidence.action_digest, evidence.subject, evidence.audience):
        raise ReplayedEvidenceError(
            "the request-id and challenge were issued for another action, user or agent"
        )
    return request


def _require_assurance(signed: Authentic, request: ConfirmationRequest, rule: Rule) -> None:
    context = signed.evidence.auth_context
    needed = max(request.min_loa, rule.min_loa)
    if context.loa < needed:
        raise InsufficientAssuranceError(f"the assurance is {context.loa}, and this action needs {needed}")
    if rule.methods is not None and context.method not in rule.methods:
        raise InsufficientAssuranceError(f"this action needs one of the methods {sorted(rule.methods)}")
    if rule.issuers is not None and signed.issuer_url not in rule.issuers:
        raise InsufficientAssuranceError(f"policy does not accept {signed.issuer_url} for this action")


def _require_exercise(evidence: Evidence, expected: Expectation) -> None:
    if evidence.rendering_digest is None:
        if expected.rule.require_rendering_digest and not expected.descriptor.reversible:
            raise UnexercisedEvidenceError("the action is irreversible, and nothing proves what the user saw")
    elif evidence.rendering_digest != render(expected.descriptor).digest():
        raise MismatchedEvidenceError("what the user saw is not this action's rendering")
