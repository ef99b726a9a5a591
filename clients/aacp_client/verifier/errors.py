"""The ten ways in which verification fails, and the errors that are not verdicts on evidence."""

from typing import ClassVar


class VerificationError(Exception):
    """The operation must not run. The message holds no descriptor value and no subject."""

    outcome: ClassVar[str]


class AbsentEvidenceError(VerificationError):
    outcome = "absent"


class InvalidEvidenceError(VerificationError):
    outcome = "invalid"


class UnverifiableEvidenceError(VerificationError):
    outcome = "unverifiable"


class MismatchedEvidenceError(VerificationError):
    outcome = "mismatched"


class DivertedEvidenceError(VerificationError):
    outcome = "diverted"


class DeniedError(VerificationError):
    outcome = "denied"


class StaleEvidenceError(VerificationError):
    outcome = "stale"


class ReplayedEvidenceError(VerificationError):
    outcome = "replay"


class InsufficientAssuranceError(VerificationError):
    outcome = "insufficient-assurance"


class UnexercisedEvidenceError(VerificationError):
    outcome = "unexercised"


class TooManyPendingError(Exception):
    """No request can be issued until an open one is answered or expires."""


class StateUnavailableError(OSError):
    """The verifier's state could not be read or written, so nothing was decided."""
