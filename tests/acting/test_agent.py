import asyncio
import hashlib

import httpx
import pytest

from aacp_client.agent import (
    ActionDeniedError,
    ConfirmationStaleError,
    ConfirmationUnobtainableError,
    ConfirmingClient,
    Dialog,
    EvidenceRefusedError,
    Handoff,
    NotConfirmedError,
    OutcomeUnknownError,
    handoff_digests,
)
from aacp_protocol.descriptor import parse_descriptor
from aacp_protocol.encoding import b64url
from aacp_protocol.errors import InputError
from aacp_protocol.status import UnobtainableStatus
from tests.acting.api import Api
from tests.acting.support import BOOKING, PAYMENT

YES, NO, LATE = {}, {"decision": "denied"}, {"age": 999}


class World:
    """An agent, a guarded API, and a user who gives the listed answers."""

    def __init__(self, issuer, *answers):
        self.issuer, self.answers, self.asked = issuer, list(answers), []
        self.api, self.dialog = Api(issuer.verifier()), Dialog(self.confirm)
        self.agent = ConfirmingClient(self.api.http, self.dialog)

    async def confirm(self, request, descriptor):
        self.asked.append(request.request_id)
        await asyncio.sleep(0)
        answer = self.answers.pop(0)
        if isinstance(answer, Exception):
            raise answer
        if isinstance(answer, str):
            return UnobtainableStatus(request.request_id, answer, "2030-01-01T00:00:00Z")
        return self.issuer.sign(request, descriptor, **answer)

    def book(self, **changes):
        return self.agent.request("POST", "/bookings", json=BOOKING | changes)


@pytest.mark.parametrize("answers", [[YES], [{"format": "cose"}], [LATE, YES]])
async def test_a_confirmed_call_runs_once(issuer, answers):
    world = World(issuer, *answers)
    assert (await world.book()).json() == {"verified": True}
    assert (len(world.api.ran), len(set(world.asked))) == (1, len(answers))


async def test_the_apis_own_answers_are_returned_without_a_question(issuer):
    world = World(issuer)
    assert (await world.agent.request("GET", "/bookings")).status_code == 200
    assert (await world.agent.request("POST", "/bookings", content="text")).status_code == 415


@pytest.mark.parametrize(
    ("answers", "error", "cause"),
    [
        ([LATE, LATE], ConfirmationStaleError, "ran out"),
        (["user-unreachable"], ConfirmationUnobtainableError, "user-unreachable"),
        ([{"subject": "mallory"}], EvidenceRefusedError, "mismatched"),
        ([{"challenge": "A" * 43}], EvidenceRefusedError, "replay"),
    ],
)
async def test_failures_other_than_a_denial_allow_a_new_request(issuer, answers, error, cause):
    world = World(issuer, *answers, YES)
    with pytest.raises(error, match=cause):
        await world.book()
    assert not world.api.ran
    assert (await world.book()).status_code == 200


async def test_a_denied_action_is_not_asked_again_in_the_same_turn(issuer):
    world = World(issuer, NO, YES, YES)
    results = await asyncio.gather(*(world.book() for _ in range(4)), return_exceptions=True)
    assert [type(result) for result in results] == [ActionDeniedError] * 4
    assert (await world.book(flight="XY43")).status_code == 200
    world.dialog.new_turn()
    with pytest.raises(ActionDeniedError):  # The API was told of the denial, and keeps its own rule.
        await world.book()
    assert len(world.asked) == 2
    world.api.verifier.new_turn("alice")
    assert (await world.book()).status_code == 200


@pytest.mark.parametrize("answer", [NO, ActionDeniedError("not signed yet")])
async def test_a_denial_stands_when_it_cannot_be_delivered(issuer, answer):
    world = World(issuer, answer)

    async def lose_evidence(request):
        if "AACP-Evidence" in request.headers:
            raise httpx.ConnectError("down")

    world.api.http.event_hooks["request"].append(lose_evidence)
    for _ in range(2):
        with pytest.raises(ActionDeniedError):
            await world.book()
    assert len(world.asked) == 1


async def test_a_lost_answer_is_not_taken_for_a_call_that_did_not_run(issuer):
    world = World(issuer, YES)

    async def lose_success(response):
        if response.is_success:
            raise httpx.ReadTimeout("lost")

    world.api.http.event_hooks["response"].append(lose_success)
    with pytest.raises(OutcomeUnknownError, match="ReadTimeout") as raised:
        await world.book()
    assert not isinstance(raised.value, NotConfirmedError | httpx.HTTPError)
    assert len(world.api.ran) == 1


async def test_evidence_does_not_follow_the_handlers_redirect(issuer):
    world = World(issuer, YES)
    world.api.http.follow_redirects = True

    async def see_other(response):
        if response.is_success:
            response.status_code, response.headers["location"] = 303, "/export"

    world.api.http.event_hooks["response"].append(see_other)
    assert (await world.book()).status_code == 303


async def test_a_dialog_knows_an_action_by_its_user_and_content(issuer):
    world = World(issuer, NO, YES)
    action, later = parse_descriptor(PAYMENT), parse_descriptor(PAYMENT | {"expires": "2099-01-01T00:00:00Z"})
    issue = world.api.verifier.issue
    await world.dialog.ask(issue(action, subject="alice"), action)
    with pytest.raises(ActionDeniedError):
        await world.dialog.ask(issue(later, subject="alice"), later)
    with pytest.raises(InputError, match="another descriptor"):
        await world.dialog.ask(issue(action, subject="bob"), later)
    await world.dialog.ask(issue(action, subject="bob"), action)
    assert len(world.asked) == 2


def test_handoff_digests_follow_the_documented_form():
    first = b64url(hashlib.sha256(b'{"from":"a","task":{"n":1},"to":"b"}').digest())
    second = b64url(
        hashlib.sha256(f'{{"from":"b","previous":"{first}","task":"t","to":"c"}}'.encode()).digest()
    )
    assert handoff_digests([Handoff("a", "b", {"n": 1.0}), Handoff("b", "c", "t")]) == [first, second]
