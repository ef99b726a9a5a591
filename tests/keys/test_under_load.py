"""A hundred scheduled rotations, with the real service, token and verifiers, and every time scaled down."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import jwt
import pytest

from aacp_client.keysource import HistoryKeySource
from aacp_client.profile import load_profile
from aacp_client.verifier import MemoryState, Verifier
from aacp_protocol.encoding import format_time
from aacp_protocol.v1 import signer_pb2 as pb
from aacp_protocol.v1.signer_pb2_grpc import SignerServiceStub
from aacp_signer.check.run import check_deployment
from aacp_signer.config import load_config
from tests.server.support import AUDIENCE, PAYMENT, SUBJECT, decision, open_channel

ROTATIONS = 100
LEAD_TIME, CACHE_TIME, TICK = 0.08, 0.03, 0.01


class Verifiers:
    """Ours, and PyJWT's caching client, whose cooldown here leaves it only what was published ahead."""

    def __init__(self, deployment):
        profile = load_profile(deployment.profile)
        keys = HistoryKeySource.from_profile(profile, cache_time=CACHE_TIME, cooldown=TICK / 2, timeout=60)
        self.ours = Verifier(audience=AUDIENCE, keys=keys, state=MemoryState())
        url = f"{deployment.issuer_url}/jwks.json"
        self._stock = jwt.PyJWKClient(url, lifespan=CACHE_TIME, cooldown_duration=CACHE_TIME)

    def verify(self, signed):
        self.ours.verify(signed.jws, PAYMENT, subject=SUBJECT)
        started = time.monotonic()
        jwt.PyJWS().decode(signed.jws, self._stock.get_signing_key(signed.kid).key, algorithms=["ES256"])
        # PyJWT dates a key set from the end of its download. The lead time allows for a download as long
        # as its excess over the cache time, which at this scale a busy machine can overrun.
        if time.monotonic() - started > LEAD_TIME - CACHE_TIME:
            time.sleep(CACHE_TIME)


def keep_signing(signer, done, kids):
    count = 0
    while not done.wait(0.02):
        batch = pb.BatchSignEvidenceRequest(requests=[decision() for _ in range(8)])
        for result in signer.BatchSignEvidence(batch, timeout=60).results:
            assert result.HasField("signed"), result.refusal
            kids.add(result.signed.kid)
            count += 1
    return count


@pytest.mark.timeout(600)
def test_a_hundred_scheduled_rotations_fail_no_call_and_no_verification(deploy, cleanup):
    own = deploy({"service": {"tick": TICK}})
    # A bare stub, because our client's retries would hide a failed call.
    signer = SignerServiceStub(cleanup.enter_context(open_channel(own.profile)))
    verifiers = Verifiers(own)

    def confirm():
        request = verifiers.ours.issue(PAYMENT, subject=SUBJECT)
        signed = signer.SignEvidence(decision(request=request), timeout=60)
        verifiers.verify(signed)
        return request, signed

    first_request, first = confirm()
    rotation = {"period": LEAD_TIME, "lead_time": LEAD_TIME, "cache_time": CACHE_TIME, "destroy_after": 0}
    own.configure({"issuers": {"dev": {"rotation": rotation}}})
    kids, done = {first.kid}, threading.Event()
    with ThreadPoolExecutor() as threads:
        try:
            load = threads.submit(keep_signing, signer, done, kids)
            while len(kids) < 2:
                kids.add(confirm()[1].kid)
            checked = threads.submit(check_deployment, load_config(own.config))
            while len(kids) <= ROTATIONS and not load.done():
                kids.add(confirm()[1].kid)
        finally:
            done.set()
    assert load.result() > ROTATIONS
    assert [finding for finding in checked.result() if finding.severity == "problem"] == []

    with own.client(timeout=60) as client:
        keys = client.list_keys().keys
    for key in keys[1:]:
        if key.HasField("activate_time"):
            lead = key.activate_time.ToMicroseconds() - key.publish_time.ToMicroseconds()
            assert lead >= LEAD_TIME * 1e6 - 1000
    assert keys[0].kid == first.kid and keys[0].HasField("destroy_time")
    at = verifiers.ours.review(first.jws, PAYMENT, first_request).confirmed_at
    then = httpx.get(f"{own.issuer_url}/jwks.json", params={"at": format_time(at)}, trust_env=False).json()
    jwt.PyJWS().decode(first.jws, jwt.PyJWKSet.from_dict(then)[first.kid].key, algorithms=["ES256"])
