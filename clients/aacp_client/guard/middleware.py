"""ASGI middleware that runs an operation with `x-aacp` only on verified evidence, and only once."""

import inspect
import logging
import os
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast
from urllib.parse import quote, unquote

import anyio
import anyio.to_thread
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from aacp_client.bodies import read_until_past
from aacp_client.guard.declaration import EXTENSION, DeclarationError
from aacp_client.guard.describe import describe
from aacp_client.guard.document import open_document
from aacp_client.guard.exchange import Exchange
from aacp_client.guard.operations import Operation, read_operations
from aacp_client.guard.problems import ProblemError
from aacp_client.guard.routing import GuardedCall, Router
from aacp_client.verifier import Authentic, StateUnavailableError, Verifier
from aacp_protocol.errors import InputError, LimitError
from aacp_protocol.limits import MAX_DESCRIPTOR_BYTES

T = TypeVar("T")
Lookup = Callable[[Request], T | Awaitable[T]]

DECLARATION_KEY = "aacp.declaration"
"""The scope member that holds the declaration under which the call was verified."""

_THREADS = 8
_OVERRIDE_HEADERS = frozenset({b"x-http-method-override", b"x-http-method", b"x-method-override"})
_OVERRIDE_PARAMETER = re.compile(r"(^|[&;])_method=", re.IGNORECASE)

_log = logging.getLogger("aacp.guard")


class Guard:
    """Protect the operations of `app` that `openapi` marks with `x-aacp`.

    `subject` names a call's authenticated user, or returns None. `handoffs` gives the digests of the
    delegation path by which a call came. Either may be a coroutine function; neither can read the body.
    An API seldom sees the user's turns, so a denial lapses after `denial_hold` seconds.
    """

    def __init__(
        self,
        app: ASGIApp,
        *,
        openapi: str | os.PathLike[str] | Mapping[str, Any] | Iterable[Operation],
        verifier: Verifier,
        subject: Lookup[str | None],
        handoffs: Lookup[Sequence[str]] | None = None,
        origin: str | None = None,
        denial_hold: float = 600,
    ) -> None:
        if isinstance(openapi, str | os.PathLike | Mapping):
            openapi = read_operations(
                open_document(openapi if isinstance(openapi, Mapping) else Path(openapi))
            )
        operations = list(openapi)
        if not any(operation.protection for operation in operations):
            raise DeclarationError(f"no operation declares {EXTENSION}, so the guard would protect nothing")
        self._app = app
        self._router = Router(operations)
        self._verifier = verifier
        self._subject = subject
        self._handoffs = handoffs
        self._denial_hold = denial_hold
        # Never the Host header: the agent chooses it, and the user is shown the location.
        self._origin = _origin_of(verifier.audience) if origin is None else origin.rstrip("/")
        # Threads of its own, so that a stuck database cannot hold up the application's other handlers.
        self._threads = anyio.CapacityLimiter(_THREADS)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            if scope["type"] != "lifespan" and (call := self._find(scope)):
                receive = await self._admit(call, scope, receive)
        except ProblemError as problem:
            answer = problem.response() if scope["type"] == "http" else WebSocketClose(1008)
            await answer(scope, receive, send)
        except ClientDisconnect:
            pass
        else:
            await self._app(scope, receive, send)

    def _find(self, scope: Scope) -> GuardedCall | None:
        method, path = scope.get("method", "GET"), _route_path(scope)
        try:
            return self._router.find(method, path, overridden=_overridden(scope))
        except ProblemError as problem:
            # Callers rely on the redirect with which frameworks answer a missing or extra trailing slash.
            other = path.removesuffix("/") if path.endswith("/") else f"{path}/"
            if problem.status == 404 and self._is_guarded(method, other):
                raise _redirect(scope, other) from None
            raise

    def _is_guarded(self, method: str, path: str) -> bool:
        with suppress(ProblemError):
            # A browser would take a location that begins with two slashes for another host.
            return not path.startswith("//") and self._router.find(method, path) is not None
        return False

    async def _admit(self, call: GuardedCall, scope: Scope, receive: Receive) -> Receive:
        if scope["type"] != "http":
            raise ProblemError(400, "invalid_call", "a guarded operation cannot be called as a WebSocket")
        request = Request(scope)
        subject, handoffs = await self._identify(request)
        body = await _read_body(Request(scope, receive))

        def settle() -> Authentic:
            path = _url_path(scope, _route_path(scope))
            query, headers = scope["query_string"], request.headers
            descriptor = describe(
                call, origin=self._origin, path=path, query=query, headers=headers, body=body
            )
            return Exchange(self._verifier, descriptor, subject, handoffs, self._denial_hold).settle(headers)

        try:
            verified = await anyio.to_thread.run_sync(settle, limiter=self._threads)
        except LimitError as error:
            raise ProblemError(413, "call_too_large", str(error)) from error
        except InputError as error:
            raise ProblemError(400, "invalid_call", str(error)) from error
        except StateUnavailableError as error:
            _log.error("refused %s: %s", call.operation, error)
            detail = "the guard cannot reach its state, and the operation did not run; send the call again"
            raise ProblemError(503, "guard_unavailable", detail, headers={"retry-after": "1"}) from error
        _log.info("verified %s: evidence digest %s", call.operation, verified.digest)
        # In place, because outer middleware reads the route and the handler's state from this same scope.
        request.state.aacp = verified
        scope[DECLARATION_KEY] = call.protection.declaration
        return _replay(body, receive)

    async def _identify(self, request: Request) -> tuple[str, Sequence[str] | None]:
        try:
            subject = await _look_up(self._subject, request)
            if not subject:
                raise ProblemError(401, "unauthenticated", "this operation needs an authenticated user")
            if not isinstance(subject, str):
                raise TypeError(
                    f"the subject function must return a string or None, not {type(subject).__name__}"
                )
            return subject, await _look_up(self._handoffs, request) if self._handoffs else None
        except HTTPException as error:
            # Middleware runs outside the framework's exception handlers.
            raise ProblemError(
                error.status_code, "refused", str(error.detail), headers=error.headers
            ) from error


