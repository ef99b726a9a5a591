"""What an agent can do, and what it is refused."""

import json
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from aacp_client.keysource import HistoryKeySource
from aacp_client.profile import load_profile
from aacp_client.verifier import MemoryState, Verifier
from aacp_protocol.descriptor import parse_descriptor
from aacp_protocol.encoding import format_time
from aacp_protocol.rendering import render
from aacp_protocol.tokens import open_token
from tests.confirm.rig import AUDIENCE, BOOKING, evidence_of, submission


@pytest.mark.parametrize("format", ["jws", "cose"])
def test_an_acceptance_becomes_evidence_that_verifies(service, agent, user, format):
    keys = HistoryKeySource.from_profile(load_profile(service.profile))
    verifier = Verifier(audience=AUDIENCE, keys=keys, state=MemoryState())
    descriptor = parse_descriptor(BOOKING)
    request = verifier.issue(descriptor, subject=user.subject)

    response = agent.post(
        {"request": json.loads(request.canonical()), "descriptor": BOOKING, "format": format}
    )
    asked = response.json()
    assert (response.status_code, asked["state"]) == (202, "pending")
    assert agent.http.get(response.headers["location"]).json() == asked
    user.press("Accept", asked).raise_for_status()

    answer = agent.outcome(asked)
    assert (answer["state"], open_token(answer["evidence"]).format) == ("confirmed", format)
    verifier.verify(answer["evidence"], descriptor, subject=user.subject)
    assert evidence_of(answer).rendering_digest == render(descriptor).digest()


def test_a_rejection_becomes_a_signed_denial(agent, user, signer):
    asked = agent.ask(user.subject)
    user.press("Reject", asked).raise_for_status()
    answer = agent.outcome(asked)
    assert answer["state"] == evidence_of(answer).decision == "denied"
    assert signer.get_outcome(asked["request-id"]).token == answer["evidence"]


def test_every_waiter_gets_the_answer(agent, user):
    asked = agent.ask(user.subject)
    with ThreadPoolExecutor(5) as pool:
        waiters = [pool.submit(agent.outcome, asked) for _ in range(5)]
        assert agent.poll(asked, wait=0.1) == asked
        user.press("Accept", asked)
        assert [waiter.result(timeout=45)["state"] for waiter in waiters] == ["confirmed"] * 5


def test_a_repeated_submission_is_the_same_dialog(site, agent, user):
    body = submission(user.subject)
    first = agent.post(body).json()
    as_saved_by_an_editor = json.dumps(body, indent=2).replace("\n", "\r\n").encode("utf-8-sig")
    assert agent.http.post("/v1/confirmations", content=as_saved_by_an_editor).json() == first

    altered = body | {"request": body["request"] | {"lifetime": 299}}
    for response in (agent.post(altered), agent.post(body | {"format": "cose"}), site.agent().post(body)):
        assert (response.status_code, response.json()["code"]) == (409, "conflict")

    user.press("Reject", first)
    denial = agent.outcome(first)
    assert agent.post(body).json() == denial


@pytest.mark.parametrize("header", ["", "Bearer", "Bearer wrong", "Basic {token}"])
def test_an_agent_must_authenticate(site, agent, user, header):
    asked = agent.ask(user.subject)
    stranger = site.client(headers={"authorization": header.format(token=agent.token)})
    assert stranger.post("/v1/confirmations", json=submission(user.subject)).status_code == 401
    assert stranger.get(f"/v1/confirmations/{asked['request-id']}").status_code == 401


def test_an_agent_sees_only_its_own_requests(site, agent, user):
    asked, other = agent.ask(user.subject), site.agent()
    theirs, unknown = (
        other.http.get(f"/v1/confirmations/{id_}") for id_ in (asked["request-id"], uuid.uuid4())
    )
    assert (theirs.status_code, theirs.text) == (404, unknown.text)


def test_an_agent_is_held_to_its_scope(site, user):
    agent = site.agent(subjects=[user.subject])
    assert agent.post(submission(user.subject)).status_code == 202
    for name, body in (
        ("subject", submission("someone-else")),
        ("audience", submission(user.subject, audience="https://bank.example")),
    ):
        response = agent.post(body)
        assert response.status_code == 403 and name in response.json()["detail"]


