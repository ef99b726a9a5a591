"""The verifier: issues requests, runs the steps, and closes each request once."""

import math
import os
import time
from collections.abc import Callable, Sequence
from typing import Any, Self

from aacp_client.keysource import HistoryKeySource, KeySource, default_state_dir
from aacp_client.profile import load_profile
from aacp_client.verifier.errors import DeniedError, ReplayedEvidenceError
from aacp_client.verifier.policy import Policy
from aacp_client.verifier.sqlite import SqliteState
from aacp_client.verifier.state import Denial, IssuedRequest, PendingLimits, State
from aacp_client.verifier.steps import SKEW, Authentic, Expectation, authenticate, carries_challenge, judge
from aacp_protocol import ijson
from aacp_protocol.descriptor import Descriptor, parse_descriptor
from aacp_protocol.encoding import digest, format_time
from aacp_protocol.request import DEFAULT_LIFETIME, ConfirmationRequest, new_request

AnyDescriptor = Descriptor | ijson.Document


class Verifier:
    """One acting agent's verifier. It is safe under threads, and may block on its state and its keys."""

    def __init__(
        self,
        *,
        audience: str,
        keys: KeySource,
        state: State | None = None,
        policy: Policy | None = None,
        limits: PendingLimits | None = None,
        lifetime: int = DEFAULT_LIFETIME,
        dialog_time: float = 600,
        skew: float = SKEW,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.audience = audience
        self._keys = keys
        self._state = _default_state(audience) if state is None else state
        self._policy = policy or Policy()
        self._limits = limits or PendingLimits()
        self._lifetime = lifetime
        self._dialog_time = dialog_time
        self._skew = skew
        self._clock = clock

    @classmethod
    def from_profile(cls, path: str | os.PathLike[str], *, audience: str, **options: Any) -> Self:
        """Trust the issuers that a profile pins. `options` are those of the constructor."""
        keys = HistoryKeySource.from_profile(load_profile(path), clock=options.get("clock", time.time))
        return cls(audience=audience, keys=keys, **options)

    def issue(
        self,
        descriptor: AnyDescriptor,
        *,
        subject: str,
        lifetime: int | None = None,
        min_loa: int = 0,
        modes: Sequence[str] | None = None,
        handoff_digests: Sequence[str] | None = None,
        denial_hold: float = math.inf,
        speculative: bool = False,
    ) -> ConfirmationRequest:
        """Make and remember a request. Raises `DeniedError` or `TooManyPendingError` if it may not ask.

        A denial holds until `new_turn`, or for `denial_hold` seconds if that is sooner.
        A `speculative` request, one that will probably go unanswered, gets only half of the limits.
        """
        now = self._clock()
        action = _parsed(descriptor)
        request = new_request(
            action,
            audience=self.audience,
            subject=subject,
            lifetime=self._lifetime if lifetime is None else lifetime,
            # The front-end can step up authentication only if it is told what policy will demand.
            min_loa=max(min_loa, self._policy.rule_for(action.effect).min_loa) or None,
            modes=modes,
            handoff_digests=handoff_digests,
        )
        denied_at = self._state.denied_at(subject, action.digest_without_expiry)
        if denied_at is not None and now < (lapse := denied_at + denial_hold):
            until = "the user's next turn" if math.isinf(lapse) else format_time(lapse)
            raise DeniedError(f"the user has denied this action; it cannot be asked again before {until}")
        open_until = now + self._dialog_time + request.lifetime
        keep_until = open_until + request.lifetime + 2 * self._skew
        limits = self._limits.halved() if speculative else self._limits
        self._state.add(IssuedRequest(request, open_until, keep_until), now=now, limits=limits)
        return request

    def verify(
        self,
        token: str | bytes | None,
        descriptor: AnyDescriptor,
        *,
        subject: str,
        handoff_digests: Sequence[str] | None = None,
    ) -> Authentic:
        """Return, once per request, if the operation may run. Otherwise raise a `VerificationError`."""
        expected = self._expect(descriptor, subject, handoff_digests)
        signed = authenticate(token, self._keys, expected.rule)
        evidence = signed.evidence
        issued = self._state.get(evidence.request_id)
        # Read after the keys and the state, either of which can take long enough for evidence to go stale.
        now = self._clock()
        try:
            judge(signed, expected, issued, now=now)
        except DeniedError:
            if issued is not None and carries_challenge(evidence, issued.request):
                denial = Denial(subject, expected.descriptor.digest_without_expiry, now)
                self._state.close(evidence.request_id, denial)
            raise
        if not self._state.close(evidence.request_id):
            raise ReplayedEvidenceError("another call has just closed the request")
        return signed

    def review(
        self,
        token: str | bytes | None,
        descriptor: AnyDescriptor,
        request: ConfirmationRequest,
        *,
        at: float | None = None,
    ) -> Authentic:
        """Verify old evidence for an archived request as of `at`, by default its own `confirmed-at`.

        State is neither read nor changed, so a replay goes unseen: never run an operation on this result.
        """
        expected = self._expect(descriptor, request.subject, None)
        signed = authenticate(token, self._keys, expected.rule)
        issued = IssuedRequest(request, math.inf, math.inf)
        judge(
            signed,
            expected,
            issued if request.request_id == signed.evidence.request_id else None,
            now=signed.confirmed_at if at is None else at,
        )
        return signed

    def new_turn(self, subject: str) -> None:
        """Lift the user's denials. Call it when the user speaks again, and never at an agent's word."""
        self._state.forget_denials(subject)

    def _expect(self, descriptor: AnyDescriptor, subject: str, handoffs: Sequence[str] | None) -> Expectation:
        action = _parsed(descriptor)
        return Expectation(
            descriptor=action,
            subject=subject,
            audience=self.audience,
            rule=self._policy.rule_for(action.effect),
            handoff_digests=handoffs,
            lifetime=self._lifetime,
            skew=self._skew,
        )


def _parsed(descriptor: AnyDescriptor) -> Descriptor:
    return descriptor if isinstance(descriptor, Descriptor) else parse_descriptor(descriptor)


def _default_state(audience: str) -> SqliteState:
    return SqliteState(default_state_dir() / f"verifier-{digest(audience.encode())[:16]}.db")
