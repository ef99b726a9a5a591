"""The unsigned report that no decision could be collected. It is never a decision."""

from typing import Literal

from aacp_protocol import ijson
from aacp_protocol.encoding import parse_time
from aacp_protocol.errors import InputError
from aacp_protocol.limits import MAX_REQUEST_BYTES
from aacp_protocol.schema import Message, RequestId, convert

UnobtainableReason = Literal["channel-unreachable", "user-unreachable", "dialog-expired", "cs-error"]


class UnobtainableStatus(Message, frozen=True, omit_defaults=False):
    request_id: RequestId
    reason: UnobtainableReason
    reported_at: str
    status: Literal["unobtainable"] = "unobtainable"


def parse_status(data: ijson.Document) -> UnobtainableStatus:
    value = ijson.parse(data, max_bytes=MAX_REQUEST_BYTES)
    status = convert(value, UnobtainableStatus)
    if "status" not in value:
        raise InputError("a required member is missing", "status")
    parse_time(status.reported_at, "reported-at")
    return status
