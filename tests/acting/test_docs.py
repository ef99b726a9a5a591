"""The Python samples in the pages on the verifier, the guard and agents."""

import re
import time
from pathlib import Path

import pytest
from fastapi import FastAPI

from aacp_client.agent import ConfirmingClient, Dialog
from aacp_protocol.descriptor import parse_descriptor
from tests.acting.api import Api, client, user
from tests.acting.support import PAYMENT, SoftIssuer, write_profile

DOCS = Path(__file__).parents[2] / "docs"


def sample(page, number, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)[number]


@pytest.fixture
def issuer():
    return SoftIssuer(time.time)


@pytest.fixture
def run(issuer, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))

    def run_sample(page, number, **names):
        names["PROFILE"] = write_profile(tmp_path, issuer)
        exec(sample(page, number), names)
        return names

    return run_sample


@pytest.fixture
def confirm(issuer):
    async def accept(request, descriptor):
        return issuer.sign(request, descriptor)

    return accept


def test_the_verifier_sample(run, issuer):
    names = run(
        "verifier.md", 0, ask_the_user=lambda request, action: issuer.sign(request, parse_descriptor(action))
    )
    assert names["verified"].evidence.subject == "alice"


@pytest.mark.parametrize("number", [0, 1])
async def test_the_guard_samples(run, confirm, number):
    Path("openapi.yaml").write_text(sample("guard.md", 0, "yaml"))
    app = FastAPI()
    if number == 1:
        app.post("/bookings")(lambda: {"booked": "XY42"})
    http = client(run("guard.md", number, app=app, current_user=user)["app"])
    assert (await http.post("/bookings", json={"flight": "XY42"})).json()["outcome"] == "absent"
    response = await ConfirmingClient(http, Dialog(confirm)).request(
        "POST", "/bookings", json={"flight": "XY42"}
    )
    assert response.json() == {"booked": "XY42"}


async def test_the_agent_samples(run, confirm, issuer):
    api = Api(issuer.verifier())
    assert await run("agents.md", 0, confirm=confirm, http=api.http)["book"]("XY42") == {"verified": True}
    assert len(run("agents.md", 1, verifier=api.verifier, descriptor=PAYMENT)["request"].handoff_digests) == 2
