"""Answering a described call: let it run on verified evidence, or say what the agent should do next."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
from starlette.datastructures import Headers

from aacp_client import wire
from aacp_client.guard.problems import ProblemError
from aacp_client.verifier import (
    AbsentEvidenceError,
    Authentic,
    DeniedError,
    StaleEvidenceError,
    TooManyPendingError,
    VerificationError,
    Verifier,
)
from aacp_protocol.descriptor import Descriptor
from aacp_protocol.status import parse_status


@dataclass(frozen=True)
class Exchange:
    verifier: Verifier
    descriptor: Descriptor
    subject: str
    handoff_digests: Sequence[str] | None
    denial_hold: float

    def settle(self, headers: Headers) -> Authentic:
        """Return the verified evidence or raise `ProblemError`. Blocks."""
        # Two evidence headers join into one malformed token, as a proxy would have joined them.
        token = ",".join(headers.getlist(wire.EVIDENCE_HEADER))
        try:
            return self.verifier.verify(
                token, self.descriptor, subject=self.subject, handoff_digests=self.handoff_digests
            )
        except DeniedError as denial:
            raise _refusal(denial) from None
        except AbsentEvidenceError as absence:
            report = headers.get(wire.UNOBTAINABLE_HEADER)
            raise (self._ask(absence) if report is None else _unavailable(report)) from None
        except VerificationError as failure:
            raise self._ask(failure) from None

    def _ask(self, failure: VerificationError) -> ProblemError:
        """Add a new request if one may be issued. A verdict on presented evidence is never replaced."""
        first_call = isinstance(failure, AbsentEvidenceError)
        try:
            request = self.verifier.issue(
                self.descriptor,
                subject=self.subject,
                handoff_digests=self.handoff_digests,
                denial_hold=self.denial_hold,
                # A storm of retries with spent evidence must leave room for the user's next action.
                speculative=not isinstance(failure, AbsentEvidenceError | StaleEvidenceError),
            )
        except DeniedError as denial:
            return _refusal(denial if first_call else failure)
        except TooManyPendingError as error:
            if first_call:
                return ProblemError(429, "too_many_pending", str(error), headers={"retry-after": "60"})
            return _refusal(failure)
        return _refusal(
            failure,
            request=msgspec.Raw(request.canonical()),
            descriptor=msgspec.Raw(self.descriptor.canonical),
        )


def _refusal(failure: VerificationError, **members: Any) -> ProblemError:
    code = wire.STALE if isinstance(failure, StaleEvidenceError) else wire.REQUIRED
    return ProblemError(403, code, str(failure), members={"outcome": failure.outcome, **members})


def _unavailable(report: str) -> ProblemError:
    """A status is unsigned, so it changes no state."""
    status = parse_status(report.encode("latin-1"))
    return ProblemError(
        403,
        wire.UNAVAILABLE,
        f"the user could not be asked ({status.reason}); call again without this report later",
        members={"outcome": AbsentEvidenceError.outcome, "unobtainable": msgspec.Raw(status.canonical())},
    )
