"""Other features, timed through the interface that its users call, at the usual size and at ten times."""

import itertools
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from typing import Any, TypeVar

import httpx
import msgspec
from starlette.responses import Response

from aacp_client import wire
from aacp_client.guard import Guard
from aacp_client.keysource import HistoryKeySource
from aacp_client.signer import SignInput
from aacp_client.verifier import MemoryState, PendingLimits, SqliteState, Verifier
from aacp_protocol.descriptor import parse_descriptor
from aacp_protocol.rendering import render
from aacp_protocol.request import ConfirmationRequest, parse_request
from aacp_protocol.v1 import audit_pb2
from aacp_protocol.v1.audit_pb2_grpc import AuditServiceStub
from bench import inputs, loads
from bench.measure import Meter, Row, Sample, one_by_one, progress
from bench.native import COMMAND, output_of
from bench.raw_token import raw_session
from bench.rig import Rig, Service
from bench.scale import fill
from tests.confirm.rig import Site

_T = TypeVar("_T")

_SCALES = (1, 10)
_LONGEST_ROUND = 0.5
_NO_LIMITS = PendingLimits(total=10**6, per_subject=10**6)


def _timed(rig: Rig, title: str, operation: Callable[[_T], object], make: Callable[[], _T]) -> Row:
    """The median latency in each round. `make` prepares one input, untimed."""

    def load(count: int) -> Sample:
        began = time.perf_counter()
        latencies = one_by_one(operation, [make() for _ in range(count)]).latencies
        # A round's length includes the preparation, which can take ten times as long as the operation.
        return Sample(time.perf_counter() - began, latencies)

    meter = Meter(title, load, by_latency=True)
    values = [meter.measure(min(rig.plan.seconds, _LONGEST_ROUND)) for _ in range(rig.plan.rounds)]
    return Row(title, title, values, "ms")


def _plain(rig: Rig, title: str, operation: Callable[[], object]) -> Row:
    return _timed(rig, title, lambda _: operation(), lambda: None)


def _at_each_scale(case: Callable[[Rig, int], Iterable[Row]]) -> Callable[[Rig], list[Row]]:
    return lambda rig: [row for scale in _SCALES for row in case(rig, scale)]


def _action(scale: int = 1) -> inputs.Action:
    return inputs.some_actions(1, scale)[0]


def _sign(rig: Rig, service: Service, item: SignInput, format: str = "jws") -> str:
    arguments: dict[str, Any] = {**msgspec.structs.asdict(item), "format": format}
    return rig.run(service.client.sign(**arguments)).token


def _request_of(item: SignInput) -> ConfirmationRequest:
    assert isinstance(item.request, ConfirmationRequest)
    return item.request


@_at_each_scale
def cli(rig: Rig, scale: int) -> Iterator[Row]:
    action, numbers = _action(scale), itertools.count()
    descriptor = rig.scratch / "descriptor.json"
    descriptor.write_bytes(action.descriptor.canonical)
    profile = ("--profile", str(rig.service.deployment.profile))

    def run(arguments: Iterable[Any]) -> str:
        return output_of(COMMAND, *arguments)

    def saved(data: bytes) -> str:
        path = rig.scratch / f"input-{next(numbers)}"
        path.write_bytes(data)
        return str(path)

    def files(item: SignInput) -> list[Any]:
        return ["--request", saved(_request_of(item).canonical()), "--descriptor", descriptor, *profile]

    def to_sign() -> list[Any]:
        return [
            "sign",
            *files(action.decision()),
            "--decision",
            "confirmed",
            "--method",
            "passkey",
            "--loa",
            3,
        ]

    def to_verify() -> list[Any]:
        evidence = saved(_sign(rig, rig.service, item := action.decision()).encode())
        return ["verify", evidence, *files(item), "--audience", inputs.AUDIENCE]

    if scale == 1:
        yield _timed(rig, "aacp-signer --help", run, lambda: ["--help"])
        yield _timed(rig, "aacp-signer keys list", run, lambda: ["keys", "list", *profile])
    request = ["request", descriptor, "--audience", "a", "--subject", "s"]
    yield _timed(rig, f"aacp-signer digest, {scale} KiB", run, lambda: ["digest", descriptor])
    yield _timed(rig, f"aacp-signer request, {scale} KiB", run, lambda: request)
    yield _timed(rig, f"aacp-signer sign, {scale} KiB", run, to_sign)
    yield _timed(rig, f"aacp-signer verify, {scale} KiB", run, to_verify)


