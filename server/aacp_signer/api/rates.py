"""Holds each front-end to its rate, on this replica."""

import time

from aacp_signer.config import Grant


class Rates:
    """A token bucket for each grant, holding one second's worth."""

    def __init__(self) -> None:
        self._buckets: dict[Grant, tuple[float, float]] = {}

    def allows(self, grant: Grant) -> bool:
        if grant.rate is None:
            return True
        now, capacity = time.monotonic(), max(grant.rate, 1)
        tokens, counted_at = self._buckets.get(grant, (capacity, now))
        tokens = min(capacity, tokens + (now - counted_at) * grant.rate)
        self._buckets[grant] = (tokens - 1 if tokens >= 1 else tokens, now)
        return tokens >= 1
