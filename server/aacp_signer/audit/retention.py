"""Removes stored evidence once it is older than the retention. Entries and outcomes stay."""

from aacp_protocol.encoding import format_time
from aacp_protocol.entries import PurgeEntry
from aacp_signer.audit.index import terms_of
from aacp_signer.store import audit as queries
from aacp_signer.store.store import Store

_STEP = 1024


def next_expired(store: Store, now: float, retention: float) -> int | None:
    """The index below which one more step of evidence has expired, if any has."""
    cutoff, present = format_time(max(0, now - retention)), format_time(now)
    boundary = None
    with store.read() as transaction:
        start, size = queries.purged_before(transaction), transaction.head.size
    while boundary is None and start < size:
        with store.read() as transaction:
            entries = queries.entries(transaction, start, min(size, start + _STEP))
        for entry in entries:
            time = terms_of(entry.body).time
            if time < cutoff:
                boundary = entry.log_index + 1
            elif time <= present:
                return boundary
            # A date in the future came from a wrong clock. That entry is as old as the next one.
        start += _STEP
    return boundary


def purge(store: Store, before_index: int) -> None:
    with store.write() as transaction:
        if queries.purge_evidence(transaction, before_index):
            time = format_time(store.clock())
            transaction.append(PurgeEntry(time=time, before_index=before_index, actor="schedule"))