async def _look_up(function: Lookup[T], request: Request) -> T:
    may_block = not inspect.iscoroutinefunction(function)
    result = await anyio.to_thread.run_sync(function, request) if may_block else function(request)
    return cast(T, await result if inspect.isawaitable(result) else result)


def _origin_of(audience: str) -> str:
    match = re.match(r"https?://[^/?#]+", audience)
    return match[0] if match else ""


def _route_path(scope: Scope) -> str:
    path: str = scope["path"]
    root = scope.get("root_path", "")
    return path.removeprefix(root) if f"{path}/".startswith(f"{root}/") else path


def _url_path(scope: Scope, route_path: str) -> str:
    return quote(scope.get("root_path", "").rstrip("/") + route_path, safe="/:@!$&'()*+,;=")


def _redirect(scope: Scope, route_path: str) -> ProblemError:
    query = scope["query_string"].decode("latin-1")
    location = _url_path(scope, route_path) + (f"?{query}" if query else "")
    return ProblemError(307, "trailing_slash", "send the call to `Location`", headers={"location": location})


def _overridden(scope: Scope) -> bool:
    if any(name.lower().replace(b"_", b"-") in _OVERRIDE_HEADERS for name, _ in scope["headers"]):
        return True
    return bool(_OVERRIDE_PARAMETER.search(unquote(scope.get("query_string", b"").decode("latin-1"))))


async def _read_body(request: Request) -> bytes:
    too_large = ProblemError(
        413, "call_too_large", f"a guarded call's body is limited to {MAX_DESCRIPTOR_BYTES} bytes"
    )
    length = request.headers.get("content-length", "")
    if length.isdecimal() and float(length) > MAX_DESCRIPTOR_BYTES:
        raise too_large
    body = await read_until_past(request, MAX_DESCRIPTOR_BYTES)
    if len(body) > MAX_DESCRIPTOR_BYTES:
        raise too_large
    return body


def _replay(body: bytes, receive: Receive) -> Receive:
    """Give the handler the very bytes that were verified."""
    waiting: list[Message] = [{"type": "http.request", "body": body, "more_body": False}]

    async def replay() -> Message:
        return waiting.pop() if waiting else await receive()

    return replay
