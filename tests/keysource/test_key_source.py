"""The key source against real HTTP servers on loopback, with a moved clock."""

import ssl
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import msgspec
import pytest

from aacp_client.conformance.throwaway import ThrowawayKey
from aacp_client.keysource import HistoryKeySource, KeyUnavailableError, ResolvedKey, StaticKeySource
from aacp_client.profile import TrustedIssuer, load_profile
from aacp_protocol.errors import InputError
from aacp_protocol.history import endorse, sign_history
from aacp_protocol.keys import Revocation

START, DAY, CACHE_TIME, COOLDOWN = 1_900_000_000, 86_400, 300, 5
replace = msgspec.structs.replace


class Clock:
    now = START

    def __call__(self):
        return self.now


class Issuer:
    """Publishes a history. `answer`, if set, handles requests instead."""

    def __init__(self, directory, clock, tls=None):
        self.clock, self.fetches, self.answer = clock, 0, None
        self.asked, self.released = threading.Event(), threading.Event()
        self.trust, self.endorsements, self.position = ThrowawayKey(), [], 0
        issuer = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                issuer.fetches += 1
                issuer.asked.set()
                with suppress(OSError):
                    (issuer.answer or issuer.serve)(self)

            def log_message(self, *args):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            self.server.socket = tls.wrap_socket(self.server.socket, server_side=True)
        threading.Thread(target=self.server.serve_forever, args=(0.01,), daemon=True).start()
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server.server_port}/issuers/a"
        self.pin = directory / f"{self.server.server_port}.jwk"
        self.pin_trust_key()
        self.key = ThrowawayKey(nbf=START).jwk
        self.publish(self.key)

    def pin_trust_key(self):
        self.pin.write_bytes(msgspec.json.encode(self.trust.jwk))
        self.trusted = TrustedIssuer(self.url, self.pin)

    def publish(self, *keys, **changes):
        self.position += 1
        claims = {"issuer_url": self.url, "sequence": (1, self.position), "endorsements": self.endorsements}
        self.token = sign_history(
            keys=keys,
            trust_key=self.trust.jwk,
            sign=self.trust.sign,
            now=self.clock(),
            lifetime=DAY,
            **claims | changes,
        )

    def roll_over(self):
        old, self.trust = self.trust, ThrowawayKey("EdDSA")
        self.endorsements.append(endorse(old.jwk, self.trust.jwk, now=self.clock(), sign=old.sign))
        self.publish(self.key)
        return old

    def serve(self, request):
        reply(request, 200 if request.path == "/issuers/a/key-history.jwt" else 404, self.token.encode())

    def hang(self, request):
        self.released.wait(60)
        self.serve(request)

    def stop(self):
        self.released.set()
        self.server.shutdown()
        self.server.server_close()


def reply(request, status, body=b"", **headers):
    request.send_response(status)
    for name, value in headers.items():
        request.send_header(name, value)
    request.end_headers()
    request.wfile.write(body)


def down(request):
    reply(request, 503)


def stolen(key):
    return replace(key, revoked=Revocation(START, "compromised"))


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def new_issuer(tmp_path, clock):
    made = []
    yield lambda **options: made.append(Issuer(tmp_path, clock, **options)) or made[-1]
    for issuer in made:
        issuer.stop()


@pytest.fixture
def issuer(new_issuer):
    return new_issuer()


