"""A token that is away, refuses the PIN, loses its keys, or is not SoftHSM."""

import shutil
import subprocess
from contextlib import closing

import httpx
import jwt
import pytest

from aacp_signer.errors import SETUP_EXIT_CODE
from tests.client.support import decision
from tests.faults.devices import CannotRunError, RemoteHsm, library
from tests.harness import eventually
from tests.production.support import QUICK, audited, fails, problem, refusal, succeeds


def or_skip(function, *args):
    try:
        return function(*args)
    except CannotRunError as reason:
        pytest.skip(str(reason))


def test_a_wrong_pin_reaches_the_token_once_however_often_the_service_starts(deploy):
    deployment = deploy({"service": {"workers": 4}}, start=False)
    pin = deployment.dir / "pin"
    right = pin.read_bytes()
    # SoftHSM rewrites this file at every login, right or wrong.
    (token,) = deployment.dir.glob("tokens/*/token.object")
    untouched = token.stat().st_mtime_ns
    pin.write_text("not-the-pin")

    assert deployment.start(wait=False).process.wait(60) == SETUP_EXIT_CODE
    tried = token.stat().st_mtime_ns
    assert tried != untouched
    assert deployment.start(wait=False).process.wait(60) == SETUP_EXIT_CODE
    assert "not tried again" in fails(deployment, "init")
    assert token.stat().st_mtime_ns == tried
    log = deployment.log_text()
    assert log.count("Error: the token refused the PIN") == 1 and "not-the-pin" not in log

    pin.write_bytes(right)
    succeeds(deployment, "init")


def test_a_token_that_is_away_at_the_start_is_waited_for(deploy, cleanup):
    deployment = deploy(QUICK, start=False)
    hsm = cleanup.enter_context(closing(or_skip(RemoteHsm, deployment)))
    deployment.start(wait=False)
    eventually(lambda: "token is out of reach" in problem(deployment) and deployment.ready("/readyz/keys"))
    with deployment.client(timeout=0.5) as client:
        eventually(lambda: refusal(client.sign, **decision()) == "HSM_UNAVAILABLE")
        hsm.start()
        client.sign(**decision(), timeout=60)


def test_readiness_follows_an_idle_token_that_loses_its_keys(deploy):
    deployment = deploy(QUICK)
    tokens = deployment.dir / "tokens"
    aside = tokens.rename(deployment.dir / "aside")
    eventually(lambda: problem(deployment))
    aside.rename(tokens)
    eventually(deployment.ready)


@pytest.fixture
def on_nss(deploy):
    """A deployment whose token is NSS's, and which has not been initialised."""
    module = or_skip(library, "NSS", "libsoftokn3.so", "nss/libsoftokn3.so", "../libsoftokn3.so")
    deployment = deploy(QUICK, start=False)
    shutil.rmtree(deployment.dir / "state")
    (database := deployment.dir / "nss").mkdir()
    subprocess.run(["certutil", "-N", "-d", f"sql:{database}", "-f", deployment.dir / "pin"], check=True)
    parameters = f"configdir='sql:{database}' certPrefix='' keyPrefix='' secmod='secmod.db'"
    deployment.configure(
        {"token": {"module": module, "label": "NSS Certificate DB", "init_string": parameters}}
    )
    return deployment


def test_keys_are_made_used_rotated_and_destroyed_on_nss(on_nss):
    # NSS makes keys extractable unless it is told otherwise, so a template shows its effect here.
    on_nss.configure({"token": {"private_template": {"extractable": "omit"}}})
    assert "EXTRACTABLE is not false" in fails(on_nss, "init")
    on_nss.configure({"token": {"private_template": None}})
    initialised = on_nss.cli("init")
    assert initialised.returncode == 0, initialised.stderr
    (on_nss.dir / "trust-key.jwk").write_text(initialised.stdout)

    with on_nss.start().client(timeout=60) as client:
        signed = []
        for _ in range(3):
            signed.append(client.sign(**decision()))
            client.rotate_key(now=True, force=True)
        published = jwt.PyJWKSet.from_json(httpx.get(f"{on_nss.issuer_url}/jwks.json", trust_env=False).text)
        assert len({each.kid for each in signed}) == 3
        for each in signed:
            jwt.PyJWS().decode(each.token, published[each.kid].key, ["ES256"])
        client.revoke_key(signed[0].kid, reason="compromised")
        eventually(lambda: client.list_keys().keys[0].HasField("destroy_time"))
    succeeds(on_nss, "check")
    audited(on_nss)
