"""ListEntries' filter and pages, to and from their messages. The helper process loads this, and no gRPC."""

import re
from typing import get_args

from aacp_protocol.entries import Entry
from aacp_protocol.errors import InputError
from aacp_protocol.limits import MAX_STRING_BYTES
from aacp_protocol.reasons import Reason, RefusalError
from aacp_protocol.request import parse_request_id
from aacp_protocol.v1 import audit_pb2 as pb
from aacp_signer.api.times import seconds
from aacp_signer.audit.index import ALL_TIME
from aacp_signer.audit.search import Condition, Filter, Query, read_page
from aacp_signer.store.records import State
from aacp_signer.store.store import Store
from aacp_signer.suspensions import parse_caller

_TYPES = [kind.__struct_config__.tag for kind in get_args(Entry)]
_MAX_DIGESTS = 1000
_DIGEST = re.compile(r"[A-Za-z0-9_-]{43}")


def parse_filter(message: pb.EntryFilter, state: State) -> Filter:
    """A value that no entry could have is refused, so that a typing error does not pass for an absence."""
    _check(message)
    rarest_first = [
        (("request_id",), [_request_id(message.request_id)] if message.request_id else []),
        (("evidence_digest", "action_digest"), list(message.digests)),
        (("subject_hash",), [state.deployment.subject_hash(message.subject)] if message.subject else []),
        (("caller", "certificate", "actor"), _caller_spellings(message.caller)),
        *(((name,), [getattr(message, name)]) for name in ("audience", "kid", "decision", "type", "issuer")),
    ]
    conditions = (Condition(fields, frozenset(values)) for fields, values in rarest_first if any(values))
    start = seconds(message.start_time) if message.HasField("start_time") else ALL_TIME[0]
    end = seconds(message.end_time) if message.HasField("end_time") else ALL_TIME[1]
    if start > end:
        raise RefusalError(Reason.MALFORMED_INPUT, "It is before start_time.", "filter.end_time")
    # Entries are dated in milliseconds. Rounding makes a time that was copied from one equal to it.
    return Filter(tuple(conditions), (round(start, 6), round(end, 6)))


def _check(message: pb.EntryFilter) -> None:
    for field, value in message.ListFields():
        if isinstance(value, str) and len(value.encode()) > MAX_STRING_BYTES:
            limit = f"It is longer than {MAX_STRING_BYTES} bytes."
            raise RefusalError(Reason.LIMIT_EXCEEDED, limit, f"filter.{field.name}")
    if len(message.digests) > _MAX_DIGESTS:
        raise RefusalError(Reason.LIMIT_EXCEEDED, f"There are more than {_MAX_DIGESTS}.", "filter.digests")
    for field_name, digests in (("digests", message.digests), ("kid", filter(None, [message.kid]))):
        if not all(map(_DIGEST.fullmatch, digests)):
            form = "It must be 43 characters of base64url."
            raise RefusalError(Reason.MALFORMED_INPUT, form, f"filter.{field_name}")
    for name, allowed in (("decision", ("confirmed", "denied")), ("type", _TYPES)):
        if getattr(message, name) not in ("", *allowed):
            raise RefusalError(
                Reason.MALFORMED_INPUT, f"It must be one of {', '.join(allowed)}.", f"filter.{name}"
            )


def _request_id(text: str) -> str:
    try:
        return parse_request_id(text)
    except InputError as error:
        raise RefusalError(Reason.MALFORMED_INPUT, f"It {error.message}.", "filter.request_id") from None


def _caller_spellings(text: str) -> list[str]:
    """A signature's entry has a bare fingerprint, and a suspension's a prefixed one."""
    if not text or text.startswith("command:"):
        return [text]
    caller = parse_caller(text)
    return [caller, caller.removeprefix("sha256:")]


def encoded_page(store: Store, query: Query) -> bytes:
    """A part of the response, so that the front does no work for each entry."""
    page = read_page(store, query)
    answer = pb.ListEntriesResponse(next_index=page.next_index)
    for entry in page.entries:
        answer.entries.add(index=entry.log_index, body=entry.body, leaf_hash=entry.leaf_hash)
    return answer.SerializeToString()