@pytest.fixture
def start(tmp_path, clock, monkeypatch):
    """Each call is a verifier starting, with the default state directory."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return lambda *issuers, **options: HistoryKeySource(
        [issuer.trusted for issuer in issuers], clock=clock, **{"timeout": 60} | options
    )


def test_a_revocation_arrives_when_the_cache_time_ends(issuer, start, clock):
    source, kid = start(issuer), issuer.key.kid
    assert issuer.fetches == 0
    assert source.resolve(kid, START) == ResolvedKey(issuer.key, issuer.url)
    issuer.publish(stolen(issuer.key))
    clock.now += CACHE_TIME - 1
    assert source.resolve(kid, START) == ResolvedKey(issuer.key, issuer.url)
    clock.now += 1
    assert issuer.fetches == 1
    assert source.resolve(kid, START).jwk.compromised


def test_a_clock_stepped_back_does_not_prolong_the_cache(issuer, start, clock):
    source = start(issuer)
    source.resolve(issuer.key.kid, None)
    issuer.publish(stolen(issuer.key))
    clock.now -= 3600
    assert source.resolve(issuer.key.kid, None).jwk.compromised


def test_unknown_kids_cause_one_fetch_in_each_cooldown(issuer, start, clock):
    source, new = start(issuer), ThrowawayKey().jwk
    source.resolve(issuer.key.kid, None)
    for number in range(50):
        with pytest.raises(KeyUnavailableError, match=f"key unknown-{number}"):
            source.resolve(f"unknown-{number}", None)
    assert issuer.fetches == 2
    issuer.publish(issuer.key, new)
    clock.now += COOLDOWN
    assert source.resolve(new.kid, None).jwk == new


def test_a_window_miss_is_checked_with_the_issuer_once(issuer, start):
    source = start(issuer)
    source.resolve(issuer.key.kid, START)
    issuer.publish(replace(issuer.key, nbf=START - 10))
    assert source.resolve(issuer.key.kid, START - 5).jwk.nbf == START - 10
    assert not source.resolve(issuer.key.kid, START - 20).jwk.valid_at(START - 20)
    assert issuer.fetches == 2


def test_many_threads_share_one_fetch(issuer, start):
    source, issuer.answer = start(issuer), issuer.hang
    with ThreadPoolExecutor(16) as pool:
        answers = [pool.submit(source.resolve, issuer.key.kid, START) for _ in range(16)]
        assert issuer.asked.wait(30)
        issuer.released.set()
    assert {answer.result().jwk for answer in answers} == {issuer.key}
    assert issuer.fetches == 1


def test_an_outage_is_survived_until_the_history_expires_and_then_heals(issuer, start, clock, caplog):
    source, kid = start(issuer), issuer.key.kid
    source.resolve(kid, START)
    issuer.answer = down
    clock.now += DAY
    assert [source.resolve(kid, START).jwk for _ in range(20)] == [issuer.key] * 20
    assert issuer.fetches == 2 and "HTTP status 503" in caplog.text
    clock.now += 1
    with pytest.raises(KeyUnavailableError, match="HTTP status 503"):
        source.resolve(kid, START)
    issuer.answer = None
    issuer.publish(issuer.key)
    clock.now += COOLDOWN
    assert source.resolve(kid, START).jwk == issuer.key


def test_during_an_outage_only_the_caller_that_tries_again_waits(issuer, start, clock):
    source, kid = start(issuer), issuer.key.kid
    source.resolve(kid, START)
    issuer.answer = down
    clock.now += CACHE_TIME
    source.resolve(kid, START)
    issuer.answer = issuer.hang
    issuer.asked.clear()
    clock.now += COOLDOWN
    with ThreadPoolExecutor(1) as pool:
        trying = pool.submit(source.resolve, kid, START)
        assert issuer.asked.wait(30)
        assert source.resolve(kid, START).jwk == issuer.key and not trying.done()
        issuer.released.set()


def test_an_expired_history_is_refused(issuer, start, clock):
    clock.now += DAY + 1
    with pytest.raises(KeyUnavailableError, match="expired at 2030-03-18"):
        start(issuer).resolve(issuer.key.kid, START)


def test_an_old_history_cannot_undo_a_revocation_even_after_a_restart(issuer, start, clock):
    before, kid = issuer.token, issuer.key.kid
    issuer.publish(stolen(issuer.key))
    source = start(issuer)
    assert source.resolve(kid, START).jwk.compromised
    issuer.token = before
    clock.now += CACHE_TIME
    assert source.resolve(kid, START).jwk.compromised
    with pytest.raises(KeyUnavailableError, match="rolled back"):
        start(issuer).resolve(kid, START)
    assert start(issuer, state_dir=None).resolve(kid, START).jwk == issuer.key


def test_a_new_epoch_outranks_any_position(issuer, start):
    issuer.publish(issuer.key, sequence=(1, 1000))
    start(issuer).resolve(issuer.key.kid, START)
    issuer.publish(issuer.key, sequence=(2, 0))
    assert start(issuer).resolve(issuer.key.kid, START).jwk == issuer.key


def test_a_slower_process_neither_fails_nor_lowers_what_is_remembered(issuer, start):
    older, kid = issuer.token, issuer.key.kid

    def overtaken(request):
        issuer.answer = None
        issuer.publish(issuer.key)
        start(issuer).resolve(kid, START)
        reply(request, 200, older.encode())

    issuer.answer = overtaken
    assert start(issuer).resolve(kid, START).jwk == issuer.key
    issuer.token = older
    with pytest.raises(KeyUnavailableError, match="rolled back"):
        start(issuer).resolve(kid, START)


def test_an_old_trust_key_cannot_sign_once_its_successor_was_seen(issuer, start):
    old = issuer.roll_over()
    issuer.roll_over()
    assert start(issuer).resolve(issuer.key.kid, START).jwk == issuer.key
    issuer.trust, issuer.endorsements = old, []
    issuer.publish(issuer.key)
    with pytest.raises(KeyUnavailableError, match="not by the trust key"):
        start(issuer).resolve(issuer.key.kid, START)
    issuer.roll_over()
    with pytest.raises(KeyUnavailableError, match="not by the trust key"):
        start(issuer).resolve(issuer.key.kid, START)


def test_a_newly_pinned_key_starts_afresh(issuer, start):
    issuer.publish(issuer.key, sequence=(999, 999))
    start(issuer).resolve(issuer.key.kid, START)
    issuer.trust = ThrowawayKey()
    issuer.publish(issuer.key)
    with pytest.raises(KeyUnavailableError, match="not by the trust key"):
        start(issuer).resolve(issuer.key.kid, START)
    issuer.pin_trust_key()
    assert start(issuer).resolve(issuer.key.kid, START).jwk == issuer.key


def test_a_memory_that_does_not_work_fails_closed(issuer, start, tmp_path):
    with pytest.raises(KeyUnavailableError, match="cannot remember"):
        start(issuer, state_dir=issuer.pin).resolve(issuer.key.kid, START)
    start(issuer).resolve(issuer.key.kid, START)
    (remembered,) = (tmp_path / "state").rglob("*.json")
    remembered.write_text("{")
    with pytest.raises(KeyUnavailableError, match=f"{remembered.name} is damaged"):
        start(issuer).resolve(issuer.key.kid, START)


def test_another_issuers_history_under_the_same_trust_key_is_refused(issuer, start):
    issuer.publish(issuer.key, issuer_url=issuer.url + "-staging")
    with pytest.raises(KeyUnavailableError, match="a-staging, not of"):
        start(issuer).resolve(issuer.key.kid, START)


def test_an_issuer_that_hangs_delays_no_other(new_issuer, start, clock):
    hung, well = new_issuer(), new_issuer()
    hung.answer = hung.hang
    source = start(hung, well)
    for _ in range(2):
        assert source.resolve(well.key.kid, START).issuer_url == well.url
        clock.now += CACHE_TIME
    hung.released.set()
    assert source.resolve(hung.key.kid, START).issuer_url == hung.url


@pytest.mark.parametrize("slander", [stolen, lambda key: replace(key, exp=START - 1), lambda key: key])
def test_an_issuer_that_lists_anothers_key_does_not_hurt_it(new_issuer, start, slander):
    rogue, owner = new_issuer(), new_issuer()
    rogue.publish(rogue.key, slander(owner.key))
    static = StaticKeySource({rogue.url: [slander(owner.key)], owner.url: [owner.key]})
    fetching = start(rogue, owner)
    fetching.resolve(rogue.key.kid, START, [rogue.url])
    for source in (static, fetching):
        assert source.resolve(owner.key.kid, START).jwk == owner.key
        assert source.resolve(owner.key.kid, START, [owner.url]) == ResolvedKey(owner.key, owner.url)
        with pytest.raises(KeyUnavailableError):
            source.resolve(rogue.key.kid, START, [owner.url])


def endless(request):
    reply(request, 200)
    for _ in range(1024):
        request.wfile.write(b"A" * 65536)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (endless, "larger than the limit of 8,388,608 bytes"),
        (lambda request: reply(request, 302, Location="/issuers/a/key-history.jwt"), "HTTP status 302"),
        (lambda request: reply(request, 200, b"<html>"), "not a compact JWS"),
        (lambda request: request.wfile.write(b"\x1b[2J\r\n"), r"not a valid HTTP exchange \(BadStatusLine\)"),
        (lambda request: None, "closed connection|valid HTTP"),
    ],
)
def test_a_bad_answer_is_named(issuer, start, answer, cause):
    issuer.answer = answer
    with pytest.raises(KeyUnavailableError, match=cause):
        start(issuer).resolve(issuer.key.kid, START)


@pytest.mark.parametrize("opening", [b"HTTP/1.0 200 OK\r\nX: ", b"HTTP/1.0 200 OK\r\n\r\n"])
def test_the_timeout_covers_an_answer_that_drips(issuer, start, opening):
    def drip(request):
        request.wfile.write(opening)
        while not issuer.released.wait(0.02):
            request.wfile.write(b"A")

    issuer.answer = drip
    with pytest.raises(KeyUnavailableError, match=r"within 0\.2 s|timed out"):
        start(issuer, timeout=0.2).resolve(issuer.key.kid, START)


def test_https_is_checked_against_the_given_ca(new_issuer, start, tmp_path):
    certificate, key = tmp_path / "ca.pem", tmp_path / "key.pem"
    options = "-x509 -nodes -newkey rsa:2048 -subj /CN=a -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        ["openssl", "req", *options.split(), "-keyout", key, "-out", certificate],
        check=True,
        capture_output=True,
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    issuer = new_issuer(tls=tls)
    with pytest.raises(KeyUnavailableError, match="CERTIFICATE_VERIFY_FAILED"):
        start(issuer).resolve(issuer.key.kid, START)
    issuer.trusted = replace(issuer.trusted, ca=certificate)
    assert start(issuer).resolve(issuer.key.kid, START).jwk == issuer.key


def test_offline_from_a_file_that_is_replaced(issuer, clock, tmp_path):
    profile, history = tmp_path / "profile.toml", tmp_path / "history.jwt"
    profile.write_text(
        f'[[trust]]\nissuer_url = "{issuer.url}"\nkey = "{issuer.pin.name}"\nhistory = "history.jwt"'
    )
    source = HistoryKeySource.from_profile(load_profile(profile), state_dir=tmp_path, clock=clock)
    with pytest.raises(KeyUnavailableError, match="No such file"):
        source.resolve(issuer.key.kid, START)
    for key in (issuer.key, stolen(issuer.key)):
        issuer.publish(key)
        history.write_text(issuer.token + "\n", encoding="utf-8-sig", newline="\r\n")
        clock.now += CACHE_TIME
        assert source.resolve(key.kid, START).jwk == key
    assert issuer.fetches == 0


def test_a_bad_set_up_is_refused_at_once(issuer, start):
    with pytest.raises(InputError, match="no issuer is trusted"):
        start()
    with pytest.raises(InputError, match="listed twice"):
        start(issuer, issuer)
    issuer.pin.write_text('{"keys": []}')
    with pytest.raises(InputError, match=f"{issuer.pin.name} is not a trust key"):
        start(issuer)
