"""Several replicas on one PostgreSQL database."""

import shutil
from concurrent.futures import ThreadPoolExecutor

from tests.client.support import decision
from tests.harness import eventually
from tests.production.support import QUICK, audited, problem, refusal


def test_replicas_share_outcomes_rotations_suspensions_and_the_log(deploy, replicate, postgres_url, cleanup):
    first = deploy(QUICK | {"store": {"url": postgres_url}})
    second = replicate(first, "second")
    one, other = (cleanup.enter_context(replica.client(timeout=60)) for replica in (first, second))

    inputs = decision()
    signed = one.sign(**inputs)
    assert other.sign(**inputs) == signed
    assert refusal(other.sign, **inputs | {"decision": "denied"}) == "REQUEST_ID_CLOSED"

    def rotate(client):
        client.rotate_key(now=True, force=True, active_kid=signed.kid)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(rotate, [one, other] * 2))
    (successor,) = {client.sign(**decision()).kid for client in (one, other)}
    one.revoke_key(successor, reason="compromised")
    third = other.sign(**decision()).kid

    identity = one.who_am_i().identity
    one.suspend_caller(identity)
    assert refusal(other.sign, **decision()) == "CALLER_SUSPENDED"
    one.resume_caller(identity)

    both = first.write_profile("both", {"addresses": [first.address, second.address]})
    with first.client(both, timeout=60) as client:
        before = client.sign(**(inputs := decision()))
        first.kill()
        assert client.sign(**inputs) == before
        assert client.sign(**decision()).log_index > before.log_index

    events = [entry for entry in audited(second) if entry["type"] == "key"]
    assert [e["key"]["kid"] for e in events if e["event"] == "activated"] == [signed.kid, successor, third]


def test_a_replica_signs_with_a_new_key_only_once_its_own_token_has_it(deploy, replicate, postgres_url):
    first = deploy(QUICK | {"store": {"url": postgres_url}}, start=False)
    tokens, clone, softhsm = first.dir / "tokens", first.dir / "clone", first.dir / "clone.conf"
    shutil.copytree(tokens, clone)
    softhsm.write_text(f"directories.tokendir = {clone}\n")
    with first.start().client(timeout=60) as client:
        for _ in range(2):
            client.rotate_key(now=True, force=True)
        old_inputs = decision()
        signed = client.sign(**old_inputs)

    second = replicate(first, "second", {"token": {"env": {"SOFTHSM2_CONF": str(softhsm)}}}, wait=False)
    eventually(lambda: "this replica's token can use" in problem(second))
    with second.client(timeout=0.5) as client:
        eventually(lambda: refusal(client.sign, **decision()) == "KEY_UNAVAILABLE")
        assert client.sign(**old_inputs, timeout=60) == signed
        # As an HSM cluster does some time after a key is made.
        shutil.copytree(tokens, clone, dirs_exist_ok=True)
        assert client.sign(**decision(), timeout=90).kid == signed.kid
    eventually(second.ready)
