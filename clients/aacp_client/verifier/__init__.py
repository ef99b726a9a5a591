"""Verification of confirmation evidence by the agent or API that acts on it."""

from aacp_client.verifier.core import Verifier
from aacp_client.verifier.errors import (
    AbsentEvidenceError,
    DeniedError,
    DivertedEvidenceError,
    InsufficientAssuranceError,
    InvalidEvidenceError,
    MismatchedEvidenceError,
    ReplayedEvidenceError,
    StaleEvidenceError,
    StateUnavailableError,
    TooManyPendingError,
    UnexercisedEvidenceError,
    UnverifiableEvidenceError,
    VerificationError,
)
from aacp_client.verifier.memory import MemoryState
from aacp_client.verifier.policy import Policy, Rule
from aacp_client.verifier.postgres import PostgresState
from aacp_client.verifier.sqlite import SqliteState
from aacp_client.verifier.state import Denial, IssuedRequest, PendingLimits, State
from aacp_client.verifier.steps import Authentic

__all__ = [
    "AbsentEvidenceError",
    "Authentic",
    "Denial",
    "DeniedError",
    "DivertedEvidenceError",
    "InsufficientAssuranceError",
    "InvalidEvidenceError",
    "IssuedRequest",
    "MemoryState",
    "MismatchedEvidenceError",
    "PendingLimits",
    "Policy",
    "PostgresState",
    "ReplayedEvidenceError",
    "Rule",
    "SqliteState",
    "StaleEvidenceError",
    "State",
    "StateUnavailableError",
    "TooManyPendingError",
    "UnexercisedEvidenceError",
    "UnverifiableEvidenceError",
    "VerificationError",
    "Verifier",
]
