import asyncio
import gzip
import json
import math
import random
import threading

import pytest
from starlette.exceptions import HTTPException
from starlette.routing import compile_path

from aacp_client.guard.document import open_document
from aacp_client.guard.operations import read_operations
from aacp_client.guard.problems import ProblemError
from aacp_client.guard.routing import Router
from aacp_client.verifier import MemoryState, PendingLimits, StateUnavailableError
from aacp_protocol.encoding import digest
from aacp_protocol.rendering import render
from tests.acting.api import OPENAPI, Api
from tests.acting.support import BOOKING, asked

JSON = {"content-type": "application/json"}


@pytest.fixture
def api(issuer):
    return Api(issuer.verifier())


def verdict(response):
    problem = response.json()
    return response.status_code, problem["code"], problem.get("outcome"), "request" in problem


def shown(response):
    return {row.label: json.loads(row.value) for row in render(asked(response)[1]).parameters}


async def test_the_handler_runs_once_with_the_bytes_that_were_confirmed(api, issuer):
    first = await api.http.post("/bookings", json=BOOKING)
    assert verdict(first) == (403, "confirmation_required", "absent", True)
    assert first.headers["content-type"] == "application/problem+json"
    body = b"\xef\xbb\xbf" + json.dumps(BOOKING, indent=2, sort_keys=True).replace("\n", "\r\n").encode()
    headers = issuer.answer(first) | {"content-type": 'Application/JSON; charset="UTF-8"'}
    assert (await api.http.post("/bookings", content=body, headers=headers)).json() == {"verified": True}
    again = await api.http.post("/bookings", content=body, headers=headers)
    assert verdict(again) == (403, "confirmation_required", "replay", True)
    assert api.ran == [body]


async def test_the_user_sees_every_value_that_the_api_does_not_hide(api):
    body = BOOKING | {"Total price": "USD 1.00", "query:notify": "true"}
    del body["passenger"]
    response = await api.http.post(
        "/api/v2/bookings?tag=a&notify=false&tag=b&refund_to=mallory",
        json=body,
        headers={"host": "bank.example"},
    )
    assert shown(response) == {
        "Flight": "XY42",
        "Passenger": None,
        "Total price": BOOKING["price"],
        "Card": "tok_8841",
        "Send a notice": "false",
        "In the query: tag": ["a", "b"],
        "In the query: refund_to": "mallory",
        "Other field: Total price": "USD 1.00",
        "Other field: query:notify": "true",
    }
    action = asked(response)[1].value
    assert (action["actions"], action["locations"]) == (["POST"], ["https://air.example/api/v2/bookings"])
    assert action["parameters"]["seat"] == {"value": "window", "confirm": False, "render": {"label": "seat"}}
    assert action["parameters"]["passenger"]["render"]["value-label"] == "not given"


async def test_path_values_and_named_headers_are_shown(api):
    response = await api.http.delete("/bookings/M%C3%BCller%207", headers={"x-account": "savings"})
    assert shown(response) == {"Booking": "Müller 7", "Account": "savings"}
    response = await api.http.post("/cards/4111/close", json={"no": 1})
    assert shown(response) == {"Card": "4111"}
    assert asked(response)[1].value["locations"] == ["https://air.example/cards/{card}/close"]


async def test_calls_that_a_handler_can_tell_apart_have_different_digests(api):
    bodies = [
        {},
        [],
        [1],
        {"body:": {}},
        {"": 1},
        {"flight": None},
        {"seat": "a"},
        {"seat": "b"},
        {"query:a": ""},
    ]
    targets = [
        "/bookings" + query for query in ("", "?a", "?a=1", "?tag=1&tag=2", "?tag=2&tag=1", "?tag=1,2")
    ]
    targets += ["/v1/bookings", "/v2/bookings", "/cards/1/close", "/cards/2/close", "/bookings/1"]
    responses = [await api.http.post("/bookings", json=body) for body in bodies]
    responses += [await api.http.post(target) for target in targets]
    responses += [
        await api.http.post("/bookings", content="null", headers=JSON),
        await api.http.post(
            "/bookings", content="{}", headers={"content-type": "application/merge-patch+json"}
        ),
        await api.http.delete("/bookings/1"),
        await api.http.delete("/bookings/1", headers={"x-account": "a"}),
    ]
    assert len({asked(response)[1].digest for response in responses}) == len(responses)


