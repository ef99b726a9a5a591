"""The search index: one immutable segment for each 2,048 entries, so that writing it is an append.

A posting is a value's CRC-32 and the number of a block of 16 entries in which that value occurs. A segment
has 64 parts of postings, by the checksum's low bits, and one with each block's earliest and latest time.
The index only says where to look: a search checks the entries themselves, so collisions do no harm.
"""

import struct
import sys
from collections.abc import Iterator, Sequence
from itertools import chain
from operator import attrgetter
from zlib import crc32

import msgspec

from aacp_protocol.encoding import parse_time
from aacp_protocol.errors import InputError
from aacp_signer.audit.tree import DamagedLogError
from aacp_signer.store import audit as queries
from aacp_signer.store.audit_index import PARTS, Segment
from aacp_signer.store.store import Store

SEGMENT = 2048
BLOCK = 16
TIMES_PART = PARTS - 1
ALL_TIME = (-sys.float_info.max, sys.float_info.max)

_POSTING = struct.Struct(">IB")
_TIMES = struct.Struct(">dd")


class _Key(msgspec.Struct, gc=False):
    kid: str


class Terms(msgspec.Struct, rename="kebab", gc=False):
    """What can be searched for, in an entry of any type."""

    time: str = ""
    key: _Key | None = None
    type: str = ""
    issuer: str = ""
    kid: str = ""
    caller: str = ""
    certificate: str = ""
    actor: str = ""
    audience: str = ""
    decision: str = ""
    request_id: str = ""
    action_digest: str = ""
    evidence_digest: str = ""
    subject_hash: str = ""


_decode = msgspec.json.Decoder(Terms).decode
_values = attrgetter(*Terms.__struct_fields__[2:])


def terms_of(body: bytes) -> Terms:
    try:
        terms = _decode(body)
    except ValueError:
        # An entry that was damaged in the store matches no search. `audit verify` names it.
        return Terms()
    if terms.key:
        terms.kid = terms.key.kid
    return terms


def build_segment(store: Store, number: int) -> tuple[Segment, list[bytes]]:
    with store.read() as transaction:
        bodies = queries.bodies(transaction, number * SEGMENT, (number + 1) * SEGMENT)
    if len(bodies) != SEGMENT:
        raise DamagedLogError(f"one of the {SEGMENT} entries from {number * SEGMENT} is missing")
    parts = [bytearray() for _ in range(TIMES_PART)]
    times = []
    for block in range(SEGMENT // BLOCK):
        terms = list(map(terms_of, bodies[block * BLOCK : (block + 1) * BLOCK]))
        times.append(_time_span([entry.time for entry in terms]))
        for checksum in map(crc32, map(str.encode, set(chain.from_iterable(map(_values, terms))))):
            parts[checksum % TIMES_PART] += _POSTING.pack(checksum, block)
    segment = Segment(number, min(span[0] for span in times), max(span[1] for span in times))
    return segment, [*map(bytes, parts), b"".join(_TIMES.pack(*span) for span in times)]


def _time_span(times: Sequence[str]) -> tuple[float, float]:
    # The service writes times in one form, in which they sort as text.
    try:
        return parse_time(min(times)), parse_time(max(times))
    except InputError:
        return ALL_TIME


def locate(value: str) -> tuple[int, bytes]:
    """The part that would hold a value's postings, and how they begin."""
    checksum = crc32(value.encode())
    return checksum % TIMES_PART, checksum.to_bytes(4)


def blocks_with(part: bytes, checksum: bytes) -> Iterator[int]:
    at = part.find(checksum)
    while at >= 0:
        if at % _POSTING.size == 0:
            yield part[at + len(checksum)]
        at = part.find(checksum, at + 1)


def blocks_during(times_part: bytes, start: float, end: float) -> set[int]:
    spans = enumerate(_TIMES.iter_unpack(times_part))
    return {block for block, (earliest, latest) in spans if latest >= start and earliest < end}
