"""The rules that an honest signer's entries keep, checked in log order.

Order is taken from the index alone. Times come from clocks that can step, so they are only held against
key windows, as a verifier would hold them.
"""

import math
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass

from aacp_protocol.encoding import parse_time
from aacp_protocol.entries import CallerEntry, Entry, KeyEntry, SignatureEntry, UnobtainableEntry
from aacp_protocol.errors import InputError
from aacp_protocol.keys import Jwk, require_consistent

_SPILL_ROWS = 8192


class RuleError(Exception):
    """The entry is one that the signer must never write."""


@dataclass(slots=True)
class _Key:
    jwk: Jwk
    first_use: float = math.inf
    last_use: float = -math.inf
    last_expiry: float = -math.inf
    closed: bool = False


class Rules:
    def __init__(self) -> None:
        self._keys: dict[tuple[str, str], _Key] = {}
        self._active: dict[str, _Key] = {}
        self._suspended: set[str] = set()
        self.outcomes = Outcomes()

    def check(self, index: int, entry: Entry) -> None:
        try:
            time = parse_time(entry.time)
        except InputError:
            raise RuleError("its time is not RFC 3339") from None
        if isinstance(entry, SignatureEntry):
            self.outcomes.add(entry.issuer, entry.request_id, index)
            self._check_signature(entry, time)
        elif isinstance(entry, UnobtainableEntry):
            self.outcomes.add(entry.issuer, entry.request_id, index)
        elif isinstance(entry, KeyEntry):
            self._check_key_event(entry, time)
        elif isinstance(entry, CallerEntry):
            (self._suspended.add if entry.event == "suspended" else self._suspended.discard)(entry.caller)

    def skip(self) -> None:
        """An entry that is only a hash may have ended any suspension."""
        self._suspended.clear()

    def _check_signature(self, entry: SignatureEntry, time: float) -> None:
        key = self._active.get(entry.issuer)
        if key is None or key.jwk.kid != entry.kid:
            known = self._keys.get((entry.issuer, entry.kid))
            state = "unpublished" if not known else "retired or revoked" if known.closed else "not active"
            raise RuleError(f"it was signed by key {entry.kid}, which was {state} at that point")
        if not key.jwk.valid_at(time):
            raise RuleError(f"its time, {entry.time}, is outside the window of key {entry.kid}")
        if time < key.first_use:
            key.first_use = time
        if time > key.last_use:
            key.last_use = time
        if time + entry.lifetime > key.last_expiry:
            key.last_expiry = time + entry.lifetime
        if self._suspended and not self._suspended.isdisjoint(_caller_names(entry)):
            raise RuleError(f"it was signed for {entry.caller}, which was suspended at that point")

    def _check_key_event(self, entry: KeyEntry, time: float) -> None:
        jwk = entry.key
        key = self._keys.get((entry.issuer, jwk.kid))
        published = key is not None or entry.event in ("prepared", "adopted", "restored")
        key = self._keys.setdefault((entry.issuer, jwk.kid), key or _Key(jwk))
        before, key.jwk = key.jwk, jwk
        if entry.event in ("retired", "revoked", "destroyed") or jwk.exp is not None or jwk.revoked:
            key.closed = True
            if self._active.get(entry.issuer) is key:
                del self._active[entry.issuer]
        require_consistent(jwk)
        if not published:
            raise RuleError(f"key {jwk.kid} was {entry.event} before it was published")
        if entry.event == "activated":
            self._activate(entry.issuer, key)
        if (before.revoked and not jwk.revoked) or compromise_start(jwk) > compromise_start(before):
            raise RuleError(f"it undoes the revocation of key {jwk.kid}, or makes its compromise begin later")
        if before.exp not in (None, jwk.exp):
            raise RuleError(f"it moves the end of the closed window of key {jwk.kid}")
        if not jwk.compromised:
            _check_window(key)
            # The longest lifetime may grow later, and then says nothing about a window that has ended.
            if jwk.exp != before.exp:
                _check_overlap(key, time if entry.event == "retired" else -math.inf, entry.longest_lifetime)

    def _activate(self, issuer: str, key: _Key) -> None:
        if key.closed:
            raise RuleError(f"key {key.jwk.kid} was activated after it was retired or revoked")
        previous, self._active[issuer] = self._active.get(issuer, key), key
        if previous is not key:
            raise RuleError(f"key {key.jwk.kid} took over, but key {previous.jwk.kid} was not retired")


def compromise_start(key: Jwk) -> float:
    if key.revoked is None or not key.compromised:
        return math.inf
    return (key.iat or 0) if key.revoked.since is None else key.revoked.since


def _caller_names(entry: SignatureEntry) -> tuple[str, str]:
    return entry.caller, "sha256:" + entry.certificate.removeprefix("sha256:")


def _check_window(key: _Key) -> None:
    jwk = key.jwk
    if jwk.nbf is not None and jwk.nbf > key.first_use:
        raise RuleError(f"the window of key {jwk.kid} now starts after evidence that it signed")
    if key.closed and jwk.exp is None:
        raise RuleError(f"key {jwk.kid} stopped signing, but its window has no end")


def _check_overlap(key: _Key, retired_at: float, longest_lifetime: int) -> None:
    """The window must outlast the key's work by a lifetime. It ends on a whole second."""
    needed = max(max(key.last_use, retired_at) + longest_lifetime, key.last_expiry)
    if key.jwk.exp is not None and key.jwk.exp + 1 <= needed:
        short = math.ceil(needed - key.jwk.exp)
        raise RuleError(f"the overlap is broken: the window of key {key.jwk.kid} ends {short} s too early")


class Outcomes:
    """Finds request-ids with two outcomes. SQLite sorts them in a temporary file, so memory stays flat."""

    def __init__(self) -> None:
        self._rows: list[tuple[str, str, int]] = []
        self._database = sqlite3.connect("")
        self._database.execute("PRAGMA journal_mode = OFF")
        self._database.execute("CREATE TABLE outcomes (request_id, issuer, position)")

    def add(self, issuer: str, request_id: str, index: int) -> None:
        self._rows.append((request_id.lower(), issuer, index))
        if len(self._rows) >= _SPILL_ROWS:
            self._spill()

    def _spill(self) -> None:
        self._database.executemany("INSERT INTO outcomes VALUES (?, ?, ?)", self._rows)
        self._rows.clear()

    def repeated(self) -> Iterator[tuple[str, int, int]]:
        """Each such request-id, with the indexes of its first and last outcome."""
        self._spill()
        yield from self._database.execute(
            "SELECT request_id, min(position), max(position) FROM outcomes"
            " GROUP BY request_id, issuer HAVING count(*) > 1"
        )

    def close(self) -> None:
        self._database.close()
