"""What a call to the signer can raise. Importing this module does not load gRPC."""

from aacp_protocol.reasons import Code, Reason

_CANCELLED = 1
_DEADLINE_EXCEEDED = 4


class SignerError(Exception):
    """A call failed.

    `reason` is stable: a name from `aacp_protocol.reasons.Reason`, or one of the client's own below.
    `code` is the gRPC status code. `retryable` says whether the same call can succeed later; the
    client has by then retried it itself until the deadline.
    """

    def __init__(self, reason: str, code: int, message: str, field: str = "", retryable: bool = False):
        super().__init__(reason, code, message, field, retryable)
        self.reason = reason
        self.code = code
        self.message = message
        self.field = field
        self.retryable = retryable

    def __str__(self) -> str:
        where = f"{self.field}: " if self.field and not self.message.startswith(self.field) else ""
        return f"{where}{self.message} ({self.reason})"


class InvalidInputError(SignerError):
    """The input is malformed or past a limit. Nothing was stored, and the request-id is still open."""


class UnauthenticatedError(SignerError):
    """The service does not accept our certificate."""


class HandshakeError(UnauthenticatedError):
    """Mutual TLS cannot be set up with the profile's certificates."""


class PermissionDeniedError(SignerError):
    """The call is outside our role or scope, or we are suspended."""


class NotFoundError(SignerError):
    """The issuer, key or entry does not exist."""


class RequestClosedError(SignerError):
    """The request-id already has an outcome made from other inputs. `get_outcome` returns it."""


class PreconditionError(SignerError):
    """The input is well formed, but the time, the policy or a key's state forbids the call."""


class UnavailableError(SignerError):
    """No replica could serve the call in time. It may have been committed: repeat it unchanged."""


class OverloadedError(UnavailableError):
    """We are above our rate, or the service's queue is full."""


class UnreachableError(UnavailableError):
    """There is no connection to the service."""


class DeadlineError(UnavailableError):
    """The deadline passed with no answer."""


_CLASSES: dict[int, type[SignerError]] = {
    Code.INVALID_ARGUMENT: InvalidInputError,
    Code.UNAUTHENTICATED: UnauthenticatedError,
    Code.PERMISSION_DENIED: PermissionDeniedError,
    Code.NOT_FOUND: NotFoundError,
    Code.ALREADY_EXISTS: RequestClosedError,
    Code.FAILED_PRECONDITION: PreconditionError,
    Code.RESOURCE_EXHAUSTED: OverloadedError,
    Code.UNAVAILABLE: UnavailableError,
}


def refusal(reason: str, code: int, message: str, field: str = "", retryable: bool = False) -> SignerError:
    """The typed error for a refusal by the service."""
    return _CLASSES.get(code, SignerError)(reason, code, message, field, retryable)


def invalid_input(field: str, message: str, reason: Reason = Reason.MALFORMED_INPUT) -> SignerError:
    """Input that the client cannot send, refused as the service would refuse it."""
    return refusal(reason.name, reason.code, message, field)


def unusable_credentials(message: str) -> HandshakeError:
    return HandshakeError("CREDENTIALS_UNUSABLE", Code.UNAUTHENTICATED, message)


def certificate_refused(message: str) -> HandshakeError:
    return HandshakeError("CERTIFICATE_REFUSED", Code.UNAUTHENTICATED, message)


def server_not_trusted(message: str) -> HandshakeError:
    return HandshakeError("SERVER_NOT_TRUSTED", Code.UNAUTHENTICATED, message)


def unreachable(message: str) -> UnreachableError:
    return UnreachableError("UNREACHABLE", Code.UNAVAILABLE, message, retryable=True)


def deadline_exceeded(who: str = "the service") -> DeadlineError:
    message = f"{who} did not answer in time; the call may have been committed, so repeat it unchanged"
    return DeadlineError("DEADLINE_EXCEEDED", _DEADLINE_EXCEEDED, message, retryable=True)


def client_closed() -> SignerError:
    return SignerError("CLIENT_CLOSED", _CANCELLED, "the client was closed")