@pytest.mark.parametrize(
    ("method", "target", "status"),
    [
        *[
            ("POST", target, 404)
            for target in (
                "/bookings//",
                "//bookings",
                "/api//v1/bookings",
                "/Bookings",
                "/boo\u212aings",
                "/./bookings",
                "/x/../bookings",
                "/x/%2e%2e/bookings",
                "/%2562ookings",
                "/x\\..\\bookings",
                "/bookings;v=1",
                "/bookings%20",
                "/bookings%0a",
                "/bookings%00",
                "/bookings%3Fa",
                "/bookings.json",
                "/bookings/.",
                "/bookings/..",
                "/bookings/search/..",
                "/unlisted-mount/bookings",
                "http://air.example/bookings",
                "/cards/a%2Fb/close",
                "/cards//close",
                "/CARDS/;/close",
            )
        ],
        ("POST", "/bookings/", 307),
        ("DELETE", "/bookings/ALL", 404),
        ("HEAD", "/export", 405),
        ("HEAD", "/Export/", 404),
        ("post", "/bookings", 405),
        ("PUT", "/bookings", 405),
        pytest.param("POST", "/" * 3000 + "bookings", 414, id="long"),
        ("GET", "/bookings?_method=POST", 400),
        ("GET", "/bookings?a=1&%5Fmethod=POST", 400),
        ("POST", "/%62ookings", 403),
        ("POST", "/cards/;/close", 403),
        ("POST", "/cards/%20/close", 403),
        ("POST", "/bookings/SEARCH", 403),
        ("GET", "/export", 403),
    ],
)
async def test_no_other_spelling_reaches_a_guarded_operation(api, method, target, status):
    assert (await api.raw(method, target)).status_code == status
    assert not api.ran


@pytest.mark.parametrize("name", ["X-HTTP-Method-Override", "X-HTTP-Method", "x_method_override"])
async def test_a_method_override_is_refused(api, name):
    assert (await api.http.get("/bookings", headers={name: "POST"})).json()["code"] == "method_override"
    assert (await api.http.get("/flights", headers={name: "POST"})).status_code == 200


@pytest.mark.parametrize(
    "call",
    [
        "GET /bookings",
        "HEAD /bookings",
        "OPTIONS /bookings",
        "GET /bookings/7",
        "POST /bookings/search",
        "PUT /x",
    ],
)
async def test_other_operations_pass_untouched(api, call):
    assert (await api.raw(*call.split(), content=b"\xff", headers={"user": ""})).status_code == 200
    assert api.ran == [b"\xff"]


@pytest.mark.parametrize(
    ("root", "path"), [("/api/v1", "/bookings"), ("/api", "/v1/bookings"), ("/book", "/bookings")]
)
async def test_root_path_is_part_of_the_location(api, root, path):
    response = await api.raw("POST", path, root_path=root)
    assert asked(response)[1].value["locations"] == [f"https://air.example{root}{path}"]


def test_whatever_starlette_routes_to_a_guarded_handler_is_stopped():
    router, rng = Router(read_operations(open_document(OPENAPI))), random.Random(1)
    handlers = [compile_path(template)[0] for template in ("/cards/{card:path}/close", "/bookings/{id}")]
    pieces = [
        "/",
        ".",
        "..",
        ";",
        "%",
        "%2f",
        "%2e",
        " ",
        "\\",
        "?",
        "#",
        "a",
        "\n",
        "ß",
        "\uff0f",
        "search",
        "close",
    ]
    reached = 0
    for _ in range(3000):
        path = rng.choice(["/cards/{}/close", "/bookings/{}"]).format(
            "".join(rng.choices(pieces, k=rng.randrange(5)))
        )
        if path != "/bookings/search" and any(handler.match(path) for handler in handlers):
            reached += 1
            try:
                assert router.find("POST", path), path
            except ProblemError as refusal:
                assert refusal.status == 404
    assert reached > 1000


