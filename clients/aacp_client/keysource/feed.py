"""One issuer's key history: the copy in hand, and when to fetch another."""

import logging
import math
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path

from aacp_client.keysource.fetch import fetch, in_background
from aacp_client.keysource.memory import Memory, Seen
from aacp_client.profile import TrustedIssuer
from aacp_protocol.encoding import format_time
from aacp_protocol.errors import InputError
from aacp_protocol.history import KeyHistory, verify_history
from aacp_protocol.keys import Jwk, parse_jwk
from aacp_protocol.limits import MAX_JWK_BYTES

_log = logging.getLogger("aacp_client.keysource")


@dataclass(frozen=True)
class Timing:
    clock: Callable[[], float]
    cache_time: float
    cooldown: float
    timeout: float


@dataclass(frozen=True)
class _Copy:
    """Replaced whole, so that readers need no lock."""

    keys: dict[str, Jwk]
    fetched_at: float
    expires_at: float


class Feed:
    def __init__(self, issuer: TrustedIssuer, state_dir: Path | None, timing: Timing) -> None:
        self.issuer_url = issuer.issuer_url
        self.location = issuer.history or f"{issuer.issuer_url.rstrip('/')}/key-history.jwt"
        self.failure: str | None = None
        self._ca = issuer.ca
        self._memory = Memory(state_dir, issuer.issuer_url, _read_pinned_key(issuer.key))
        self._timing = timing
        self._copy = _Copy({}, -math.inf, -math.inf)
        self._failed_at = self._missed_at = -math.inf
        self._lock = threading.Lock()
        self._fetch: Future[None] | None = None

    def lists(self, kid: str) -> bool:
        return kid in self._copy.keys

    def key(self, kid: str, now: float) -> Jwk | None:
        """The key as the copy in hand has it. An expired copy has no keys."""
        copy = self._copy
        return copy.keys.get(kid) if now <= copy.expires_at else None

    def is_due(self, now: float) -> bool:
        """Whether to fetch before answering. During an outage only the caller that tries again waits."""
        if self._is_fresh(now):
            return False
        return self.failure is None or not (self._fetch or self._is_cooling(self._failed_at, now))

    def refresh(self) -> Future[None] | None:
        """Start a fetch or join the one under way. Return None if the cooldown forbids one."""
        with self._lock:
            if self._fetch is None:
                now = self._timing.clock()
                if self._is_cooling(self._failed_at, now):
                    return None
                if self._is_fresh(now):
                    # Anyone can send an unknown kid, so the fetches that it causes are rationed.
                    if self._is_cooling(self._missed_at, now):
                        return None
                    self._missed_at = now
                self._fetch = in_background(lambda: self._update(now))
            return self._fetch

    def _is_fresh(self, now: float) -> bool:
        # Here and below, a clock that was stepped back ends the wait rather than lengthening it.
        copy = self._copy
        return 0 <= now - copy.fetched_at < self._timing.cache_time and now <= copy.expires_at

    def _is_cooling(self, since: float, now: float) -> bool:
        return 0 <= now - since < self._timing.cooldown

    def _update(self, started_at: float) -> None:
        try:
            history = self._fetch_history()
            self._copy = _Copy({key.kid: key for key in history.keys}, started_at, history.expires_at)
            self.failure, self._failed_at = None, -math.inf
        except (OSError, ValueError) as error:
            self._failed_at = self._timing.clock()
            self.failure = f"no key history from {self.location}: {error}"
            if self._failed_at <= self._copy.expires_at:
                _log.warning("%s; using the last until %s", self.failure, format_time(self._copy.expires_at))
        finally:
            with self._lock:
                self._fetch = None

    def _fetch_history(self) -> KeyHistory:
        # Recall before fetching: what another process learns meanwhile does not make this answer a rollback.
        seen = self._memory.recall()
        token = fetch(self.location, self._ca, self._timing.timeout)
        history = verify_history(token, issuer_url=self.issuer_url, pinned=seen.trust_key)
        if history.sequence < seen.sequence:
            raise InputError(
                f"rolled back: its sequence is {history.sequence}, after {seen.sequence} was seen"
            )
        self._memory.advance(Seen(self.issuer_url, history.sequence, history.trust_key))
        if self._timing.clock() > history.expires_at:
            raise InputError(f"it expired at {format_time(history.expires_at)}")
        return history


def _read_pinned_key(path: Path) -> Jwk:
    with open(path, "rb") as file:
        data = file.read(MAX_JWK_BYTES + 1)
    try:
        return parse_jwk(data)
    except InputError as error:
        raise InputError(f"{path} is not a trust key: {error}") from None
