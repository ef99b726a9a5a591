"""Why an action did not run. A denial, an unreachable user and an aged confirmation are different facts."""

from aacp_protocol.status import UnobtainableStatus


class NotConfirmedError(Exception):
    """The action did not run on this call."""


class ActionDeniedError(NotConfirmedError):
    """The user said no. Tell them that nothing was done, and wait for their next turn."""


class ConfirmationUnobtainableError(NotConfirmedError):
    """The user could not be asked, and has decided nothing. Ask again once the cause is gone."""

    def __init__(self, status: UnobtainableStatus) -> None:
        super().__init__(f"no decision could be collected: {status.reason}")
        self.status = status


class ConfirmationStaleError(NotConfirmedError):
    """The user said yes, but the evidence aged before it was used. Asking again is allowed."""


class EvidenceRefusedError(NotConfirmedError):
    """The API refused the evidence for another cause, which asking again would not mend."""

    def __init__(self, outcome: str, detail: str) -> None:
        super().__init__(f"{outcome}: {detail}")
        self.outcome = outcome


class OutcomeUnknownError(Exception):
    """The confirmed call was sent and no answer came, so the action may have run. Find out before retrying.

    It is neither a `NotConfirmedError` nor an httpx error, so that no handler for those repeats a payment.
    """