@pytest.mark.parametrize(
    ("old", "new", "status", "cause"),
    [
        ('"XY42"', '"XY43"', 400, "action-digest"),
        ('"XY42"', "9007199254740993", 400, "descriptor.parameters.flight.value"),
        ('"XY42"', '"XY42", "value": 1', 400, "descriptor"),
        ('"XY42"', '"\\ud800"', 400, "escape"),
        ('"XY42"', "[" * 40 + "]" * 40, 413, "descriptor"),
        ('"XY42"', "[" * 100_000 + "]" * 100_000, 413, "nested"),
        ('"XY42"', f'"{"x" * 300_000}"', 413, "descriptor"),
        ('"XY42"', f'"{"x" * 600_000}"', 413, "body"),
        ('"lifetime": 300', '"lifetime": 0', 400, "request.lifetime"),
        ('{"request"', '{"format": "xml", "request"', 400, "format"),
        ('{"request"', '{"notfiy": true, "request"', 400, "notfiy"),
        ('{"request"', "request", 400, "not JSON"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input_is_named_and_leaves_the_id_free(agent, user, old, new, status, cause):
    body = submission(user.subject)
    response = agent.http.post("/v1/confirmations", content=json.dumps(body).replace(old, new))
    assert (response.status_code, response.headers["content-type"]) == (status, "application/problem+json")
    assert cause in response.json()["detail"]
    assert agent.post(body).status_code == 202


@pytest.mark.parametrize("suffix", ["?wait=-1", "?wait=nan", "?wait=soon", "0"])
def test_a_bad_poll_is_refused(agent, user, suffix):
    asked = agent.ask(user.subject)
    assert agent.http.get(f"/v1/confirmations/{asked['request-id']}{suffix}").status_code == 400


def test_submissions_are_limited_per_agent_and_per_user(new_site):
    site = new_site(limits={"per_agent_per_minute": 3, "per_user_per_minute": 2}).start()
    busy, quiet, pestered, other = site.agent(), site.agent(), site.user(), site.user()
    first = submission(pestered.subject)
    assert [busy.post(body).status_code for body in (first, submission(pestered.subject))] == [202, 202]

    refused = quiet.post(submission(pestered.subject))
    assert refused.status_code == 429 and "user" in refused.json()["detail"]
    assert 0 < int(refused.headers["retry-after"]) <= 60
    assert busy.post(first).status_code == 202, "a repeat is not a new submission"

    assert busy.post(submission(other.subject)).status_code == 202
    assert "agent" in busy.post(submission(other.subject)).json()["detail"]
    assert quiet.post(submission(other.subject)).status_code == 202

    site.clock_offset = 61
    assert busy.post(submission(pestered.subject)).status_code == 202


def test_a_user_without_a_passkey_is_unreachable(site, agent, signer):
    site.admin.invite("invited-only")
    for subject in ("unknown", "invited-only"):
        asked = agent.ask(subject)
        assert "url" not in asked and agent.reason(asked) == "user-unreachable"
        assert signer.get_outcome(asked["request-id"]).reason == "user-unreachable"


def test_an_unanswered_dialog_expires(new_site, signer):
    site = new_site().start()
    agent, user = site.agent(), site.user()
    asked = agent.ask(user.subject)
    late = user.answer(asked["url"], "Accept")
    site.clock_offset = 301
    user.post(asked["url"], late)
    assert agent.reason(asked) == signer.get_outcome(asked["request-id"]).reason == "dialog-expired"
    assert "Accept" not in user.buttons(asked["url"])


def test_a_dialog_ends_when_its_action_expires(agent, user):
    soon, past = (format_time(int(time.time()) + seconds) for seconds in (100, -1))
    assert agent.ask(user.subject, BOOKING | {"expires": soon})["expires-at"] == soon
    assert agent.reason(agent.ask(user.subject, BOOKING | {"expires": past})) == "dialog-expired"