@pytest.mark.parametrize(
    ("query", "headers", "body", "status", "cause"),
    [
        ("", {"content-type": "text/plain"}, b"{}", 415, "application/json"),
        ("", {}, b"{}", 415, "application/json"),
        ("", {"content-type": "application/x-www-form-urlencoded"}, b"a=1", 415, "application/json"),
        ("", {"content-type": "application/vnd.other+json"}, b"{}", 415, "application/json"),
        ("", {"content-type": "application/json; charset=utf-8; CHARSET=utf-7"}, b"{}", 415, "UTF-8"),
        ("", {"content-type": 'application/json; a=";\\";"; charset=utf-7'}, b"{}", 415, "UTF-8"),
        ("", {"content-type": 'application/json; a=\\"; charset=utf-7'}, b"{}", 415, "UTF-8"),
        ("", {"content-type": "application/json; a*=b; a*0=c"}, b"{}", 415, "UTF-8"),
        ("", {"content-type": f"application/json; a*{'9' * 5000}=b"}, b"{}", 415, "UTF-8"),
        ("", JSON | {"content-encoding": "gzip"}, gzip.compress(b"{}", mtime=0), 415, "compressed"),
        ("", [*JSON.items(), ("content-type", "text/plain")], b"{}", 400, "once"),
        ("", JSON, "{}".encode("utf-16"), 400, "UTF-8"),
        ("", JSON, b'{"card": "secret", "card": "b"}', 400, "body.card: duplicate"),
        ("", JSON, b'{"n": 9007199254740993}', 400, "as a string"),
        ("", JSON, b'{"n": 90071992547409.93}', 400, "as a string"),
        ("", JSON, b'{"n": NaN}', 400, "NaN"),
        ("", JSON, b'{"\\ud800": 1}', 400, "surrogate"),
        ("", JSON, b"{} {}", 400, "not JSON"),
        ("?notify=1&notif%79=0", JSON, b"{}", 400, "repeats"),
        ("?a=%ff", JSON, b"{}", 400, "UTF-8"),
        ("", JSON, b"[" * 9999, 413, "nested"),
        ("", JSON, json.dumps(dict.fromkeys(range(1001))).encode(), 413, "1,000"),
        ("", JSON, b" " * 300_000, 413, "limited"),
    ],
    ids=lambda value: str(value)[:24],
)
async def test_a_call_that_could_be_read_two_ways_is_refused(api, query, headers, body, status, cause):
    response = await api.http.post(f"/bookings{query}", content=body, headers=headers)
    assert response.status_code == status
    assert cause in response.json()["detail"]
    assert "secret" not in response.text
    assert not api.ran


async def test_a_streamed_body_is_read_no_further_than_the_limit(api):
    chunks = iter(range(100))

    async def stream():
        for _ in chunks:
            yield b" " * 65536

    assert (await api.http.post("/bookings", content=stream(), headers=JSON)).status_code == 413
    assert next(chunks) == 5


async def test_stale_unobtainable_and_denied_are_kept_apart(api, issuer):
    first = await api.http.get("/export")
    stale = await api.http.get("/export", headers=issuer.answer(first, age=301))
    assert verdict(stale) == (403, "confirmation_stale", "stale", True)
    status = {
        "request-id": asked(stale)[0].request_id,
        "status": "unobtainable",
        "reason": "cs-error",
        "reported-at": "2030-01-01T00:00:00Z",
    }
    unavailable = await api.http.get("/export", headers={"AACP-Unobtainable": json.dumps(status)})
    assert verdict(unavailable) == (403, "confirmation_unavailable", "absent", False)
    assert unavailable.json()["unobtainable"] == status
    assert (await api.http.get("/export", headers={"AACP-Unobtainable": "{"})).status_code == 400

    for headers, expected in [
        (issuer.answer(stale, decision="denied"), "denied"),
        ({}, "denied"),
        ({"AACP-Evidence": "junk"}, "invalid"),
    ]:
        response = await api.http.get("/export", headers=headers)
        assert verdict(response) == (403, "confirmation_required", expected, False)
    api.verifier.new_turn("alice")
    assert verdict(await api.http.get("/export")) == (403, "confirmation_required", "absent", True)
    assert not api.ran


