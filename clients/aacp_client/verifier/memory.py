"""State for one process. A restart forgets denials, and turns evidence for open requests into `replay`."""

import heapq
import threading
from collections.abc import Iterator

from msgspec.structs import replace

from aacp_client.verifier.state import Denial, IssuedRequest, PendingLimits
from aacp_protocol.request import ConfirmationRequest

_Deadlines = list[tuple[float, str]]


class MemoryState:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._requests: dict[str, IssuedRequest] = {}
        self._pending: dict[str, set[str]] = {}
        self._pending_total = 0
        self._open_until: _Deadlines = []
        self._keep_until: _Deadlines = []
        self._denials: dict[str, dict[str, float]] = {}

    def add(self, issued: IssuedRequest, *, now: float, limits: PendingLimits) -> None:
        request_id, subject = issued.request.request_id, issued.request.subject
        with self._lock:
            self._expire(now)
            if request_id in self._requests:
                return
            limits.require_room(total=self._pending_total, of_subject=len(self._pending.get(subject, ())))
            self._requests[request_id] = issued
            self._pending.setdefault(subject, set()).add(request_id)
            self._pending_total += 1
            heapq.heappush(self._open_until, (issued.open_until, request_id))
            heapq.heappush(self._keep_until, (issued.keep_until, request_id))

    def get(self, request_id: str) -> IssuedRequest | None:
        return self._requests.get(request_id)

    def close(self, request_id: str, denial: Denial | None = None) -> bool:
        with self._lock:
            issued = self._requests.get(request_id)
            if issued is None or issued.closed:
                return False
            self._requests[request_id] = replace(issued, closed=True)
            self._release(issued.request)
            if denial is not None:
                self._denials.setdefault(denial.subject, {})[denial.action] = denial.denied_at
            return True

    def denied_at(self, subject: str, action: str) -> float | None:
        return self._denials.get(subject, {}).get(action)

    def forget_denials(self, subject: str) -> None:
        with self._lock:
            self._denials.pop(subject, None)

    def _expire(self, now: float) -> None:
        for request_id in _pop_due(self._open_until, now):
            self._release(self._requests[request_id].request)
        for request_id in _pop_due(self._keep_until, now):
            del self._requests[request_id]

    def _release(self, request: ConfirmationRequest) -> None:
        request_id, subject = request.request_id, request.subject
        pending = self._pending.get(subject)
        if pending and request_id in pending:
            pending.remove(request_id)
            self._pending_total -= 1
            if not pending:
                del self._pending[subject]


def _pop_due(deadlines: _Deadlines, now: float) -> Iterator[str]:
    while deadlines and deadlines[0][0] < now:
        yield heapq.heappop(deadlines)[1]
