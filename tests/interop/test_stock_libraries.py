"""Evidence from the real service, checked by other people's libraries from the JWKS URL alone."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import httpx
import joserfc.errors
import joserfc.jwk
import joserfc.jws
import jwt
import pytest

from aacp_protocol.encoding import digest
from aacp_protocol.tokens import open_token, token_bytes, token_text
from tests.harness import Deployment
from tests.interop.signing import sign

HERE = Path(__file__).parent
ORACLES = HERE.parents[1] / "build/oracles"


@pytest.fixture(scope="module")
def eddsa_service(tmp_path_factory):
    deployment = Deployment(tmp_path_factory.mktemp("eddsa"), {"issuers": {"dev": {"algorithm": "EdDSA"}}})
    try:
        yield deployment.start()
    finally:
        deployment.stop()


@pytest.fixture(scope="module", params=["ES256", "EdDSA"])
def issued(request):
    deployment = request.getfixturevalue("service" if request.param == "ES256" else "eddsa_service")
    tokens = {format: sign(deployment, format, handoff_digests=[digest(b"1")]) for format in ("jws", "cose")}
    assert {open_token(token).alg for token in tokens.values()} == {request.param}
    return SimpleNamespace(url=f"{deployment.issuer_url}/jwks.json", alg=request.param, **tokens)


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")


def members(token):
    return json.loads(open_token(token).evidence().canonical())


def forged(token):
    """The same token, for another agent."""
    opened = open_token(token)
    altered = opened.payload.replace(b"air.example", b"air.exampla")
    if opened.format == "cose":
        return token_text(token_bytes(token).replace(opened.payload, altered))
    header, _, signature = token.split(".")
    return f"{header}.{jwt.utils.base64url_encode(altered).decode()}.{signature}"


def oracle(name):
    if not (ORACLES / name / "versions").exists():
        pytest.skip(f"{name} is not installed; run scripts/oracles.sh")
    return ORACLES / name


def test_pyjwt(issued):
    key = jwt.PyJWKClient(issued.url).get_signing_key(jwt.get_unverified_header(issued.jws)["kid"])
    assert json.loads(jwt.PyJWS().decode(issued.jws, key, [issued.alg])) == members(issued.jws)
    with pytest.raises(jwt.InvalidSignatureError):
        jwt.PyJWS().decode(forged(issued.jws), key, [issued.alg])


@pytest.mark.filterwarnings("ignore:EdDSA is deprecated")
def test_joserfc(issued):
    keys = joserfc.jwk.KeySet.import_key_set(httpx.get(issued.url).json())
    verified = joserfc.jws.deserialize_compact(issued.jws, keys, [issued.alg])
    assert json.loads(verified.payload) == members(issued.jws)
    with pytest.raises(joserfc.errors.BadSignatureError):
        joserfc.jws.deserialize_compact(forged(issued.jws), keys, [issued.alg])


def test_npm_jose(issued):
    if not shutil.which("node"):
        pytest.skip("node is not installed")
    command = ["node", HERE / "verify_jose.mjs", oracle("jose"), issued.url]
    good, bad = (
        subprocess.run([*command, token], capture_output=True) for token in (issued.jws, forged(issued.jws))
    )
    assert good.returncode == 0, good.stderr
    assert json.loads(good.stdout) == members(issued.jws)
    assert b"JWSSignatureVerificationFailed" in bad.stderr


def test_cwt(issued):
    command = [sys.executable, HERE / "verify_cose.py", issued.url]
    env = os.environ | {"PYTHONPATH": str(oracle("cwt"))}
    good, bad = (
        subprocess.run(command, input=token_bytes(token), env=env, capture_output=True)
        for token in (issued.cose, forged(issued.cose))
    )
    assert good.returncode == 0, good.stderr
    assert json.loads(good.stdout) == members(issued.cose)
    assert b"VerifyError" in bad.stderr
