"""The certificates, client CAs and CRLs that a configuration names, read and checked as one."""

import re
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization

from aacp_signer.config import Config
from aacp_signer.errors import SetupError

T = TypeVar("T")

_PEM = serialization.Encoding.PEM
_CRL = re.compile(rb"-----BEGIN X509 CRL-----.+?-----END X509 CRL-----", re.DOTALL)


def fingerprint(certificate: x509.Certificate | x509.CertificateRevocationList) -> str:
    return certificate.fingerprint(hashes.SHA256()).hex()


def _load(path: Path, setting: str, parse: Callable[[bytes], T]) -> T:
    try:
        return parse(path.read_bytes())
    except OSError as error:
        raise SetupError(f"{setting}: cannot read {path}: {error.strerror}") from error
    except (ValueError, TypeError) as error:
        raise SetupError(f"{setting}: {path} does not hold what is needed as unencrypted PEM") from error


def _parse_crls(data: bytes) -> list[x509.CertificateRevocationList]:
    if not (blocks := _CRL.findall(data)):
        raise ValueError("no CRL")
    return [x509.load_pem_x509_crl(block) for block in blocks]


class KeyPair:
    """A server's certificate chain and its key."""

    def __init__(self, section: str, certificate: Path, key: Path) -> None:
        self.chain = _load(certificate, f"{section}.certificate", x509.load_pem_x509_certificates)
        private = _load(key, f"{section}.key", lambda data: serialization.load_pem_private_key(data, None))
        if private.public_key() != self.chain[0].public_key():
            raise SetupError(f"{section}.key is not the key of the first certificate in {certificate}")
        self.chain_pem = b"".join(link.public_bytes(_PEM) for link in self.chain)
        self.key_pem = private.private_bytes(
            _PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )


class Tls:
    def __init__(self, config: Config) -> None:
        grpc, http = config.grpc, config.http
        self.grpc = KeyPair("grpc", grpc.certificate, grpc.key)
        self.http = KeyPair("http", http.certificate, http.key) if http.certificate and http.key else None
        self.client_cas = _load(grpc.client_ca, "grpc.client_ca", x509.load_pem_x509_certificates)
        self.crls = _load(grpc.crl, "grpc.crl", _parse_crls) if grpc.crl else []

    @property
    def client_cas_pem(self) -> bytes:
        return b"".join(ca.public_bytes(_PEM) for ca in self.client_cas)

    @cached_property
    def _revoked(self) -> set[tuple[x509.Name, int]]:
        return {(crl.issuer, entry.serial_number) for crl in self.crls for entry in crl}

    def client_trust(self) -> dict[str, Any]:
        """What the audit log records of whom we trust."""
        return {
            "client_cas": sorted(map(fingerprint, self.client_cas)),
            "crls": sorted(map(fingerprint, self.crls)),
        }

    def trusted_path(self, chain: list[x509.Certificate]) -> list[x509.Certificate] | None:
        """From a client's certificate to one of today's CAs, unless a link is revoked.

        The handshake validated the chain, but against the CAs of its time, and with no CRL.
        """
        path, candidates = [chain[0]], [*self.client_cas, *chain[1:]]
        while parent := next((c for c in candidates if c not in path and _issued(path[-1], c)), None):
            path.append(parent)
        revoked = any((link.issuer, link.serial_number) in self._revoked for link in path)
        anchors = [position for position, link in enumerate(path) if link in self.client_cas]
        return None if revoked or not anchors else path[: anchors[0] + 1]


def _issued(certificate: x509.Certificate, parent: x509.Certificate) -> bool:
    try:
        certificate.verify_directly_issued_by(parent)
        return parent.extensions.get_extension_for_class(x509.BasicConstraints).value.ca
    except x509.ExtensionNotFound:
        # An X.509 version 1 root.
        return parent.subject == parent.issuer
    except (ValueError, TypeError, InvalidSignature):
        return False
