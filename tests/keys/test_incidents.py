"""Revocation, suspension and the trust key, on running services with SoftHSM."""

import shutil
import ssl
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from aacp_client.errors import SignerError
from aacp_client.keysource import HistoryKeySource, KeyUnavailableError
from aacp_client.profile import TrustedIssuer, load_profile
from aacp_client.verifier import Rule, UnverifiableEvidenceError
from aacp_client.verifier.steps import authenticate
from aacp_protocol.entries import CallerEntry, KeyEntry, SignatureEntry
from aacp_signer.check.run import check_deployment
from aacp_signer.config import load_config
from aacp_signer.dev import directory as dev
from aacp_signer.store.store import Store
from tests.client.support import decision
from tests.harness import eventually
from tests.keys import softhsm
from tests.keys.world import audited_entries

QUICK = {"service": {"tick": "100ms"}}


def uncached(trust):
    return HistoryKeySource(trust, state_dir=None, cache_time=0, cooldown=0, timeout=60)


def problems(deployment):
    return [each for each in check_deployment(load_config(deployment.config)) if each.severity == "problem"]


def test_keys_are_revoked_with_the_token_gone_and_a_new_token_takes_over(deploy, elsewhere, cleanup):
    own = deploy(QUICK | {"token": {"sessions": 2}})
    with own.client(timeout=60) as client:
        before = client.sign(**decision())
    own.stop()
    own.configure({"token": {"label": "replacement"}})
    own.start(wait=False)
    eventually(lambda: own.log_text().count('"listening"') == 2)
    client = cleanup.enter_context(own.client(timeout=60))

    reply = client.revoke_all_keys(reason="compromised")
    assert reply.history_lags and reply.active_kids == {"dev": ""} and len(reply.keys) == 2
    assert httpx.get(f"{own.issuer_url}/jwks.json", trust_env=False).json() == {"keys": []}
    lagging = httpx.get(f"{own.issuer_url}/key-history.jwt", trust_env=False)
    assert "max-age=0," in lagging.headers["cache-control"]

    elsewhere(softhsm.add_token, own.config, "replacement")
    (own.dir / "new-pin.jwk").write_text(client.roll_trust_key(compromised=True).jwk_json)
    after = client.sign(**decision())
    with pytest.raises(KeyUnavailableError, match="not by the trust key"):
        uncached(load_profile(own.profile).trust).resolve(after.kid, None)
    keys = uncached([TrustedIssuer(own.issuer_url, own.dir / "new-pin.jwk")])
    assert authenticate(after.token, keys, Rule()).kid == after.kid
    with pytest.raises(UnverifiableEvidenceError, match="compromised"):
        authenticate(before.token, keys, Rule())
    assert problems(own) == []


def test_a_trust_key_on_its_own_token_rolls_over_and_is_followed_over_https(deploy, elsewhere):
    own = deploy(QUICK, start=False)
    shutil.rmtree(own.dir / "state")
    url = own.issuer_url.replace("http:", "https:")
    own.configure(
        {
            "trust": {"algorithm": "EdDSA", "token": own.settings["token"] | {"label": "trust"}},
            "http": {"certificate": "tls/server.pem", "key": "tls/server-key.pem"},
            "issuers": {"dev": {"url": url}},
        }
    )
    elsewhere(softhsm.add_token, own.config, "trust")
    status, pinned, errors = elsewhere(softhsm.command, {}, "init", "--config", own.config)
    assert status == 0, errors
    (own.dir / "pin.jwk").write_text(pinned)
    keys = uncached([TrustedIssuer(url, own.dir / "pin.jwk", ca=own.dir / "tls/ca.pem")])

    def on_trust_token():
        return elsewhere(softhsm.labels, own.config, "trust")

    first = on_trust_token()
    with own.start().client(timeout=60) as client:
        signed = [client.sign(**decision())]
        for _ in range(2):
            client.roll_trust_key()
            client.rotate_key(now=True, force=True)
            signed.append(client.sign(**decision()))
            assert [authenticate(each.token, keys, Rule()).kid for each in signed] == [s.kid for s in signed]
    assert len({each.kid for each in signed}) == 3
    eventually(lambda: len(on_trust_token()) == 1)
    assert len(first) == 1 and on_trust_token() != first

    trusting = ssl.create_default_context(cafile=own.dir / "tls/ca.pem")
    assert len(httpx.get(f"{url}/jwks.json", verify=trusting, trust_env=False).json()["keys"]) == 4
    with pytest.raises(httpx.TransportError):
        httpx.get(f"{own.http_url}/issuers/dev/jwks.json", trust_env=False)
    assert problems(own) == []


def test_once_a_suspension_or_revocation_returns_no_replica_commits_against_it(deploy, postgres_url, cleanup):
    identity = "spiffe://aacp.localhost/stolen"
    first = deploy({"store": {"url": postgres_url}, "service": {"workers": 1}}, start=False)
    grants = first.settings["callers"]
    first.configure({"callers": [*grants, grants[0] | {"identity": identity}]})
    second = first.replica("second")
    cleanup.callback(second.stop)
    for replica in [first.start(wait=False), second.start(wait=False)]:
        replica.wait_until_ready()
    operator = cleanup.enter_context(first.client(timeout=60))
    stolen = cleanup.enter_context(second.client(second.profile_for("stolen", identity), timeout=60))
    fingerprint = stolen.who_am_i().certificate_fingerprint

    def sign_until_refused(signed):
        for _ in range(100_000):
            signed.append(stolen.sign(**decision()))

    for caller in (identity, fingerprint.upper()):
        signed = []
        with ThreadPoolExecutor() as threads:
            try:
                running = [threads.submit(sign_until_refused, signed) for _ in range(4)]
                eventually(lambda signed=signed: len(signed) > 10)
                revoked = signed[-1].kid
                operator.revoke_key(revoked, reason="superseded")
                assert stolen.sign(**decision()).kid != revoked
            finally:
                operator.suspend_caller(caller)
        assert [each.exception().reason for each in running] == ["CALLER_SUSPENDED"] * 4
        with pytest.raises(SignerError, match="CALLER_SUSPENDED"):
            stolen.get_outcome(decision()["request"].request_id)
        assert operator.sign(**decision()) and operator.resume_caller(caller)

    store = Store.open(load_config(first.config))
    cleanup.callback(store.close)
    entries = audited_entries(store)
    changes = [
        each for each in entries if isinstance(each, CallerEntry | KeyEntry) and each.actor == dev.IDENTITY
    ]
    assert [each.event for each in changes].count("suspended") == 2
    assert sum(isinstance(each, SignatureEntry) and each.caller == identity for each in entries) > 20
