"""Certificates and policy change under a running service, and open connections follow."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import grpc
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.serialization import Encoding

from aacp_protocol.v1.signer_pb2_grpc import SignerServiceStub
from aacp_signer.dev import pki
from aacp_signer.dev.directory import IDENTITY
from aacp_signer.files import write_durably
from tests.harness import Deployment, eventually
from tests.production.support import QUICK, audited, refusal
from tests.server.support import decision, open_channel


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    deployment = Deployment(tmp_path_factory.mktemp("reloads"), QUICK)
    try:
        yield deployment.start()
    finally:
        deployment.stop()


@pytest.fixture
def connect(cleanup):
    """One connection, and no retries. It returns a function that signs, and gives the refusal if any."""

    def open_connection(profile):
        stub = SignerServiceStub(cleanup.enter_context(open_channel(profile)))

        def sign():
            try:
                stub.SignEvidence(decision(), timeout=60)
            except grpc.RpcError as error:
                return error.details()
            return None

        return sign

    return open_connection


def pem(*credentials):
    return b"".join(credential.certificate.public_bytes(Encoding.PEM) for credential in credentials)


def reload(deployment, change):
    before = deployment.log_text().count('"reloaded"')
    change()
    eventually(lambda: deployment.log_text().count('"reloaded"') > before)


def own_ca(deployment):
    return pki.Credential.load(deployment.dir / "tls", "ca")


def trust(deployment, *others):
    write_durably(deployment.dir / "tls/clients.pem", pem(own_ca(deployment), *others))
    deployment.configure({"grpc": {"client_ca": "tls/clients.pem"}})


def revoke(deployment, issuer, credential):
    now = datetime.now(UTC)
    entry = x509.RevokedCertificateBuilder(credential.certificate.serial_number, now).build()
    builder = x509.CertificateRevocationListBuilder(issuer.certificate.subject, now, now + timedelta(days=1))
    crl = builder.add_revoked_certificate(entry).sign(issuer.key, hashes.SHA256())
    write_durably(deployment.dir / "tls/crl.pem", crl.public_bytes(Encoding.PEM))
    deployment.configure({"grpc": {"crl": "tls/crl.pem"}})


def test_a_revoked_certificate_is_refused_on_its_open_connection(running, connect):
    sign, bystander = connect(running.profile_for("revoked", IDENTITY)), connect(running.profile)
    assert sign() is None
    credential = pki.Credential.load(running.dir / "tls", "revoked")
    reload(running, lambda: revoke(running, own_ca(running), credential))
    assert "CRL" in sign() and bystander() is None


def test_an_intermediate_serves_until_it_is_revoked(running, connect):
    intermediate = pki.new_ca("intermediate", own_ca(running))
    profile = running.profile_for("chained", IDENTITY, ca=intermediate)
    with (running.dir / "tls/chained.pem").open("ab") as chain:
        chain.write(pem(intermediate))
    sign = connect(profile)
    assert sign() is None
    # A reload forgets the paths that were found before.
    reload(running, lambda: trust(running))
    assert sign() is None
    reload(running, lambda: revoke(running, own_ca(running), intermediate))
    assert "CRL" in sign()


def test_a_removed_ca_is_refused_on_its_open_connection(running, connect):
    partner = pki.new_ca("partner")
    reload(running, lambda: trust(running, partner))
    sign = connect(running.profile_for("partner", IDENTITY, ca=partner))
    assert sign() is None
    reload(running, lambda: trust(running))
    assert "its CA was removed" in sign()


def test_a_certificate_that_runs_out_is_refused_on_its_open_connection(running, connect):
    def connected():
        sign = connect(running.profile_for("brief", IDENTITY, lifetime=timedelta(seconds=3)))
        return sign() is None and sign

    assert "ran out" in eventually(eventually(connected))


def test_a_removed_caller_is_refused_on_its_open_connection_and_each_policy_is_logged(running, connect):
    callers, guest = running.settings["callers"], "spiffe://aacp.localhost/guest"
    sign = connect(running.profile_for("guest", guest))
    reload(running, lambda: running.configure({"callers": [*callers, callers[0] | {"identity": guest}]}))
    eventually(lambda: sign() is None)
    reload(running, lambda: running.configure({"callers": callers}))
    assert "No [[callers]] entry" in sign()
    policies = [entry["policy"] for entry in audited(running) if entry["type"] == "policy"]
    assert [any(c["identity"] == guest for c in p["callers"]) for p in policies[-3:]] == [False, True, False]


def test_no_call_fails_while_good_and_bad_configurations_come_and_go(running, connect):
    sign, done, failures = connect(running.profile), threading.Event(), []

    def keep_signing():
        while not done.wait(0.005):
            failures.append(sign())

    renewed_ca = pki.new_ca("renewed")
    write_durably(running.dir / "tls/renewed-ca.pem", pem(renewed_ca))
    pki.new_server(renewed_ca).save(running.dir / "tls", "renewed")
    good = running.config.read_bytes()
    with ThreadPoolExecutor(1) as thread:
        signing = thread.submit(keep_signing)
        try:
            running.configure({"grpc": {"certificate": "tls/renewed.pem"}})
            eventually(lambda: "grpc.key is not the key" in running.log_text())
            reload(running, lambda: running.configure({"grpc": {"key": "tls/renewed-key.pem"}}))
            with running.client(running.write_profile("renewed", {"ca": "tls/renewed-ca.pem"})) as client:
                assert client.who_am_i().identity == IDENTITY
            with running.client() as client:
                assert refusal(client.who_am_i) == "SERVER_NOT_TRUSTED"
            reload(
                running, lambda: write_durably(running.config, b"\xef\xbb\xbf" + good.replace(b"\n", b"\r\n"))
            )
        finally:
            done.set()
    signing.result()
    assert set(failures) == {None}
