"""The witness, by the status codes of c2sp.org/tlog-witness."""

import asyncio
import base64
import hashlib

import httpx
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from aacp_client.audit.witness import Witness, origin_hash, witness_app
from aacp_protocol.checkpoint import WitnessRequest, parse_checkpoint
from aacp_protocol.merkle import consistency_proof, leaf_hash, subtrees_of
from aacp_protocol.note import log_key
from tests.audit.scribe import ORIGIN, START, SoftKey, sign_checkpoint

KEY = SoftKey()
BODIES = [b"%d" % n for n in range(20)]
FORK = [*BODIES[:3], b"other", *BODIES[4:]]


def request(old, size, bodies=BODIES, key=KEY, origin=ORIGIN):
    proof = consistency_proof(subtrees_of(b"".join(map(leaf_hash, bodies))), min(old, size), size)
    return WitnessRequest(old, proof, sign_checkpoint(bodies[:size], key, origin)).encode()


def start(directory):
    witness = Witness(directory, "witness.example", [log_key(ORIGIN, KEY.jwk)], clock=lambda: START)
    transport = httpx.ASGITransport(witness_app(witness))
    return witness, httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1")


async def test_a_cosignature_is_as_specified(tmp_path):
    witness, client = start(tmp_path)
    body = request(0, 5)
    dash, name, encoded = (await client.post("/add-checkpoint", content=body)).text.split(" ")
    raw, public = base64.b64decode(encoded), witness.key.material
    assert (dash, name) == ("—", "witness.example")
    assert raw[:12] == hashlib.sha256(b"witness.example\n\x04" + public).digest()[:4] + START.to_bytes(8)
    message = f"cosignature/v1\ntime {START}\n" + body.split("\n\n")[1] + "\n"
    Ed25519PublicKey.from_public_bytes(public).verify(raw[12:], message.encode())
    latest = parse_checkpoint((await client.get(f"/{origin_hash(ORIGIN)}/checkpoint")).text)
    assert latest.witnessed_by([witness.key]) == {"witness.example": START}
    assert (tmp_path / "witness-key.pem").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (lambda: request(8, 13), 200),
        (lambda: request(8, 8), 200),
        (lambda: request(0, 13), 409),
        (lambda: request(5, 6), 409),
        (lambda: request(8, 8, FORK), 409),
        (lambda: request(8, 13, FORK), 422),
        (lambda: request(8, 5), 400),
        (lambda: request(8, 13, key=SoftKey()), 403),
        (lambda: request(8, 13, origin="other.example"), 404),
        (lambda: request(8, 13).replace("old 8", "old 08"), 400),
        (lambda: b"\xff", 400),
        (lambda: "x" * 1_000_000, 400),
    ],
)
async def test_after_a_restart_it_cosigns_only_what_extends_its_last(tmp_path, body, status):
    before, client = start(tmp_path)
    assert (await client.post("/add-checkpoint", content=request(0, 8))).status_code == 200
    witness, client = start(tmp_path)
    answer = await client.post("/add-checkpoint", content=body())
    assert (answer.status_code, witness.key) == (status, before.key)
    if status == 409:
        assert (answer.text, answer.headers["content-type"]) == ("8\n", "text/x.tlog.size")
    if status != 200:
        assert witness.latest(origin_hash(ORIGIN)).root == sign_checkpoint(BODIES[:8], KEY).root


async def test_replays_do_not_erase_the_record_of_a_fork(tmp_path):
    _, client = start(tmp_path)
    padded = request(8, 8).replace("old 8\n", "old 8\n" + "A" * 43 + "=\n")
    for body in (request(0, 8), request(8, 13, FORK), padded, request(7, 13).replace("old 7", "old 8")):
        await client.post("/add-checkpoint", content=body)
    kept = {parse_checkpoint(path.read_text()).root for path in tmp_path.glob("*.refused")}
    assert kept == {sign_checkpoint(bodies[:13], KEY).root for bodies in (FORK, BODIES)}


async def test_of_racing_requests_one_is_cosigned(tmp_path):
    witness, client = start(tmp_path)
    sizes = range(1, 20)
    answers = await asyncio.gather(*(client.post("/add-checkpoint", content=request(0, n)) for n in sizes))
    cosigned = [size for size, answer in zip(sizes, answers, strict=True) if answer.status_code == 200]
    assert cosigned == [witness.latest(origin_hash(ORIGIN)).size]
