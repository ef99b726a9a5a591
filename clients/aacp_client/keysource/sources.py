"""Finding a kid among the trusted issuers. The verifier itself judges the key's window and revocation."""

import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import as_completed
from pathlib import Path
from types import EllipsisType
from typing import Protocol, Self

import msgspec

from aacp_client.keysource.feed import Feed, Timing
from aacp_client.keysource.memory import default_state_dir
from aacp_client.profile import Profile, TrustedIssuer
from aacp_protocol.errors import InputError
from aacp_protocol.keys import Jwk
from aacp_protocol.text import excerpt

DEFAULT_CACHE_TIME = 300.0
DEFAULT_COOLDOWN = 5.0
DEFAULT_TIMEOUT = 5.0


class KeyUnavailableError(Exception):
    """No trusted issuer is known to have the key. The text says which could not be asked, and why."""


class ResolvedKey(msgspec.Struct, frozen=True, gc=False):
    jwk: Jwk
    issuer_url: str


class KeySource(Protocol):
    """Safe to call from several threads.

    An issuer can list another's public key. Its listing speaks for itself alone: a listing under which
    the evidence holds is preferred, and `issuers` confines the search to the ones that a policy accepts.
    """

    def resolve(
        self, kid: str, confirmed_at: float | None, issuers: Collection[str] | None = None
    ) -> ResolvedKey:
        """Return the key, even if compromised or out of its window, or raise `KeyUnavailableError`.

        It may block on the network.
        """


class StaticKeySource:
    """Fixed keys by issuer URL, for tests and for keys that were checked elsewhere."""

    def __init__(self, keys: Mapping[str, Iterable[Jwk]]) -> None:
        self._listings: dict[str, list[ResolvedKey]] = {}
        for issuer_url, jwks in keys.items():
            for jwk in jwks:
                self._listings.setdefault(jwk.kid, []).append(ResolvedKey(jwk, issuer_url))

    def resolve(
        self, kid: str, confirmed_at: float | None, issuers: Collection[str] | None = None
    ) -> ResolvedKey:
        listings = self._listings.get(kid, [])
        if issuers is not None:
            listings = [listing for listing in listings if listing.issuer_url in issuers]
        if resolved := _best(listings, confirmed_at):
            return resolved
        raise _unavailable(kid, ())


class HistoryKeySource:
    """Keys from each trusted issuer's signed history, at a URL or in a file. See docs/key-source.md.

    `state_dir` is where the highest sequence and the followed trust key outlive the process. It defaults
    to the user's state directory; with None they are kept in memory only.
    """

    def __init__(
        self,
        trust: Sequence[TrustedIssuer],
        *,
        state_dir: Path | EllipsisType | None = ...,
        clock: Callable[[], float] = time.time,
        cache_time: float = DEFAULT_CACHE_TIME,
        cooldown: float = DEFAULT_COOLDOWN,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> None:
        if not trust:
            raise InputError("no issuer is trusted; add a [[trust]] table with issuer_url and key", "trust")
        if len({issuer.issuer_url for issuer in trust}) != len(trust):
            raise InputError("an issuer_url is listed twice; pin one trust key for each issuer", "trust")
        directory = default_state_dir() if state_dir is ... else state_dir and Path(state_dir)
        timing = Timing(clock, cache_time, cooldown, timeout)
        self._feeds = [Feed(issuer, directory, timing) for issuer in trust]
        self._clock = clock

    @classmethod
    def from_profile(
        cls,
        profile: Profile,
        *,
        state_dir: Path | EllipsisType | None = ...,
        clock: Callable[[], float] = time.time,
        cache_time: float = DEFAULT_CACHE_TIME,
        cooldown: float = DEFAULT_COOLDOWN,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> Self:
        return cls(
            profile.trust,
            state_dir=state_dir,
            clock=clock,
            cache_time=cache_time,
            cooldown=cooldown,
            timeout=timeout,
        )

    def resolve(
        self, kid: str, confirmed_at: float | None, issuers: Collection[str] | None = None
    ) -> ResolvedKey:
        feeds, now = self._among(issuers), self._clock()
        for feed in feeds:
            jwk = feed.key(kid, now)
            if jwk and _holds(jwk, confirmed_at) and not feed.is_due(now):
                return ResolvedKey(jwk, feed.issuer_url)
        # Ask the issuers known to list the key first, so that a routine refresh troubles no other.
        listers = [feed for feed in feeds if feed.lists(kid)]
        for group in (listers, [feed for feed in feeds if feed not in listers]):
            if resolved := self._refresh_until_found(group, kid, confirmed_at):
                return resolved
        if resolved := self._in_hand(feeds, kid, confirmed_at):
            return resolved
        raise _unavailable(kid, [feed.failure for feed in feeds if feed.failure])

    def _among(self, issuers: Collection[str] | None) -> list[Feed]:
        return (
            self._feeds if issuers is None else [feed for feed in self._feeds if feed.issuer_url in issuers]
        )

    def _refresh_until_found(
        self, feeds: list[Feed], kid: str, confirmed_at: float | None
    ) -> ResolvedKey | None:
        """Fetch side by side, so that an issuer that hangs does not delay another's answer."""
        fetches = {fetch: feed for feed in feeds if (fetch := feed.refresh())}
        # A feed that may not fetch can still have been refreshed by another thread just now.
        ready = [feed for feed in feeds if feed not in fetches.values()]
        finished = as_completed(fetches)
        while True:
            resolved = self._in_hand(ready, kid, confirmed_at)
            if resolved and _holds(resolved.jwk, confirmed_at):
                return resolved
            if (fetch := next(finished, None)) is None:
                return None
            fetch.result()
            ready = [fetches[fetch]]

    def _in_hand(self, feeds: list[Feed], kid: str, confirmed_at: float | None) -> ResolvedKey | None:
        now = self._clock()
        listings = [ResolvedKey(jwk, feed.issuer_url) for feed in feeds if (jwk := feed.key(kid, now))]
        return _best(listings, confirmed_at)


def _holds(jwk: Jwk, confirmed_at: float | None) -> bool:
    return not jwk.compromised and (confirmed_at is None or jwk.valid_at(confirmed_at))


def _best(listings: list[ResolvedKey], confirmed_at: float | None) -> ResolvedKey | None:
    for listing in listings:
        if _holds(listing.jwk, confirmed_at):
            return listing
    return listings[0] if listings else None


def _unavailable(kid: str, failures: Iterable[str]) -> KeyUnavailableError:
    return KeyUnavailableError(
        "; ".join([f"no trusted issuer is known to have key {excerpt(kid)}", *failures])
    )
