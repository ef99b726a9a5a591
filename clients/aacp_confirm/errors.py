"""Why the front-end refuses a call or a command."""

from enum import Enum


class Problem(Enum):
    """A member's name, in lower case, is the stable `code` in an HTTP error."""

    BAD_INPUT = 400, "The input is not well formed."
    PASSKEY_REFUSED = 400, "The passkey's answer does not verify."
    UNAUTHENTICATED = 401, "The credential is missing or unknown."
    OUT_OF_SCOPE = 403, "The agent may not ask for this audience or subject."
    FORGED = 403, "The call did not come from the front-end's own page."
    NOT_FOUND = 404, "There is no such thing, or it is someone else's."
    CONFLICT = 409, "The name or request-id is already in use."
    TOO_LARGE = 413, "The input is past a limit."
    UNSIGNABLE = 422, "The signer's policy would refuse the decision."
    RATE_LIMITED = 429, "There were too many submissions."
    STORE_UNAVAILABLE = 503, "The database cannot be used."
    SIGNER_UNAVAILABLE = 503, "The signer refuses this front-end, or has not answered since it started."

    def __init__(self, status: int, meaning: str) -> None:
        self.status = status
        self.meaning = meaning


class FrontEndError(Exception):
    """The message is for a person, and holds no value of an action."""

    def __init__(self, problem: Problem, message: str, *, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.problem = problem
        self.retry_after = retry_after
