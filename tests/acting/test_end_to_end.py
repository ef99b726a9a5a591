"""The example API in a real uvicorn with two workers, with evidence from the real signer."""

import copy
import os
import socket
import subprocess
import sys
import time
import uuid
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from threading import Barrier

import cbor2
import httpx
import msgspec
import pytest
from msgspec.structs import replace

from aacp_client.profile import load_profile
from aacp_client.signer import SignerClient
from aacp_protocol.descriptor import parse_descriptor
from aacp_protocol.rendering import render
from aacp_protocol.tokens import open_token, token_bytes, token_text
from tests.acting.support import BOOKING, SoftIssuer, asked, with_header

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"
FORMATS = pytest.mark.parametrize("format", ["jws", "cose"])


@pytest.fixture(scope="module")
def environment(service, tmp_path_factory):
    data = tmp_path_factory.mktemp("flight-api")
    return os.environ | {"AACP_SIGNER_PROFILE": str(service.profile), "FLIGHT_API_DIR": str(data)}


@pytest.fixture(scope="module")
def url(environment):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    log = Path(environment["FLIGHT_API_DIR"], "uvicorn.log")
    command = [sys.executable, "-m", "uvicorn", "tests.acting.served:app", "--app-dir", EXAMPLES]
    command += f"--port {port} --workers 2 --timeout-keep-alive 300 --timeout-worker-healthcheck 120".split()
    with log.open("w") as output:
        server = subprocess.Popen(command, cwd=ROOT, env=environment, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + 120
        while log.read_text().count("startup complete") < 2:
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.05)
        yield f"http://127.0.0.1:{port}"
    finally:
        server.terminate()
        server.wait(60)


@pytest.fixture(scope="module")
def connections(url):
    """Fifty open connections that alternate between the two workers."""
    by_worker = defaultdict(list)

    def connect(_):
        http = httpx.Client(
            base_url=url, timeout=60, verify=False, limits=httpx.Limits(keepalive_expiry=None)
        )
        return http.get("/bookings").headers["worker"], http

    with ExitStack() as stack, ThreadPoolExecutor(10) as pool:
        for _ in range(80):
            for worker, http in pool.map(connect, range(10)):
                stack.callback(http.close)
                by_worker[worker].append(http)
            if [len(found) >= 25 for found in by_worker.values()] == [True, True]:
                break
        first, second = (found[:25] for found in by_worker.values())
        yield [http for pair in zip(first, second, strict=True) for http in pair]


@pytest.fixture(scope="module")
def signer(service):
    with SignerClient(load_profile(service.profile)) as client:
        yield client


class Traveller:
    """A new user, whose request one worker issues and whose evidence goes to the other."""

    def __init__(self, connections, signer, format="jws"):
        self.connections, self.signer, self.format = connections, signer, format
        self.login = {"Authorization": f"Bearer {uuid.uuid4()}"}
        self.request, self.descriptor = asked(
            connections[0].post("/bookings", json=BOOKING, headers=self.login)
        )

    def sign(self, descriptor=None, *, decision="confirmed", loa=2, **changes):
        descriptor = descriptor or self.descriptor
        request = replace(self.request, action_digest=descriptor.digest, **changes)
        options = {"decision": decision, "method": "passkey", "loa": loa, "format": self.format}
        return self.signer.sign(
            request, descriptor, rendering_digest=render(descriptor).digest(), **options
        ).token

    def book(self, token, body=BOOKING, connection=1):
        headers = self.login | {"AACP-Evidence": token}
        response = self.connections[connection].post("/bookings", json=body, headers=headers)
        return "booked" if response.status_code == 201 else response.json()["outcome"]

    def bookings(self):
        return self.connections[0].get("/bookings", headers=self.login).json()


def hide_the_price(traveller):
    action = copy.deepcopy(traveller.descriptor.value)
    action["parameters"]["price"]["confirm"] = False
    return traveller.book(traveller.sign(parse_descriptor(action)))


def use_another_users_evidence(traveller):
    return traveller.book(Traveller(traveller.connections, traveller.signer, traveller.format).sign())


