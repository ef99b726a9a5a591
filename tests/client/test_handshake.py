"""With no connection, the client says why. Its deadline here is an hour, so it must not wait for that."""

from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519

from aacp_client import errors
from aacp_client.signer import SignerClient
from tests.client.support import answers, decision, profile_of


def stranger(directory, *, days=(-1, 1), edwards=False, password=None):
    """The profile members for a certificate that is its own CA."""
    key = ed25519.Ed25519PrivateKey.generate() if edwards else ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=Foreign CA")
    start, end = (datetime.now(UTC) + timedelta(days=day) for day in days)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, start, end)
    certificate = builder.sign(key, None if edwards else hashes.SHA256())
    protection = serialization.BestAvailableEncryption(password) if password else serialization.NoEncryption()
    files = {"certificate": directory / "stranger.pem", "key": directory / "stranger-key.pem"}
    files["certificate"].write_bytes(certificate.public_bytes(serialization.Encoding.PEM))
    files["key"].write_bytes(
        key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, protection)
    )
    return files


def failure(profile):
    with pytest.raises(errors.SignerError) as caught, SignerClient(profile, timeout=3600) as client:
        client.sign(**decision())
    return caught.value


UNUSABLE = "CREDENTIALS_UNUSABLE"


@pytest.mark.parametrize(
    ("changes", "reason", "words"),
    [
        (lambda d: {"certificate": None}, UNUSABLE, "no `certificate`"),
        (lambda d: {"certificate": d / "gone.pem"}, UNUSABLE, "gone.pem: No such file"),
        (lambda d: {"ca": stranger(d)["key"]}, UNUSABLE, "holds no PEM certificate"),
        (lambda d: {"key": stranger(d)["key"]}, UNUSABLE, "is not the key of the certificate"),
        (lambda d: stranger(d, days=(-2, -1)), UNUSABLE, "expired at"),
        (lambda d: stranger(d, days=(1, 2)), UNUSABLE, "is not valid before"),
        (lambda d: stranger(d, edwards=True), UNUSABLE, "Ed25519 key"),
        (lambda d: stranger(d, password=b"secret"), UNUSABLE, "is encrypted"),
        (stranger, "CERTIFICATE_REFUSED", "issued by 'CN=Foreign CA'"),
        (lambda d: {"ca": stranger(d)["certificate"]}, "SERVER_NOT_TRUSTED", "check `ca`"),
        (lambda d: {"server_name": "other.example"}, "SERVER_NOT_TRUSTED", "not valid for 'other.example'"),
    ],
)
def test_a_failed_handshake_is_explained(service, tmp_path, changes, reason, words):
    error = failure(profile_of(service, **changes(tmp_path)))
    assert isinstance(error, errors.HandshakeError) and (error.reason, error.retryable) == (reason, False)
    assert words in error.message


def test_each_address_that_cannot_be_reached_is_explained(service, dead_address):
    http_address = service.http_url.removeprefix("http://")
    error = failure(profile_of(service, addresses=[dead_address, http_address]))
    assert isinstance(error, errors.UnreachableError) and error.retryable
    assert f"nothing is listening at {dead_address}" in error.message
    assert f"{http_address} did not complete a TLS handshake" in error.message


def test_a_certificate_renewed_on_disk_is_used_even_as_an_editor_saves_it(service, tmp_path):
    files, good, arguments = stranger(tmp_path), profile_of(service), decision()
    with SignerClient(profile_of(service, **files), timeout=60) as client:
        with pytest.raises(errors.HandshakeError):
            client.sign(**arguments)
        for name, path in files.items():
            path.write_text(getattr(good, name).read_text(), "utf-8-sig", newline="\r\n")
        assert answers(client.sign(**arguments), arguments)
