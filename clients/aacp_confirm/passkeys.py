"""The WebAuthn ceremonies. Every one requires user verification."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import msgspec
import structlog
import webauthn
from webauthn.helpers import options_to_json_dict
from webauthn.helpers.exceptions import WebAuthnException
from webauthn.helpers.structs import (
    AuthenticatorSelectionCriteria,
    CredentialDeviceType,
    PublicKeyCredentialDescriptor,
    ResidentKeyRequirement,
    UserVerificationRequirement,
)

from aacp_confirm.config import Config
from aacp_confirm.errors import FrontEndError, Problem
from aacp_confirm.store.users import Invitation, Passkey
from aacp_protocol.encoding import b64url, unb64url

METHOD = "passkey"
_PROMPT_MILLISECONDS = 120_000

Json = dict[str, Any]

_log = structlog.get_logger(__name__)


class RelyingParty:
    def __init__(self, config: Config) -> None:
        self._config = config

    def creation_options(self, invitation: Invitation, challenge: bytes, enrolled: Sequence[Passkey]) -> Json:
        options = webauthn.generate_registration_options(
            rp_id=self._config.rp_id,
            rp_name=self._config.name,
            user_name=invitation.subject,
            user_id=invitation.handle,
            challenge=challenge,
            timeout=_PROMPT_MILLISECONDS,
            # With a discoverable passkey, the sign-in page need not reveal whose link it is.
            authenticator_selection=AuthenticatorSelectionCriteria(
                resident_key=ResidentKeyRequirement.REQUIRED,
                user_verification=UserVerificationRequirement.REQUIRED,
            ),
            exclude_credentials=_descriptors(enrolled),
        )
        return options_to_json_dict(options)

    def verify_creation(self, credential: Json, challenge: bytes, subject: str, now: float) -> Passkey:
        with _refusing():
            made = webauthn.verify_registration_response(credential=credential, **self._expected(challenge))
        return Passkey(
            id=b64url(made.credential_id),
            subject=subject,
            public_key=made.credential_public_key,
            sign_count=made.sign_count,
            synced=made.credential_device_type is CredentialDeviceType.MULTI_DEVICE,
            created_at=now,
        )

    def assertion_options(self, challenge: bytes, allowed: Sequence[Passkey] = ()) -> Json:
        options = webauthn.generate_authentication_options(
            rp_id=self._config.rp_id,
            challenge=challenge,
            timeout=_PROMPT_MILLISECONDS,
            allow_credentials=_descriptors(allowed),
            user_verification=UserVerificationRequirement.REQUIRED,
        )
        return options_to_json_dict(options)

    def verify_assertion(self, credential: Json, challenge: bytes, passkey: Passkey, now: float) -> Passkey:
        """Return the passkey as it is after this use."""
        with _refusing():
            used = webauthn.verify_authentication_response(
                credential=credential,
                credential_public_key=passkey.public_key,
                credential_current_sign_count=passkey.sign_count,
                **self._expected(challenge),
            )
        # A key that once could leave its device is never device-bound again.
        synced = passkey.synced or used.credential_device_type is CredentialDeviceType.MULTI_DEVICE
        return msgspec.structs.replace(passkey, sign_count=used.new_sign_count, synced=synced, used_at=now)

    def _expected(self, challenge: bytes) -> Json:
        return {
            "expected_challenge": challenge,
            "expected_rp_id": self._config.rp_id,
            "expected_origin": self._config.origin,
            "require_user_verification": True,
        }


def _descriptors(passkeys: Sequence[Passkey]) -> list[PublicKeyCredentialDescriptor]:
    return [PublicKeyCredentialDescriptor(id=unb64url(passkey.id)) for passkey in passkeys]


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    # The library lets built-in errors through for some malformed base64, keys and attestations.
    except (WebAuthnException, ValueError, TypeError, LookupError, AttributeError) as error:
        _log.warning("passkey_refused", cause=str(error)[:200])
        message = "The passkey's answer could not be verified. Reload the page and try again."
        raise FrontEndError(Problem.PASSKEY_REFUSED, message) from error
