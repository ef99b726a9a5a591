"""The confirmation request, which the acting agent makes and everyone else relays unchanged."""

import os
import re
import uuid
from collections.abc import Sequence
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from aacp_protocol import ijson
from aacp_protocol.descriptor import Descriptor
from aacp_protocol.encoding import b64url
from aacp_protocol.errors import InputError
from aacp_protocol.limits import MAX_LIFETIME, MAX_LIST_ITEMS, MAX_REQUEST_BYTES, MAX_STRING_BYTES
from aacp_protocol.names import VERSION
from aacp_protocol.schema import (
    UUID_PATTERN,
    Challenge,
    Digest,
    Digests,
    Loa,
    Message,
    RequestId,
    Text,
    Word,
    convert,
    require_short_strings,
)

DEFAULT_LIFETIME = 300
_CHALLENGE_BYTES = 32
_UUID = re.compile(UUID_PATTERN)


class Channel(Message, frozen=True):
    """What the acting agent requires of the way in which the user is asked."""

    min_loa: Loa | None = None
    modes: Annotated[list[Word], Meta(max_length=MAX_LIST_ITEMS)] | None = None


class ConfirmationRequest(Message, frozen=True):
    version: Literal["1"]
    request_id: RequestId
    action_digest: Digest
    challenge: Challenge
    lifetime: Annotated[int, Meta(ge=1, le=MAX_LIFETIME)]
    audience: Text
    subject: Text
    handoff_digests: Digests | None = None
    channel: Channel | None = None

    @property
    def min_loa(self) -> int:
        """The least assurance asked for, 0 if none was."""
        return (self.channel and self.channel.min_loa) or 0


_decode = msgspec.json.Decoder(ConfirmationRequest).decode


def parse_request(data: ijson.Document) -> ConfirmationRequest:
    # Most requests arrive as `canonical` wrote them, which no repeated member or odd number survives.
    if isinstance(data, bytes) and len(data) <= MAX_STRING_BYTES:
        try:
            if (request := _decode(data)).canonical() == data and not ijson.has_noncharacter(data):
                return request
        except ValueError:
            pass
    value, encoded = ijson.parse_canonical(data, MAX_REQUEST_BYTES)
    request = convert(value, ConfirmationRequest)
    if len(encoded) > MAX_STRING_BYTES:
        require_short_strings(request, "challenge", "audience", "subject")
    return request


def new_request(
    descriptor: Descriptor,
    *,
    audience: str,
    subject: str,
    lifetime: int = DEFAULT_LIFETIME,
    min_loa: int | None = None,
    modes: Sequence[str] | None = None,
    handoff_digests: Sequence[str] | None = None,
) -> ConfirmationRequest:
    """A request with a fresh id and challenge, checked as its receiver will check it."""
    if isinstance(modes, str):
        raise InputError("expected array, got string", "channel.modes")
    channel = Channel(min_loa, list(modes) if modes else None)
    request = ConfirmationRequest(
        version=VERSION,
        request_id=str(uuid.uuid4()),
        action_digest=descriptor.digest,
        challenge=b64url(os.urandom(_CHALLENGE_BYTES)),
        lifetime=lifetime,
        audience=audience,
        subject=subject,
        handoff_digests=list(handoff_digests) if handoff_digests else None,
        channel=None if channel == Channel() else channel,
    )
    return parse_request(msgspec.to_builtins(request))


def parse_request_id(text: str) -> str:
    """The id as requests spell it and stores keep it. An id to look up may be typed in either case."""
    request_id = text.lower()
    if not _UUID.match(request_id):
        raise InputError("must be a version 4 UUID", "request-id")
    return request_id