@FORMATS
@pytest.mark.parametrize(
    ("cheat", "expected"),
    [
        (lambda t: t.book(t.sign(), BOOKING | {"flight": "XY43"}), "mismatched"),
        (lambda t: t.book(t.sign(), BOOKING | {"seat": "aisle"}), "mismatched"),
        (hide_the_price, "mismatched"),
        (use_another_users_evidence, "mismatched"),
        (lambda t: t.book(t.sign(audience="https://other.example")), "diverted"),
        (lambda t: t.book(t.sign(decision="denied")), "denied"),
        (lambda t: t.book(t.sign(channel=None, loa=1)), "insufficient-assurance"),
        (lambda t: t.book(t.sign(request_id=str(uuid.uuid4()))), "replay"),
    ],
)
def test_a_cheat_is_stopped_with_the_right_outcome(connections, signer, format, cheat, expected):
    traveller = Traveller(connections, signer, format)
    assert cheat(traveller) == expected
    assert traveller.bookings() == []


def test_a_forged_token_is_stopped(connections, signer):
    traveller, forger = Traveller(connections, signer), SoftIssuer(time.time)
    token = traveller.sign()
    header = {"alg": "ES256", "kid": open_token(token).kid, "typ": "aacp-evidence+jws"}
    own_key = {"kid": forger.jwk.kid, "jwk": msgspec.to_builtins(forger.jwk)}
    assert traveller.book(with_header(token, header | {"alg": "none"})) == "invalid"
    assert traveller.book(with_header(token, header | own_key, forger.signature)) == "invalid"
    assert traveller.book(forger.sign(traveller.request, traveller.descriptor)) == "unverifiable"
    assert traveller.bookings() == []
    assert traveller.book(token) == "booked"


@pytest.mark.parametrize(
    ("protected", "unprotected"),
    [({1: 0}, {}), ({1: "none"}, {}), ({-1: {1: 2, -1: 1}}, {}), ({}, {-1: {1: 2}})],
)
def test_cose_with_no_algorithm_or_a_key_of_its_own_is_stopped(connections, signer, protected, unprotected):
    traveller = Traveller(connections, signer, "cose")
    header, _, payload, signature = cbor2.loads(token_bytes(traveller.sign())).value
    header = cbor2.dumps(cbor2.loads(header) | protected, canonical=True)
    forged = cbor2.dumps(cbor2.CBORTag(18, [header, unprotected, payload, signature]))
    assert traveller.book(token_text(forged)) == "invalid"
    assert traveller.bookings() == []


@FORMATS
def test_fifty_concurrent_copies_book_once_and_old_evidence_is_a_replay(connections, signer, format):
    traveller, start = Traveller(connections, signer, format), Barrier(50)
    token = traveller.sign()

    def send(connection):
        start.wait(60)
        return traveller.book(token, connection=connection)

    with ThreadPoolExecutor(50) as pool:
        assert Counter(pool.map(send, range(50))) == {"booked": 1, "replay": 49}
    assert [traveller.book(token, connection=worker) for worker in (0, 1)] == ["replay", "replay"]
    assert [booking["evidence"] for booking in traveller.bookings()] == [open_token(token).digest]


def test_a_denial_at_one_worker_stops_the_other_from_asking(connections, signer):
    traveller = Traveller(connections, signer)
    assert traveller.book(traveller.sign(decision="denied"), connection=1) == "denied"
    assert traveller.book("", connection=0) == "denied"


def run_example(environment, name, *arguments, typed):
    command = [sys.executable, EXAMPLES / name, *arguments]
    result = subprocess.run(command, env=environment, input=typed, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_the_booking_example(environment, url):
    for typed, ending in [
        ("accept\n", "Booked as"),
        ("", "user-unreachable"),
        ("reject\n", "the user said no"),
    ]:
        output = run_example(environment, "book_flight.py", url, typed=typed)
        assert "Total price" in output
        assert ending in output.splitlines()[-1]


def test_the_delegation_example(environment):
    output = run_example(environment, "delegation.py", typed="accept\n" * 3)
    assert [line for line in output.splitlines() if line.startswith("=>")] == [
        "=> relay_honestly: booked",
        "=> reuse_old_evidence: not booked, replay",
        "=> show_a_lower_price: not booked, mismatched",
        "=> hide_its_part: not booked, diverted",
        "=> skip_the_user: not booked, absent",
    ]
