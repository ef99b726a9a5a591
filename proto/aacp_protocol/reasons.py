"""Every reason for which the signer refuses a call, with its gRPC code and whether to retry."""

from enum import Enum, IntEnum

DOMAIN = "aacp-signer"


class Code(IntEnum):
    """The gRPC status codes in use, so that this package need not load gRPC."""

    INVALID_ARGUMENT = 3
    NOT_FOUND = 5
    ALREADY_EXISTS = 6
    PERMISSION_DENIED = 7
    RESOURCE_EXHAUSTED = 8
    FAILED_PRECONDITION = 9
    INTERNAL = 13
    UNAVAILABLE = 14
    UNAUTHENTICATED = 16


class Reason(Enum):
    """A member's name is the stable reason on the wire."""

    MALFORMED_INPUT = Code.INVALID_ARGUMENT, "A field is missing or not well formed."
    LIMIT_EXCEEDED = Code.INVALID_ARGUMENT, "A field is past a stated limit."
    ACTION_DIGEST_MISMATCH = Code.INVALID_ARGUMENT, "The request was made for another descriptor."
    RENDERING_DIGEST_MISMATCH = Code.INVALID_ARGUMENT, "What was shown is not this descriptor's rendering."
    LIFETIME_TOO_LONG = Code.INVALID_ARGUMENT, "The request's lifetime is above the issuer's longest."

    NO_IDENTITY = Code.UNAUTHENTICATED, "The certificate has neither one URI SAN nor one DNS SAN."
    CERTIFICATE_EXPIRED = Code.UNAUTHENTICATED, "The certificate ran out after the connection was made."
    CERTIFICATE_REVOKED = Code.UNAUTHENTICATED, "A CRL lists the certificate, or its CA was removed."

    UNKNOWN_CALLER = Code.PERMISSION_DENIED, "The policy does not name the caller."
    CALLER_SUSPENDED = Code.PERMISSION_DENIED, "An operator suspended the identity or the certificate."
    WRONG_ROLE = Code.PERMISSION_DENIED, "The call needs a role that the caller lacks."
    ISSUER_OUT_OF_SCOPE = Code.PERMISSION_DENIED, "The caller's role does not cover the issuer."
    AUDIENCE_OUT_OF_SCOPE = Code.PERMISSION_DENIED, "The caller may not sign for the audience."
    METHOD_OUT_OF_SCOPE = Code.PERMISSION_DENIED, "The caller may not report the authentication method."
    ASSURANCE_OUT_OF_SCOPE = Code.PERMISSION_DENIED, "The caller may not report so high an assurance."

    UNKNOWN_ISSUER = Code.NOT_FOUND, "No issuer has that name."
    UNKNOWN_KEY = Code.NOT_FOUND, "The issuer has no key with that kid."
    NO_OUTCOME = Code.NOT_FOUND, "The request-id is still open."
    NO_ENTRY = Code.NOT_FOUND, "The audit log holds no such entry."

    REQUEST_ID_CLOSED = Code.ALREADY_EXISTS, "The request-id has an outcome made from other inputs."

    DECISION_TOO_LATE = Code.FAILED_PRECONDITION, "The confirmation was made too long ago."
    DECISION_IN_FUTURE = Code.FAILED_PRECONDITION, "The confirmation's time is ahead of the signer's clock."
    DESCRIPTOR_EXPIRED = Code.FAILED_PRECONDITION, "The action may no longer be confirmed."
    ASSURANCE_TOO_LOW = Code.FAILED_PRECONDITION, "The assurance is below the request's or issuer's minimum."
    PARAMETER_NOT_CONFIRMED = Code.FAILED_PRECONDITION, "A parameter that the issuer requires was not shown."
    EVIDENCE_PURGED = Code.FAILED_PRECONDITION, "The outcome stands, but retention removed its evidence."
    KEY_COMPROMISED = Code.FAILED_PRECONDITION, "The outcome stands, but its key was revoked as compromised."
    SUCCESSOR_TOO_YOUNG = Code.FAILED_PRECONDITION, "The successor has not been published for its lead time."
    WRONG_KEY_STATE = Code.FAILED_PRECONDITION, "The key's state or the rotation policy forbids the change."

    RATE_LIMITED = Code.RESOURCE_EXHAUSTED, "The caller is above its rate."
    OVERLOADED = Code.RESOURCE_EXHAUSTED, "The replica's queue is full."

    HSM_UNAVAILABLE = Code.UNAVAILABLE, "The replica cannot use its token."
    KEY_UNAVAILABLE = Code.UNAVAILABLE, "The issuer has no active key that this replica can use."
    STORE_UNAVAILABLE = Code.UNAVAILABLE, "The store did not answer. The call may have been committed."
    STORE_RESTORED = Code.UNAVAILABLE, "The store does not extend the anchor, and needs an operator."
    CLOCK_SKEWED = Code.UNAVAILABLE, "The replica's clock disagrees with the database's or the key's window."

    INTERNAL_ERROR = Code.INTERNAL, "A fault in the signer. Its log has the details."

    def __init__(self, code: Code, meaning: str) -> None:
        self.code = code
        self.meaning = meaning

    @property
    def retryable(self) -> bool:
        """Whether the same call, sent again unchanged, can succeed."""
        return self.code in (Code.UNAVAILABLE, Code.RESOURCE_EXHAUSTED)


class RefusalError(Exception):
    """The signer will not do what was asked. The message holds no descriptor value and no subject."""

    def __init__(self, reason: Reason, message: str = "", field: str = "") -> None:
        self.reason = reason
        self.message = message or reason.meaning
        self.field = field
        super().__init__(reason, message, field)

    def __str__(self) -> str:
        return f"{self.field}: {self.message}" if self.field else self.message
