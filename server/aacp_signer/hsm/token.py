"""What the service needs from a token, and how a token fails."""

from collections.abc import Sequence
from typing import Protocol

import msgspec

from aacp_protocol.keys import Algorithm, Jwk
from aacp_signer.errors import SetupError

# Signed to prove that a key works. It cannot be mistaken for a JWS, a COSE structure or a checkpoint.
PROBE = b"\x00aacp-signer key probe"


class TokenError(Exception):
    """The token did not do what was asked. Its sessions and handles can no longer be trusted."""


class TokenRefusedError(TokenError):
    """The token works, but will not do this: it lacks the algorithm, the room or the permission."""


class KeyMissingError(TokenRefusedError):
    """No usable private key has the label. That is no proof that the key is gone."""


class WrongPinError(SetupError):
    """The token refused the PIN. Another try would bring it closer to locking."""


class TokenKey(msgspec.Struct, frozen=True):
    """A key pair, and the serial number of the token that it was found on."""

    label: str
    jwk: Jwk
    serial: str


class Token(Protocol):
    def generate(self, label: str, algorithm: Algorithm) -> TokenKey:
        """Create a sign-only key that can never be extracted. Never overwrites."""

    def sign(self, label: str, jwk: Jwk, messages: Sequence[bytes]) -> list[bytes]:
        """Sign inside the token with the private half of `jwk`, and no other. Safe under threads."""

    def destroy(self, label: str, serial: str) -> bool:
        """Remove the label's objects. True if they were here, or this is token `serial` and they are gone."""
