"""Counts refusals and writes them to the audit log now and then, so that no caller can flood it."""

from collections import Counter

from aacp_protocol.encoding import format_time
from aacp_protocol.entries import RefusalEntry
from aacp_protocol.reasons import Code, Reason
from aacp_signer.policy import Caller
from aacp_signer.store.store import Store

# Bad input stores nothing, and our own faults say nothing about the caller.
_AUDITED = frozenset(
    reason
    for reason in Reason
    if reason is Reason.RATE_LIMITED
    or reason.code
    in (Code.UNAUTHENTICATED, Code.PERMISSION_DENIED, Code.FAILED_PRECONDITION, Code.ALREADY_EXISTS)
)
_DISTINCT = 200
_OTHERS = Caller("*", "")

Counts = Counter[tuple[Caller, Reason]]


class Refusals:
    def __init__(self) -> None:
        self._counts: Counts = Counter()

    def count(self, caller: Caller, reason: Reason, times: int = 1) -> None:
        if reason in _AUDITED:
            crowded = len(self._counts) >= _DISTINCT and (caller, reason) not in self._counts
            self._counts[_OTHERS if crowded else caller, reason] += times

    def take(self) -> Counts:
        counts, self._counts = self._counts, Counter()
        return counts

    def put_back(self, counts: Counts) -> None:
        for (caller, reason), times in counts.items():
            self.count(caller, reason, times)


def log_refusals(store: Store, counts: Counts) -> None:
    with store.write() as transaction:
        time = format_time(store.clock())
        for ((identity, certificate), reason), count in counts.items():
            transaction.append(
                RefusalEntry(
                    time=time, caller=identity, certificate=certificate, reason=reason.name, count=count
                )
            )
