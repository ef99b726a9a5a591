"""Turns a connection's certificate into a caller. It runs on every call, since connections outlive trust."""

from collections.abc import Mapping
from typing import Any

from cryptography import x509

from aacp_protocol.reasons import Reason, RefusalError
from aacp_signer.api.tls import Tls, fingerprint
from aacp_signer.policy import Caller

_CACHED_CERTIFICATES = 4096


class Authenticator:
    """Holds for one set of CAs and CRLs. A reload makes a new one."""

    def __init__(self, tls: Tls) -> None:
        self._tls = tls
        # The caller, and when its certificate path expires: None if it is no longer trusted.
        self._known: dict[bytes, tuple[Caller, float | None]] = {}

    def identify(self, auth_context: Mapping[str, Any], now: float) -> tuple[Caller, Reason | None]:
        """Who is calling, and what is wrong with the certificate, if anything."""
        pem = auth_context["x509_pem_cert"][0]
        known = self._known.get(pem) or self._examine(pem, auth_context.get("x509_pem_cert_chain", ()))
        caller, expires_at = known
        if expires_at is None:
            return caller, Reason.CERTIFICATE_REVOKED
        if now > expires_at:
            return caller, Reason.CERTIFICATE_EXPIRED
        return caller, None if caller.identity else Reason.NO_IDENTITY

    def _examine(self, pem: bytes, presented: Any) -> tuple[Caller, float | None]:
        try:
            chain = x509.load_pem_x509_certificates(b"\n".join([pem, *presented]))
            caller = Caller(_identity(chain[0]), fingerprint(chain[0]))
            path = self._tls.trusted_path(chain)
        except (ValueError, x509.DuplicateExtension, x509.UnsupportedGeneralNameType):
            raise RefusalError(Reason.NO_IDENTITY, "The certificate is not well formed.") from None
        known = caller, min(link.not_valid_after_utc.timestamp() for link in path) if path else None
        # A refusal is not kept: a resumed TLS session may present the certificate without its chain.
        if path:
            if len(self._known) >= _CACHED_CERTIFICATES:
                self._known.clear()
            self._known[pem] = known
        return known


def _identity(certificate: x509.Certificate) -> str:
    """The one URI SAN, else the one DNS SAN. Never the common name, which CAs do not constrain."""
    try:
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except x509.ExtensionNotFound:
        return ""
    found = names.get_values_for_type(x509.UniformResourceIdentifier) or names.get_values_for_type(
        x509.DNSName
    )
    return found[0] if len(found) == 1 else ""
