"""A front-end on loopback, with the agents, users and neighbours that the tests give it."""

import html
import json
import re
import socket
import ssl
import subprocess
import threading
import time
import uuid
from contextlib import suppress

import httpx
import tomli_w
import uvloop

from aacp_confirm.admin import Admin
from aacp_confirm.config import load_config
from aacp_confirm.front_end import running
from aacp_confirm.server import Server
from aacp_protocol.descriptor import parse_descriptor
from aacp_protocol.request import new_request
from aacp_protocol.tokens import open_token
from aacp_signer.dev.directory import free_ports
from tests.confirm.authenticator import Authenticator
from tests.harness import EXECUTABLE, eventually

AUDIENCE = "https://air.example"
BOOKING = {
    "type": "flight_booking",
    "actions": ["book"],
    "locations": ["https://air.example/bookings"],
    "effect": "financial",
    "reversible": False,
    "parameters": {
        "flight": {"value": "XY42", "confirm": True, "render": {"label": "Flight"}},
        "price": {
            "value": {"amount": "412.00", "currency": "USD"},
            "confirm": True,
            "render": {"label": "Total price", "value-label": "USD 412.00"},
        },
        "card": {"value": "tok_8841", "confirm": True, "render": {"label": "Card", "sensitive": True}},
        "seat": {"value": "window"},
    },
}
GRADED = {"synced": 2, "device_bound": 3}
# Loading the system's CAs for every client would take longer than the tests.
_NO_CAS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def http_client(base_url, **options):
    return httpx.Client(base_url=base_url, trust_env=False, timeout=70, **{"verify": _NO_CAS} | options)


def evidence_of(answer):
    return open_token(answer["evidence"]).evidence()


class Site:
    """One front-end's files. It runs in a thread with a clock that tests can move, or as the real command."""

    def __init__(self, directory, profile, **settings):
        self.directory = directory
        [self.port] = free_ports(1)
        self.origin = f"http://localhost:{self.port}"
        self.path = directory / "confirm.toml"
        self.log = directory / "confirm.log"
        basics = {"public_url": self.origin, "profile": str(profile), "database": "confirm.db"}
        self.path.write_text(tomli_w.dumps(basics | {"listen": {"port": self.port}} | settings))
        self.config = load_config(self.path)
        self.clock_offset = 0
        self.admin = Admin(self.config, self.now)
        self.process = self._thread = self._server = None
        self.clients = []

    def now(self):
        return time.time() + self.clock_offset

    def start(self):
        async def serve():
            async with running(self.config, self.now) as front_end:
                self._server = Server(front_end)
                await self._server.listen()

        self._server = None
        self._thread = threading.Thread(target=lambda: uvloop.run(serve()))
        self._thread.start()
        eventually(lambda: (self._server and self._server.started) or not self._thread.is_alive())
        assert self._thread.is_alive()
        return self

    def spawn(self):
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                [EXECUTABLE, "confirm", "serve", "--config", self.path], stderr=log
            )
        eventually(self._listening)
        return self

    def _listening(self):
        assert self.process.poll() is None, self.log.read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()
        if self._thread and self._server:
            self._server.should_exit = True
            self._thread.join()

    def close(self):
        self.stop()
        self.admin.close()
        for client in self.clients:
            client.close()

    def client(self, **options):
        # No keep-alive, so that a client outlives a restart.
        limits = httpx.Limits(max_keepalive_connections=0)
        self.clients.append(http_client(self.config.origin, limits=limits, **options))
        return self.clients[-1]

    def agent(self, name=None, audiences=(AUDIENCE,), subjects=("*",), return_url=None):
        name = name or f"agent-{uuid.uuid4()}"
        return Agent(self, name, self.admin.add_agent(name, audiences, subjects, return_url))

    def user(self, subject=None, **passkey):
        user = User(self, subject or f"user-{uuid.uuid4()}", **passkey)
        user.enrol(self.admin.invite(user.subject)).raise_for_status()
        return user


class Agent:
    def __init__(self, site, name, token):
        self.name = name
        self.token = token
        self.http = site.client(headers={"authorization": f"Bearer {token}"})

    def post(self, body):
        return self.http.post("/v1/confirmations", json=body)

    def ask(self, subject, *arguments, **options):
        return self.post(submission(subject, *arguments, **options)).raise_for_status().json()

    def poll(self, asked, wait=0):
        url = f"/v1/confirmations/{asked['request-id']}"
        return self.http.get(url, params={"wait": wait}).raise_for_status().json()

    def outcome(self, asked):
        return self.poll(asked, wait=60)

    def reason(self, asked):
        answer = self.outcome(asked)
        assert answer["state"] == "unobtainable" and "evidence" not in answer
        return answer["unobtainable"]["reason"]


def submission(subject, descriptor=BOOKING, extra=None, audience=AUDIENCE, **options):
    request = new_request(parse_descriptor(descriptor), audience=audience, subject=subject, **options)
    return {"request": json.loads(request.canonical()), "descriptor": descriptor} | (extra or {})


class User:
    """Does over HTTP what the page's script does."""

    def __init__(self, site, subject, **passkey):
        self.subject = subject
        self.origin = site.config.origin
        self.passkey = Authenticator(self.origin, **passkey)
        self.http = site.client()

    def buttons(self, url):
        """Load a page, and return the data of its buttons by their labels."""
        page = self.http.get(url).raise_for_status().text
        self.headers = {
            "origin": self.origin,
            "x-csrf-token": re.search('csrf-token" content="(.*)"', page)[1],
        }
        return {
            label: {name: json.loads(html.unescape(v)) for name, v in re.findall(r"data-(\w+)='(.*?)'", data)}
            for data, label in re.findall(r"<button(.*?)>([\w ]+)</button>", page, re.DOTALL)
        }

    def answer(self, url, label, passkey=None):
        """The body that pressing a button would post."""
        button, passkey = self.buttons(url)[label], passkey or self.passkey
        made = passkey.create(button["create"]) if "create" in button else passkey.get(button["get"])
        return button.get("body", {}) | {"credential": made}

    def post(self, url, body):
        return self.http.post(url, json=body, headers=self.headers)

    def enrol(self, link, passkey=None):
        return self.post(link, self.answer(link, "Create a passkey", passkey))

    def sign_in(self):
        return self.post("/sign-in", self.answer("/", "Sign in with a passkey"))

    def press(self, label, asked, passkey=None):
        return self.post(asked["url"], self.answer(asked["url"], label, passkey))


class Relay:
    """A TCP relay to the real signer. Cutting it is an outage that takes no time to end."""

    def __init__(self, service):
        host, port = service.address.rsplit(":", 1)
        self._target = (host, int(port))
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = []
        self.up = True
        self.loses_answers = False
        own_port = self._listener.getsockname()[1]
        self.profile = service.write_profile(f"relay-{own_port}", {"addresses": [f"127.0.0.1:{own_port}"]})
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while near := self._listener.accept()[0]:
                if not self.up:
                    near.close()
                    continue
                far = socket.create_connection(self._target)
                self._sockets += [near, far]
                for ends in ((near, far, False), (far, near, True)):
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, sink, answers):
        with suppress(OSError):
            while data := source.recv(65536):
                if not (answers and self.loses_answers):
                    sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def cut(self):
        self.up = False
        while self._sockets:
            with self._sockets.pop() as end, suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def mend(self):
        self.up, self.loses_answers = True, False

    def close(self):
        self._sockets.append(self._listener)
        self.cut()
