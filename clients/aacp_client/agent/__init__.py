"""For agents: relaying confirmation requests, calling guarded APIs, and delegating."""

from aacp_client.agent.dialog import Confirm, Dialog
from aacp_client.agent.errors import (
    ActionDeniedError,
    ConfirmationStaleError,
    ConfirmationUnobtainableError,
    EvidenceRefusedError,
    NotConfirmedError,
    OutcomeUnknownError,
)
from aacp_client.agent.handoff import Handoff, handoff_digests
from aacp_client.agent.http import ConfirmingClient

__all__ = [
    "ActionDeniedError",
    "Confirm",
    "ConfirmationStaleError",
    "ConfirmationUnobtainableError",
    "ConfirmingClient",
    "Dialog",
    "EvidenceRefusedError",
    "Handoff",
    "NotConfirmedError",
    "OutcomeUnknownError",
    "handoff_digests",
]
