"""Out-of-band delivery, to a gateway that the test runs."""

import base64
import hashlib
import hmac
import json
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from aacp_signer.dev.directory import free_ports
from tests.confirm.rig import Site
from tests.harness import eventually

SECRET = bytes(range(32))


class Gateway(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.received = []
        self.statuses = {}

    def sent_to(self, user):
        return [(headers, body) for headers, body in self.received if user.subject.encode() in body]

    def notices(self, user):
        return [json.loads(body) for _, body in self.sent_to(user)]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.received.append((self.headers, body))
        planned = self.server.statuses.get(json.loads(body)["address"])
        self.send_response(planned.pop(0) if planned else 204)
        self.send_header("location", "/elsewhere")
        self.end_headers()


@pytest.fixture(scope="module")
def gateway():
    with Gateway() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def site(service, gateway, tmp_path_factory):
    directory = tmp_path_factory.mktemp("confirm")
    (directory / "secret").write_text(f"whsec_{base64.b64encode(SECRET).decode()}\r\n", "utf-8-sig")
    urls = {"push": gateway.url, "sms": gateway.url, "down": f"http://127.0.0.1:{free_ports(1)[0]}"}
    channels = {mode: {"url": url, "secret_file": "secret"} for mode, url in urls.items()}
    with closing(Site(directory, service.profile, channels=channels)) as made:
        yield made.start()


@pytest.fixture
def user(site):
    made = site.user()
    for mode in site.config.channels:
        site.admin.set_address(made.subject, mode, f"{mode}:{made.subject}")
    return made


def test_the_link_goes_to_the_user_alone_in_a_signed_notice_without_values(site, gateway, agent, user):
    asked = agent.ask(user.subject, modes=["sms", "push"])
    [(headers, body)] = eventually(lambda: gateway.sent_to(user))
    signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
    expected = base64.b64encode(hmac.new(SECRET, signed, hashlib.sha256).digest()).decode()
    assert headers["webhook-signature"] == f"v1,{expected}"

    notice = json.loads(body)
    assert notice == {
        "type": "confirmation.requested",
        "mode": "sms",
        "address": f"sms:{user.subject}",
        "url": notice["url"],
        "expires-at": asked["expires-at"],
    }
    assert "url" not in asked and "url" not in agent.poll(asked)
    assert "/confirm/" not in user.http.get("/").text
    user.press("Accept", notice).raise_for_status()
    assert agent.outcome(asked)["state"] == "confirmed"
    assert eventually(lambda: site.admin.archived(asked["request-id"])["notified-by"]) == "sms"


def test_an_agent_may_ask_for_a_notice_over_any_channel(gateway, agent, user):
    assert "url" not in agent.ask(user.subject, extra={"notify": True})
    assert eventually(lambda: gateway.notices(user))[0]["mode"] == "push"


def test_the_next_allowed_mode_is_tried(gateway, agent, user):
    agent.ask(user.subject, modes=["pigeon", "down", "sms"])
    assert [notice["mode"] for notice in eventually(lambda: gateway.notices(user))] == ["sms"]


def test_a_failed_delivery_is_repeated_under_the_same_id(site, gateway, agent, user):
    gateway.statuses[f"sms:{user.subject}"] = [503]
    asked = agent.ask(user.subject, modes=["sms"])
    eventually(lambda: site.admin.archived(asked["request-id"])["notified-by"])
    first, second = (headers["webhook-id"] for headers, _ in gateway.sent_to(user))
    assert first == second


def test_gateways_that_fail_or_redirect_make_the_channel_unreachable(gateway, agent, user, signer):
    gateway.statuses[f"sms:{user.subject}"] = [500, 307, 404]
    asked = agent.ask(user.subject, modes=["down", "sms"])
    assert agent.reason(asked) == signer.get_outcome(asked["request-id"]).reason == "channel-unreachable"
    assert [notice["mode"] for notice in gateway.notices(user)] == ["sms"] * 3


def test_an_address_that_is_gone_makes_the_user_unreachable(gateway, agent, user):
    gateway.statuses[f"push:{user.subject}"] = [410]
    assert agent.reason(agent.ask(user.subject, modes=["push"])) == "user-unreachable"
    assert len(gateway.notices(user)) == 1


@pytest.mark.parametrize(
    "wanted", [{"modes": ["push"]}, {"modes": ["pigeon"]}, {"modes": ["sms"], "min_loa": 4}]
)
def test_no_notice_goes_out_unless_it_meets_the_request(site, gateway, agent, user, wanted):
    site.admin.remove_address(user.subject, "push")
    assert agent.reason(agent.ask(user.subject, **wanted)) == "user-unreachable"
    assert gateway.notices(user) == []
