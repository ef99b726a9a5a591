"""Try it all in a browser: a signer, the confirmation front-end, the guarded flight API and a small agent.

    python examples/try_it.py

Everything listens on loopback and lives in a temporary directory. Ctrl-C stops it and removes the directory.
"""

import asyncio
import itertools
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import httpx
import jinja2
import uvicorn
from starlette.applications import Starlette
from starlette.responses import HTMLResponse, RedirectResponse
from starlette.routing import Route

from aacp_client.agent import ConfirmingClient, Dialog, NotConfirmedError
from aacp_confirm.admin import Admin
from aacp_confirm.client import FrontEndClient
from aacp_confirm.config import load_config

USER = "alice"
AACP_SIGNER = Path(sys.executable).with_name("aacp-signer")
PAGE = jinja2.Template(
    """<!doctype html>
<html lang="en"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark"><title>Travel assistant</title>
{% if waiting %}<meta http-equiv="refresh" content="2">{% endif %}
<style>
  body { max-width: 36rem; margin: 3rem auto; padding: 0 1rem; font: 1.05rem/1.5 system-ui, sans-serif }
  button { padding: .8rem 1.4rem; border: 0; border-radius: .6rem; font: inherit;
           background: #0b7261; color: #fff }
  li { margin: .75rem 0; overflow-wrap: anywhere }
</style>
<h1>Travel assistant</h1>
<p>This page stands for an agent. The airline's API books nothing for it without your signed confirmation.</p>
<form method="post"><button>Book me a flight</button></form>
<ul>{% for flight, result in results.items() | reverse %}
  <li><b>{{ flight }}</b>: {{ result }}</li>
{% endfor %}</ul>
""",
    autoescape=True,
)


class TravelAssistant:
    """The agent. It holds a token for the front-end and no certificate, so it cannot confirm by itself."""

    def __init__(self, api: httpx.AsyncClient, front_end: httpx.AsyncClient) -> None:
        self.api = api
        self.front_end = front_end
        self.flights = (f"XY{number}" for number in itertools.count(42))
        self.results: dict[str, str] = {}
        self.bookings: set[asyncio.Task] = set()
        self.app = Starlette(routes=[Route("/", self.page), Route("/", self.start, methods=["POST"])])

    async def page(self, request):
        return HTMLResponse(PAGE.render(results=self.results, waiting=self.bookings))

    async def start(self, request):
        link = asyncio.get_running_loop().create_future()
        booking = asyncio.create_task(self.book(next(self.flights), link))
        self.bookings.add(booking)
        booking.add_done_callback(self.bookings.discard)
        await asyncio.wait([link, booking], return_when=asyncio.FIRST_COMPLETED)
        return RedirectResponse(link.result() if link.done() else "/", 303)

    async def book(self, flight: str, link: asyncio.Future) -> None:
        self.results[flight] = "Waiting for your decision."
        front_end = FrontEndClient(self.front_end, show_link=lambda url: link.done() or link.set_result(url))
        price = {"amount": "412.00", "currency": "USD"}
        body = {"flight": flight, "passenger": "A. Example", "price": price, "card": "tok_8841"}
        try:
            api = ConfirmingClient(self.api, Dialog(front_end.confirm))
            booked = (await api.request("POST", "/bookings", json=body)).raise_for_status().json()
            result = f"Booked as number {booked['number']}. The API verified evidence {booked['evidence']}."
        except (NotConfirmedError, httpx.HTTPError) as error:
            result = f"Not booked: {error}."
        self.results[flight] = result
        print(f"{flight}: {result}", flush=True)


class Programs:
    """Child processes, which the exit stack stops in reverse order."""

    def __init__(self, stack: ExitStack, directory: Path) -> None:
        self.stack = stack
        self.directory = directory

    def start(self, name: str, command: list, ready, **environment: str) -> None:
        print(f"Starting the {name}...", file=sys.stderr)
        log = self.directory / f"{name}.log"
        environment = os.environ | {"XDG_STATE_HOME": str(self.directory)} | environment
        with log.open("wb") as output:
            process = subprocess.Popen(command, stdout=output, stderr=output, env=environment)
        self.stack.enter_context(process)
        self.stack.callback(process.terminate)
        deadline = time.monotonic() + 120
        while not ready():
            if process.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"The {name} did not start:\n{log.read_text()}")
            time.sleep(0.05)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def start_signer(programs: Programs) -> Path:
    profile = programs.directory / "signer" / "profile.toml"
    any_ports = ["--port", "0", "--http-port", "0", "--ops-port", "0"]
    programs.start("signer", [AACP_SIGNER, "dev", "--dir", profile.parent, *any_ports], profile.exists)
    return profile


def start_api(programs: Programs, profile: Path) -> str:
    port, here = free_port(), Path(__file__).parent
    command = [sys.executable, "-m", "uvicorn", "--app-dir", here, "--port", str(port), "flight_api:app"]
    programs.start("flight API", command, lambda: listening(port), AACP_SIGNER_PROFILE=str(profile))
    return f"http://127.0.0.1:{port}"


def start_front_end(programs: Programs, profile: Path) -> Path:
    port, path = free_port(), programs.directory / "confirm.toml"
    path.write_text(
        f'public_url = "http://localhost:{port}"\n'
        f'profile = "{profile.relative_to(programs.directory)}"\n'
        'database = "confirm.db"\n'
        f"listen.port = {port}\n"
    )
    programs.start("front-end", [AACP_SIGNER, "confirm", "serve", "--config", path], lambda: listening(port))
    return path


def bearer_client(url: str, token: str) -> httpx.AsyncClient:
    return httpx.AsyncClient(base_url=url, headers={"Authorization": f"Bearer {token}"}, trust_env=False)


def main(stack: ExitStack) -> None:
    programs = Programs(stack, Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="aacp-try-"))))
    profile = start_signer(programs)
    api_url = start_api(programs, profile)
    config = load_config(start_front_end(programs, profile))

    listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    agent_url = f"http://localhost:{listener.getsockname()[1]}/"
    with closing(Admin(config)) as admin:
        token = admin.add_agent("Travel assistant", ["https://air.example"], [USER], agent_url)
        link = admin.invite(USER, return_url=agent_url)
    agent = TravelAssistant(bearer_client(api_url, USER), bearer_client(config.origin, token))

    print(f"\nOpen this link, create a passkey and book a flight:\n\n    {link}\n", flush=True)
    print(
        f"The link works once. Afterwards the agent is at {agent_url}\nCtrl-C stops everything.\n", flush=True
    )
    uvicorn.Server(uvicorn.Config(agent.app, log_level="warning", lifespan="off")).run([listener])


if __name__ == "__main__":
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as cleanup:
        main(cleanup)
