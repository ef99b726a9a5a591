"""The key source, following the history that the real service publishes."""

from aacp_client.keysource import HistoryKeySource
from aacp_client.profile import load_profile
from aacp_protocol.encoding import parse_time
from aacp_protocol.keys import parse_jwk, verify_signature
from aacp_protocol.tokens import open_token
from tests.harness import eventually
from tests.interop.signing import sign


def test_a_pinned_verifier_follows_a_roll_over_and_a_revocation(deploy, tmp_path):
    deployment = deploy()
    source = HistoryKeySource.from_profile(load_profile(deployment.profile), state_dir=tmp_path, cache_time=0)

    def key_of(token):
        opened = open_token(token)
        key = source.resolve(opened.kid, parse_time(opened.evidence().confirmed_at)).jwk
        assert verify_signature(key, opened.signing_input, opened.signature)
        return key

    before = sign(deployment)
    first = key_of(before)
    rolled = deployment.cli("trust", "roll")
    assert deployment.cli("keys", "revoke", first.kid, "--reason", "compromised").returncode == 0
    eventually(lambda: key_of(before).compromised)
    assert not key_of(sign(deployment)).compromised
    (remembered,) = tmp_path.glob("key-history/*.json")
    assert parse_jwk(rolled.stdout).kid in remembered.read_text()
