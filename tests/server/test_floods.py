"""One caller's flood, and a part that hangs, must leave the rest working and the memory bounded."""

import asyncio

import grpc
import psutil
import pytest

from aacp_protocol.v1 import signer_pb2 as pb
from aacp_protocol.v1.callers_pb2 import ListSuspensionsRequest
from aacp_protocol.v1.callers_pb2_grpc import CallerServiceStub
from aacp_protocol.v1.signer_pb2_grpc import SignerServiceStub
from aacp_signer.dev.directory import IDENTITY
from aacp_signer.files import file_lock
from aacp_signer.logs import Condition
from aacp_signer.workers.turns import Turns
from tests.harness import Deployment, eventually
from tests.server.support import changed, decision, details, open_channel, refusal
from tests.server.test_access import WIDE

QUIET = "spiffe://corp.example/quiet"
SETTINGS = {
    "service": {"workers": 1, "queue": 300},
    "callers": [
        WIDE | {"identity": IDENTITY},
        WIDE | {"identity": QUIET},
        {"identity": QUIET, "role": "operator", "issuers": ["*"]},
    ],
}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    deployment = Deployment(tmp_path_factory.mktemp("floods"), SETTINGS)
    try:
        yield deployment.start()
    finally:
        deployment.stop()


@pytest.fixture
def loud(shared, cleanup):
    return SignerServiceStub(cleanup.enter_context(open_channel(shared.profile)))


@pytest.fixture
def quiet_channel(shared, cleanup):
    return cleanup.enter_context(open_channel(shared.profile_for("quiet", QUIET)))


def no_commits(deployment):
    return file_lock(deployment.dir / "state/signer.db.lock")


def flood(method, messages):
    """Returns once the service turns the caller away."""
    calls = [method.future(message, timeout=60) for message in messages]
    refused = eventually(lambda: next((call for call in calls if call.done()), None))
    assert details(refused.exception())[1] == "OVERLOADED"
    return calls


def test_a_caller_that_fills_the_queue_keeps_nobody_out(shared, loud, quiet_channel):
    quiet = SignerServiceStub(quiet_channel)
    batches = [pb.BatchSignEvidenceRequest(requests=[decision() for _ in range(150)]) for _ in range(6)]
    with no_commits(shared):
        calls = flood(loud.BatchSignEvidence, batches)
        mine = quiet.SignEvidence.future(decision(), timeout=60)
        # An answer on the same connection shows that the call before it has arrived.
        quiet.WhoAmI(pb.WhoAmIRequest())
    accepted = [call.result() for call in calls if call.code() is grpc.StatusCode.OK]
    assert mine.result().log_index < max(batch.results[-1].signed.log_index for batch in accepted)


def test_a_flood_of_reports_leaves_room_for_operators_and_other_callers(shared, loud, quiet_channel):
    def report():
        reason = pb.UNOBTAINABLE_REASON_CS_ERROR
        return pb.ReportUnobtainableRequest(request_json=decision().request_json, reason=reason)

    with no_commits(shared):
        calls = flood(loud.ReportUnobtainable, [report() for _ in range(300)])
        mine = SignerServiceStub(quiet_channel).ReportUnobtainable.future(report(), timeout=60)
        assert (
            not CallerServiceStub(quiet_channel)
            .ListSuspensions(ListSuspensionsRequest(), timeout=20)
            .suspensions
        )
        for call in calls:
            call.cancel()
    assert mine.result().status_json


def test_refused_input_is_not_kept(shared, loud):
    front = psutil.Process(shared.process.pid)
    large = changed(decision(), descriptor_json=b" " * (8 << 20))

    def resident_after(calls):
        for _ in range(calls):
            assert refusal(loud.SignEvidence, large)[1] == "LIMIT_EXCEEDED"
            rendering = pb.RenderActionRequest(descriptor_json=large.descriptor_json)
            assert refusal(loud.RenderAction, rendering)[1] == "LIMIT_EXCEEDED"
        return sum(process.memory_info().rss for process in [front, *front.children()])

    warm = resident_after(5)
    assert resident_after(25) - warm < 150 << 20


def test_callers_take_turns_and_share_a_full_queue():
    queue = Turns(most_items=8, most_bytes=100)
    for caller in "ab":
        number = 0
        while queue.has_room(caller, 1):
            queue.add(caller, f"{caller}{number}", 1, 1)
            number += 1
    queue.add("b", "lost", 1, 1, ahead=True)
    assert [queue.items_of(caller) for caller in "abc"] == [8, 5, 0]
    assert " ".join(queue.pop() for _ in range(queue.items)) == "a0 lost a1 b0 a2 b1 a3 b2 a4 b3 a5 a6 a7"
    assert not queue
    queue.add("a", "large", 1, 101)
    assert (queue.has_room("a", 1), queue.has_room("b", 1000)) == (False, True)


def test_a_part_that_hangs_is_unhealthy_until_it_answers():
    condition, seen = Condition("store", patience=0.01), []
    condition.heal()

    def hang():
        seen.append(eventually(lambda: condition.problem))

    asyncio.run(condition.attempt(lambda: asyncio.to_thread(hang)))
    assert seen == ["the store has not answered for over 0.01 s"] and condition.ok