def rpc(rig: Rig) -> list[Row]:
    return [*_sized_calls(rig), *_other_calls(rig), *_audit_calls(rig), *_key_changes(rig)]


@_at_each_scale
def _sized_calls(rig: Rig, scale: int) -> Iterator[Row]:
    client = rig.service.client
    yield _timed(
        rig,
        f"RenderAction, {scale} KiB",
        lambda a: rig.run(client.render_action(a.descriptor)),
        lambda: _action(scale),
    )
    yield _timed(
        rig,
        f"sign(), {scale} KiB",
        lambda item: _sign(rig, rig.service, item),
        lambda: _action(scale).decision(),
    )
    count = 100 * scale
    title = f"BatchSignEvidence of {count:,}"
    yield Row(
        title,
        title,
        [rig.run(loads.batches(client, count, count)).seconds * 1000 for _ in range(rig.plan.rounds)],
        "ms",
    )


def _other_calls(rig: Rig) -> Iterator[Row]:
    client, signed = rig.service.client, _action().decision()
    _sign(rig, rig.service, signed)
    yield _plain(rig, "sign(), a stored retry", lambda: _sign(rig, rig.service, signed))
    yield _plain(rig, "GetOutcome", lambda: rig.run(client.get_outcome(_request_of(signed).request_id)))
    yield _timed(
        rig,
        "ReportUnobtainable",
        lambda item: rig.run(client.report_unobtainable(item.request, "dialog-expired")),
        lambda: _action().decision(),
    )
    yield _plain(rig, "WhoAmI", lambda: rig.run(client.who_am_i()))
    yield _plain(rig, "GetKeySet", lambda: rig.run(client.get_key_set()))
    yield _plain(rig, "ListKeys", lambda: rig.run(client.list_keys()))
    yield _plain(rig, "ListTrustKeys", lambda: rig.run(client.list_trust_keys()))
    yield _plain(rig, "ListSuspensions", lambda: rig.run(client.list_suspensions()))
    caller = "sha256:" + "be" * 32
    yield _plain(
        rig,
        "SuspendCaller and ResumeCaller",
        lambda: (rig.run(client.suspend_caller(caller)), rig.run(client.resume_caller(caller))),
    )


