"""The client's inputs and results, and their protobuf forms."""

import math
import time
from collections.abc import Mapping
from datetime import datetime
from functools import lru_cache
from typing import Any, Literal, TypeVar

import msgspec
from google.protobuf.timestamp_pb2 import Timestamp

from aacp_client.errors import invalid_input
from aacp_protocol.descriptor import Descriptor
from aacp_protocol.encoding import b64url
from aacp_protocol.request import ConfirmationRequest
from aacp_protocol.v1 import signer_pb2

Decision = Literal["confirmed", "denied"]
Format = Literal["jws", "cose"]

_T = TypeVar("_T")

DECISIONS = {"confirmed": signer_pb2.DECISION_CONFIRMED, "denied": signer_pb2.DECISION_DENIED}
_FORMATS = {"jws": signer_pb2.EVIDENCE_FORMAT_JWS, "cose": signer_pb2.EVIDENCE_FORMAT_COSE}
_LATEST_TIME = 253402300799  # The end of the year 9999, and of protobuf's Timestamp.


class SignInput(msgspec.Struct, frozen=True):
    """One item of `sign_batch`. The members are the arguments of `sign`."""

    request: ConfirmationRequest | bytes
    descriptor: Descriptor | bytes
    rendering_digest: str
    decision: Decision
    method: str
    loa: int
    decided_at: float | datetime | None = None
    format: Format = "jws"
    issuer: str | None = None


class SignedEvidence(msgspec.Struct, frozen=True, gc=False):
    """Evidence that is durable in the audit log. `token` is a compact JWS, or COSE in base64url."""

    token: str
    digest: str
    kid: str
    log_index: int


class RenderedAction(msgspec.Struct, frozen=True):
    """What to show the user, as parsed JSON, and both digests."""

    rendering: dict[str, Any]
    action_digest: str
    rendering_digest: str


def choose(field: str, choices: Mapping[str, _T], name: str) -> _T:
    """The protobuf value of a name such as "denied"."""
    if name not in choices:
        raise invalid_input(field, f"must be one of {', '.join(choices)}")
    return choices[name]


def request_json(request: ConfirmationRequest | bytes) -> bytes:
    return request.canonical() if isinstance(request, ConfirmationRequest) else request


def descriptor_json(descriptor: Descriptor | bytes) -> bytes:
    return descriptor.canonical if isinstance(descriptor, Descriptor) else descriptor


def set_time(timestamp: Timestamp, when: float | datetime) -> Timestamp:
    if isinstance(when, datetime):
        when = when.timestamp()
    if not 0 <= when <= _LATEST_TIME:
        raise invalid_input("", "a time must be in epoch seconds, between the years 1970 and 9999")
    timestamp.seconds = seconds = math.floor(when)
    timestamp.nanos = int((when - seconds) * 1e9)
    return timestamp


@lru_cache(maxsize=256, typed=True)
def _template(issuer: str, decision: str, method: str, loa: int, format: str) -> bytes:
    """A batch of one with the fields that calls share. Parsing it is cheaper than setting them."""
    item = signer_pb2.SignEvidenceRequest(
        issuer=issuer,
        decision=choose("decision", DECISIONS, decision),
        auth_context=signer_pb2.AuthContext(method=method, loa=loa),
        format=choose("format", _FORMATS, format),
    )
    return signer_pb2.BatchSignEvidenceRequest(requests=[item]).SerializeToString()


def encode_decision(
    request: ConfirmationRequest | bytes,
    descriptor: Descriptor | bytes,
    rendering_digest: str,
    decision: Decision,
    method: str,
    loa: int,
    decided_at: float | datetime | None,
    format: Format,
    issuer: str,
) -> bytes:
    """Encode one decision as a batch of one."""
    try:
        batch = signer_pb2.BatchSignEvidenceRequest.FromString(
            _template(issuer, decision, method, loa, format)
        )
        item = batch.requests[0]
        item.request_json = request_json(request)
        item.descriptor_json = descriptor_json(descriptor)
        item.rendering_digest = rendering_digest
        set_time(item.decide_time, time.time() if decided_at is None else decided_at)
    except (TypeError, ValueError) as error:
        # Protobuf's own message would quote the value, which may be the descriptor.
        raise invalid_input(
            "",
            "request and descriptor must be parsed messages or bytes, loa an integer from 0 to 5,"
            f" decided_at a time, and the rest valid text ({type(error).__name__})",
        ) from None
    return batch.SerializeToString()


def read_evidence(signed: signer_pb2.SignEvidenceResponse) -> SignedEvidence:
    token = signed.jws or b64url(signed.cose)
    return SignedEvidence(token, signed.evidence_digest, signed.kid, signed.log_index)
