"""Runs a group of signing calls, bytes in and bytes out, so that the front need not decode them."""

from collections.abc import Sequence
from typing import TypeVar

import msgspec
from google.protobuf.message import DecodeError

from aacp_protocol.entries import SignatureEntry
from aacp_protocol.reasons import Reason, RefusalError
from aacp_protocol.v1 import signer_pb2 as pb
from aacp_signer.hsm.token import Token
from aacp_signer.policy import Caller, Policy
from aacp_signer.signing.ledger import Closed, Result
from aacp_signer.signing.pipeline import Pipeline
from aacp_signer.store.store import Store

T = TypeVar("T")

_THROTTLED = RefusalError(Reason.RATE_LIMITED)


# Structs and plain dicts, since they cross to a worker and back several times as fast as Python classes.
class Call(msgspec.Struct, gc=False):
    """A serialized SignEvidenceRequest or BatchSignEvidenceRequest."""

    caller: Caller
    payload: bytes
    batch: bool
    # The positions of items that are above the caller's rate.
    throttled: frozenset[int] = frozenset()


class Answers(msgspec.Struct, gc=False):
    # For each call, its serialized response or why it failed as a whole.
    replies: list[bytes | RefusalError]
    # Seconds by stage.
    timings: dict[str, float]
    # By issuer, and by decision or "repeated".
    signed: dict[tuple[str, str], int] = {}
    # Items refused inside a batch.
    refused: dict[tuple[Caller, Reason], int] = {}


def run_group(calls: Sequence[Call], policy: Policy, store: Store, token: Token | None) -> Answers:
    decoded = [decode(call) for call in calls]
    pipeline = Pipeline(policy, store, token)
    results = iter(
        pipeline.run(
            [
                (call.caller, message)
                for call, messages in zip(calls, decoded, strict=True)
                for position, message in enumerate(messages or ())
                if position not in call.throttled
            ]
        )
    )
    answers = Answers([], pipeline.timings)
    for call, messages in zip(calls, decoded, strict=True):
        if messages is None:
            answers.replies.append(undecodable())
        else:
            own = [_THROTTLED if n in call.throttled else next(results) for n in range(len(messages))]
            answers.replies.append(_reply(call, own, answers))
    return answers


def decode(call: Call) -> Sequence[pb.SignEvidenceRequest] | None:
    """Unary signing is a batch of one."""
    try:
        if call.batch:
            return pb.BatchSignEvidenceRequest.FromString(call.payload).requests
        return [pb.SignEvidenceRequest.FromString(call.payload)]
    except DecodeError:
        return None


def undecodable() -> RefusalError:
    return RefusalError(Reason.MALFORMED_INPUT, "The message is not valid protobuf for this method.")


def _reply(call: Call, results: list[Result], answers: Answers) -> bytes | RefusalError:
    if not call.batch and isinstance(results[0], RefusalError):
        return results[0]
    response = pb.BatchSignEvidenceResponse()
    add = response.results.add
    for result in results:
        if isinstance(result, RefusalError):
            add(refusal=_refusal(result))
            _count(answers.refused, (call.caller, result.reason))
        else:
            entry = fill_signed(signed := add().signed, result)
            _count(answers.signed, (entry.issuer, entry.decision if result.fresh else "repeated"))
    return (response if call.batch else signed).SerializeToString()


def _count(counts: dict[T, int], key: T) -> None:
    counts[key] = counts.get(key, 0) + 1


def fill_signed(message: pb.SignEvidenceResponse, closed: Closed) -> SignatureEntry:
    entry, evidence = closed.entry, closed.evidence
    assert isinstance(entry, SignatureEntry) and evidence is not None
    if entry.format == "jws":
        message.jws = evidence.decode()
    else:
        message.cose = evidence
    message.evidence_digest = entry.evidence_digest
    message.kid = entry.kid
    message.log_index = closed.log_index
    return entry


def _refusal(error: RefusalError) -> pb.Refusal:
    reason = error.reason
    return pb.Refusal(
        code=reason.code,
        reason=reason.name,
        message=error.message,
        field=error.field,
        retryable=reason.retryable,
    )
