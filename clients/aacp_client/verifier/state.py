"""The seam behind which a verifier remembers issued requests, closed ids and denials."""

from typing import Protocol

import msgspec

from aacp_client.verifier.errors import TooManyPendingError
from aacp_protocol.request import ConfirmationRequest


class IssuedRequest(msgspec.Struct, frozen=True, gc=False):
    """The verifier's own copy of a request. Lifetime and minimum assurance are read from here alone."""

    request: ConfirmationRequest
    open_until: float
    """The issue time plus the dialog time and the lifetime."""
    keep_until: float
    closed: bool = False


class Denial(msgspec.Struct, frozen=True):
    subject: str
    action: str
    """The digest of the action with `expires` aside."""
    denied_at: float


class PendingLimits(msgspec.Struct, frozen=True, kw_only=True):
    """How many requests may be open at once."""

    total: int = 50_000
    per_subject: int = 100

    def halved(self) -> "PendingLimits":
        return PendingLimits(total=self.total // 2, per_subject=self.per_subject // 2)

    def require_room(self, *, total: int, of_subject: int) -> None:
        if of_subject >= self.per_subject:
            raise TooManyPendingError(f"this user already has {self.per_subject} unanswered requests")
        if total >= self.total:
            raise TooManyPendingError(f"the verifier already has {self.total} unanswered requests")


class State(Protocol):
    """Each call is atomic among all who share the state, and may raise `StateUnavailableError`."""

    def add(self, issued: IssuedRequest, *, now: float, limits: PendingLimits) -> None:
        """Store an open request and forget those past `keep_until`. A known id is left as it is.

        Raises `TooManyPendingError` if the requests that are open at `now` fill a limit.
        """

    def get(self, request_id: str) -> IssuedRequest | None:
        """Return the request, open or closed, if it is still kept."""

    def close(self, request_id: str, denial: Denial | None = None) -> bool:
        """Close the request and store the denial with it. True for one caller only; others change nothing."""

    def denied_at(self, subject: str, action: str) -> float | None:
        """Return when the subject last denied the action, unless that has been forgotten."""

    def forget_denials(self, subject: str) -> None:
        """Forget every denial of this subject."""