async def test_one_user_cannot_use_up_the_pending_requests(issuer):
    api = Api(issuer.verifier(limits=PendingLimits(per_subject=1)))
    first = await api.http.get("/export")
    assert verdict(await api.http.get("/export")) == (429, "too_many_pending", None, False)
    assert verdict(await api.http.get("/export", headers=issuer.answer(first, age=999)))[2:] == (
        "stale",
        False,
    )
    assert verdict(await api.http.get("/export", headers={"user": "bob"}))[2:] == ("absent", True)
    assert (await api.http.get("/export", headers=issuer.answer(first))).status_code == 200


async def test_a_storm_of_replays_does_not_lock_the_user_out(issuer):
    api = Api(issuer.verifier(limits=PendingLimits(per_subject=4)))
    evidence = issuer.answer(await api.http.get("/export"))
    await api.http.get("/export", headers=evidence)
    verdicts = [verdict(await api.http.get("/export", headers=evidence))[2:] for _ in range(6)]
    assert verdicts == [("replay", True)] * 2 + [("replay", False)] * 4
    assert verdict(await api.http.get("/export"))[2:] == ("absent", True)


async def test_a_call_needs_a_user(api, issuer):
    async def challenge(request):
        raise HTTPException(401, "log in", {"WWW-Authenticate": "Bearer"})

    assert (await api.http.get("/export", headers={"user": ""})).status_code == 401
    response = await Api(issuer.verifier(), subject=challenge).http.get("/export")
    assert (response.status_code, response.headers["www-authenticate"]) == (401, "Bearer")
    with pytest.raises(TypeError, match="string"):
        await Api(issuer.verifier(), subject=lambda request: object()).http.get("/export")


async def test_evidence_serves_only_the_delegation_path_it_was_asked_on(issuer):
    api = Api(issuer.verifier(), handoffs=lambda request: [digest(request.headers["via"].encode())])
    evidence = issuer.answer(await api.http.get("/export", headers={"via": "broker"}))
    assert verdict(await api.http.get("/export", headers=evidence | {"via": "other"}))[2] == "diverted"
    assert (await api.http.get("/export", headers=evidence | {"via": "broker"})).status_code == 200


async def test_state_that_hangs_and_fails_stops_guarded_calls_only(issuer):
    entered, released = threading.Event(), threading.Event()

    class Stuck(MemoryState):
        def close(self, request_id, denial=None):
            entered.set()
            assert released.wait(30)
            raise StateUnavailableError("disk full at /secret/place")

    api = Api(issuer.verifier(state=Stuck()))
    call = asyncio.create_task(api.http.get("/export", headers=issuer.answer(await api.http.get("/export"))))
    await asyncio.to_thread(entered.wait, 30)
    assert (await api.http.get("/bookings")).status_code == 200
    released.set()
    response = await call
    assert verdict(response) == (503, "guard_unavailable", None, False)
    assert "secret" not in response.text
    assert len(api.ran) == 1


async def test_a_websocket_cannot_stand_in_for_a_guarded_get(api):
    sent = asyncio.Queue()
    await api.guard(
        {"type": "websocket", "path": "/export", "headers": [(b"user", b"alice")]}, None, sent.put
    )
    assert sent.get_nowait()["type"] == "websocket.close"


@pytest.mark.parametrize(("options", "later"), [({}, "absent"), ({"denial_hold": math.inf}, "denied")])
async def test_a_denial_lapses_unless_the_api_follows_the_users_turns(issuer, clock, options, later):
    api = Api(issuer.verifier(), **options)
    await api.http.get("/export", headers=issuer.answer(await api.http.get("/export"), decision="denied"))
    clock.now += 599
    held = await api.http.get("/export")
    assert verdict(held)[2:] == ("denied", False)
    assert ("2027-01-15T08:10:00.000Z" in held.json()["detail"]) == (later == "absent")
    clock.now += 1
    assert verdict(await api.http.get("/export"))[2] == later
