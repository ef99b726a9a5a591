"""The profile's TLS files, checked here because gRPC reports every fault in them as "Socket closed"."""

from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from aacp_client.errors import unusable_credentials
from aacp_client.profile import Profile


class Credentials(NamedTuple):
    """PEM texts, in the order that `grpc.ssl_channel_credentials` takes them."""

    ca: bytes
    key: bytes
    certificate: bytes


def load_credentials(profile: Profile, known: Credentials | None = None) -> Credentials:
    """Read the files, and raise `HandshakeError` if no handshake could succeed with them.

    The key in `known` is not checked again: for RSA that would block the event loop at every failed call.
    """
    credentials = Credentials(*(_read(name, getattr(profile, name)) for name in Credentials._fields))
    _first_certificate(credentials.ca, profile.ca)
    certificate = _first_certificate(credentials.certificate, profile.certificate)
    _check_validity(certificate, profile)
    if credentials != known:
        _check_key(credentials.key, certificate, profile)
    return credentials


def _read(name: str, path: Path | None) -> bytes:
    if path is None:
        raise unusable_credentials(
            f"the profile has no `{name}`; the service requires mutual TLS, so set ca, certificate and key"
        )
    try:
        return path.read_bytes().decode("utf-8-sig").encode()
    except OSError as error:
        raise unusable_credentials(f"cannot read the profile's {name}, {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise unusable_credentials(f"the profile's {name}, {path}, is not a PEM file") from None


def _first_certificate(pem: bytes, path: Path | None) -> x509.Certificate:
    try:
        return x509.load_pem_x509_certificates(pem)[0]
    except ValueError:
        raise unusable_credentials(f"{path} holds no PEM certificate") from None


def _check_validity(certificate: x509.Certificate, profile: Profile) -> None:
    start, end, now = certificate.not_valid_before_utc, certificate.not_valid_after_utc, datetime.now(UTC)
    if now > end:
        raise unusable_credentials(f"the client certificate {profile.certificate} expired at {end}; renew it")
    if now < start:
        raise unusable_credentials(
            f"the client certificate {profile.certificate} is not valid before {start}; check the clock"
        )


def _check_key(pem: bytes, certificate: x509.Certificate, profile: Profile) -> None:
    try:
        key = load_pem_private_key(pem, password=None)
    except TypeError:
        raise unusable_credentials(f"{profile.key} is encrypted; gRPC needs an unencrypted key") from None
    except (ValueError, UnsupportedAlgorithm):
        raise unusable_credentials(f"{profile.key} holds no PEM private key") from None
    if not isinstance(key, ec.EllipticCurvePrivateKey | rsa.RSAPrivateKey):
        kind = type(key).__name__.removesuffix("PrivateKey")
        raise unusable_credentials(f"{profile.key} is an {kind} key, which gRPC cannot use; use P-256 or RSA")
    if key.public_key() != certificate.public_key():
        raise unusable_credentials(f"{profile.key} is not the key of the certificate {profile.certificate}")
