"""A small certificate authority. Its keys are P-256, since gRPC's TLS takes no Ed25519."""

import ipaddress
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple, Self

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from aacp_signer.files import write_durably

_LIFETIME = timedelta(days=3650)
_LOOPBACK: list[x509.GeneralName] = [
    x509.DNSName("localhost"),
    x509.IPAddress(ipaddress.ip_address("127.0.0.1")),
    x509.IPAddress(ipaddress.ip_address("::1")),
]


class Credential(NamedTuple):
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey

    def save(self, directory: Path, name: str) -> None:
        """Write NAME-key.pem, then NAME.pem."""
        pem = serialization.Encoding.PEM
        key = self.key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        write_durably(directory / f"{name}-key.pem", key)
        write_durably(directory / f"{name}.pem", self.certificate.public_bytes(pem))

    @classmethod
    def load(cls, directory: Path, name: str) -> Self:
        key = serialization.load_pem_private_key((directory / f"{name}-key.pem").read_bytes(), None)
        assert isinstance(key, ec.EllipticCurvePrivateKey)
        return cls(x509.load_pem_x509_certificate((directory / f"{name}.pem").read_bytes()), key)


def new_ca(name: str, parent: Credential | None = None) -> Credential:
    usage = x509.KeyUsage(True, False, False, False, False, True, True, False, False)
    return _issue(parent, name, _LIFETIME, [(x509.BasicConstraints(True, None), True), (usage, True)])


def new_server(ca: Credential) -> Credential:
    return _leaf(ca, "aacp-signer", _LOOPBACK, ExtendedKeyUsageOID.SERVER_AUTH, _LIFETIME)


def new_client(ca: Credential, *identities: str, lifetime: timedelta = _LIFETIME) -> Credential:
    names = [
        x509.UniformResourceIdentifier(name) if ":" in name else x509.DNSName(name) for name in identities
    ]
    return _leaf(ca, "aacp-signer client", names, ExtendedKeyUsageOID.CLIENT_AUTH, lifetime)


def _leaf(
    ca: Credential,
    name: str,
    names: Sequence[x509.GeneralName],
    use: x509.ObjectIdentifier,
    lifetime: timedelta,
) -> Credential:
    extensions: list[tuple[x509.ExtensionType, bool]] = [
        (x509.BasicConstraints(False, None), True),
        (x509.ExtendedKeyUsage([use]), False),
    ]
    if names:
        extensions.append((x509.SubjectAlternativeName(names), False))
    return _issue(ca, name, lifetime, extensions)


def _issue(
    ca: Credential | None, name: str, lifetime: timedelta, extensions: list[tuple[x509.ExtensionType, bool]]
) -> Credential:
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
    signer = ca.key if ca else key
    builder = (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(ca.certificate.subject if ca else subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=30))
        .not_valid_after(now + lifetime)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), False)
    )
    for extension, critical in extensions:
        builder = builder.add_extension(extension, critical)
    return Credential(builder.sign(signer, hashes.SHA256()), key)