def _audit_calls(rig: Rig) -> Iterator[Row]:
    def call(method: str, **fields: Any) -> Callable[[], Any]:
        request = getattr(audit_pb2, f"{method}Request")(**fields)
        return lambda: rig.run(rig.service.client.call(AuditServiceStub, method, request))

    size = int(call("GetCheckpoint")().checkpoint.split("\n")[1])
    yield _plain(rig, "GetCheckpoint", call("GetCheckpoint"))
    yield _plain(rig, "ListCheckpoints", call("ListCheckpoints"))
    yield _plain(rig, "GetInclusionProof", call("GetInclusionProof", index=size // 3, tree_size=size))
    yield _plain(rig, "GetConsistencyProof", call("GetConsistencyProof", old_size=size // 3, tree_size=size))
    for scale in _SCALES:
        yield _plain(rig, f"ListEntries of {100 * scale:,}", call("ListEntries", page_size=100 * scale))


def _key_changes(rig: Rig) -> Iterator[Row]:
    client = rig.deploy("key-changes").client

    def rotate() -> str:
        return rig.run(client.rotate_key(now=True, force=True)).active_kid

    yield _plain(rig, "RotateKey", rotate)
    yield _timed(
        rig,
        "RevokeKey of a retired key",
        lambda kid: rig.run(client.revoke_key(kid, reason="superseded")),
        rotate,
    )
    yield _plain(rig, "RollTrustKey", lambda: rig.run(client.roll_trust_key()))


def jwks(rig: Rig) -> list[Row]:
    # Retired private keys go at once, as they would have over the years that so many rotations take.
    service = rig.deploy("past-keys", {"issuers": {"dev": {"rotation": {"destroy_after": 0}}}})
    http = rig.enter_context(httpx.Client(base_url=service.deployment.issuer_url, trust_env=False))
    rows: list[Row] = []
    made = 0
    for count in (rig.plan.past_keys // 10, rig.plan.past_keys):
        progress(f"  rotating up to {count:,} past keys")
        for _ in range(made, count):
            rig.run(service.client.rotate_key(now=True, force=True))
        made = count
        rows += _published_keys(rig, service, http, f"{count:,} past keys")
    return [*rows, _rotation(rig, service, f"{made:,} past keys")]


def _published_keys(rig: Rig, service: Service, http: httpx.Client, size: str) -> Iterator[Row]:
    def get(path: str) -> None:
        http.get(path).raise_for_status()

    kid = rig.run(service.client.sign(**msgspec.structs.asdict(_action().decision()))).kid
    profile = service.client.profile
    yield _timed(rig, f"jwks.json, {size}", get, lambda: "jwks.json")
    yield _timed(rig, f"jwks.json?at=, {size}", get, lambda: f"jwks.json?at={time.time():.3f}")
    yield _timed(rig, f"key-history.jwt, {size}", get, lambda: "key-history.jwt")
    yield _plain(rig, f"ListKeys, {size}", lambda: rig.run(service.client.list_keys()))
    yield _timed(
        rig,
        f"A verifier's first key look-up, {size}",
        lambda source: source.resolve(kid, None),
        lambda: HistoryKeySource.from_profile(profile, state_dir=None),
    )


def issuers(rig: Rig) -> list[Row]:
    rows = []
    for count in (10, 100):
        service = rig.deploy(f"{count}-issuers", {"issuers": {f"i{n}": {} for n in range(count - 1)}})
        rate = Row(f"{count}_issuers_vs_one", f"sign() calls beside {count} issuers, over one")
        rows += rig.plan.compare(service.sign_calls(), (rate, rig.service.sign_calls()))
        rows.append(_rotation(rig, service, f"{count} issuers"))
        began = time.perf_counter()
        rig.run(service.client.revoke_all_keys(reason="compromised"))
        title = f"Revoking every key, {count} issuers"
        rows.append(Row(title, title, [(time.perf_counter() - began) * 1000], "ms"))
        service.deployment.stop()
    return rows


def _rotation(rig: Rig, service: Service, size: str) -> Row:
    return _plain(rig, f"RotateKey, {size}", lambda: rig.run(service.client.rotate_key(now=True, force=True)))


def _signing_and_verifying(rig: Rig, service: Service, name: str, format: str) -> Iterator[Row]:
    keys = HistoryKeySource.from_profile(service.client.profile, state_dir=None)
    verifier = Verifier(audience=inputs.AUDIENCE, keys=keys, state=MemoryState(), limits=_NO_LIMITS)

    def evidence(scale: int) -> tuple[str, bytes]:
        action = _action(scale)
        item = action.decision(verifier.issue(action.descriptor, subject="alice"))
        return _sign(rig, service, item, format), action.descriptor.canonical

    for scale in _SCALES:
        yield _timed(
            rig,
            f"{name} sign(), {scale} KiB",
            lambda item: _sign(rig, service, item, format),
            partial(lambda scale: _action(scale).decision(), scale),
        )
        yield _timed(
            rig,
            f"{name} verify, {scale} KiB",
            lambda pair: verifier.verify(*pair, subject="alice"),
            partial(evidence, scale),
        )


def cose(rig: Rig) -> list[Row]:
    return [
        row
        for name in ("JWS", "COSE")
        for row in _signing_and_verifying(rig, rig.service, name, name.lower())
    ]


def eddsa(rig: Rig) -> list[Row]:
    service = rig.deploy("EdDSA", {"issuers": {"dev": {"algorithm": "EdDSA"}}})
    rate = Row("eddsa_vs_es256", "sign() calls with EdDSA, over ES256")
    rows = list(_signing_and_verifying(rig, service, "EdDSA", "jws"))
    use = Row("eddsa_vs_session", "The same over one raw token session with EdDSA")
    with raw_session(rig.scratch / "raw-eddsa", service.config.token.module, "EdDSA") as (raw, _):
        against = (rate, rig.service.sign_calls()), (use, Meter("raw session", raw))
        return rows + rig.plan.compare(service.sign_calls(), *against)


@_at_each_scale
def guard(rig: Rig, scale: int) -> Iterator[Row]:
    """Through ASGI, with the default durable state. The unguarded call shows what the caller itself costs."""
    keys = HistoryKeySource.from_profile(rig.service.client.profile, state_dir=None)
    state = SqliteState(rig.scratch / f"guard-{scale}.db")
    verifier = Verifier(audience=inputs.AUDIENCE, keys=keys, state=state, limits=_NO_LIMITS)
    body = _action(scale).descriptor.value["parameters"]
    booking = {
        "x-aacp": {"type": "flight_booking", "effect": "financial"},
        "requestBody": {"content": {"application/json": {}}},
    }
    openapi = {"openapi": "3.1.0", "paths": {"/bookings": {"post": booking}, "/searches": {"post": {}}}}
    app = Guard(Response(), openapi=openapi, verifier=verifier, subject=lambda request: "alice")
    http = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://localhost")

    def post(path: str, status: int, headers: dict[str, str] | None = None) -> httpx.Response:
        response = rig.run(http.post(path, json=body, headers=headers))
        if response.status_code != status:
            raise RuntimeError(f"the guard answered {response.status_code}: {response.text}")
        return response

    def confirmation() -> dict[str, str]:
        problem = post("/bookings", 403).json()
        descriptor = parse_descriptor(problem["descriptor"])
        action = inputs.Action(descriptor, render(descriptor).digest(), parse_request(problem["request"]))
        return {wire.EVIDENCE_HEADER: _sign(rig, rig.service, action.decision(action.request))}

    yield _plain(rig, f"An unguarded call, {scale} KiB", lambda: post("/searches", 200))
    yield _plain(rig, f"The guard asks, {scale} KiB", lambda: post("/bookings", 403))
    yield _timed(
        rig, f"The guard admits, {scale} KiB", lambda headers: post("/bookings", 200, headers), confirmation
    )


@_at_each_scale
def page(rig: Rig, scale: int) -> Iterator[Row]:
    directory = rig.scratch / f"front-end-{scale}"
    directory.mkdir()
    limits = {"per_agent_per_minute": 10**6, "per_user_per_minute": 10**6}
    with closing(Site(directory, rig.service.deployment.profile, limits=limits)) as site:
        site.spawn()
        agent, user = site.agent(), site.user()

        def ask() -> Any:
            return agent.ask(user.subject, _action(scale).descriptor.value)

        def accept(url: str) -> None:
            user.press("Accept", {"url": url}).raise_for_status()

        url = ask()["url"]
        yield _plain(rig, f"Submitting a request, {scale} KiB", ask)
        yield _plain(
            rig, f"The confirmation page, {scale} KiB", lambda: user.http.get(url).raise_for_status()
        )
        yield _timed(
            rig, f"The page, the passkey and the signature, {scale} KiB", accept, lambda: ask()["url"]
        )


def export(rig: Rig) -> list[Row]:
    service, rows, made = rig.deploy("export"), [], 0
    directory, profile = rig.scratch / "exported", ("--profile", service.deployment.profile)
    evidence = rig.scratch / "evidence.jws"
    evidence.write_text(_sign(rig, service, _action().decision()))

    def audit(*arguments: Any) -> Callable[[], str]:
        return lambda: output_of(COMMAND, "audit", *arguments, *profile)

    def export_anew() -> None:
        shutil.rmtree(directory, ignore_errors=True)
        audit("export", "--out", directory)()

    for count in (rig.plan.entries // 100, rig.plan.entries // 10):
        fill(rig, service, count - made)
        made = count
        rows += [
            _plain(rig, f"audit export, {count:,} entries", export_anew),
            _plain(rig, f"audit verify, {count:,} entries", audit("verify", directory)),
            _plain(rig, f"audit prove, {count:,} entries", audit("prove", evidence)),
        ]
    return rows
