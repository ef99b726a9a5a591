"""The guard for FastAPI: `confirmed` marks a route, and `protect` enforces the marks."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from fastapi import Depends, FastAPI, Request, params, routing
from fastapi.openapi.utils import get_openapi
from starlette.middleware import Middleware
from starlette.routing import BaseRoute, Host, Mount, compile_path
from starlette.types import ASGIApp, Receive, Scope, Send

from aacp_client.guard.declaration import EXTENSION, DeclarationError, parse_declaration
from aacp_client.guard.document import open_document
from aacp_client.guard.middleware import DECLARATION_KEY, Guard, Lookup
from aacp_client.guard.operations import Operation, read_operations
from aacp_client.verifier import Verifier

# Recent FastAPI keeps included routers as a tree. Earlier releases copy their routes into one flat list.
_flattened: Callable[[Sequence[BaseRoute]], Iterator[Any]] = getattr(routing, "iter_route_contexts", iter)


def confirmed(
    type: str,
    *,
    effect: str | None = None,
    reversible: bool = False,
    parameters: Mapping[str, str | Mapping[str, Any]] | None = None,
    dependencies: Sequence[params.Depends] = (),
) -> dict[str, Any]:
    """Return a route's keyword arguments: `@app.post("/bookings", **confirmed("flight_booking"))`.

    `parameters` is `confirm-parameters`, in which a plain string is a label.
    """
    shown = {
        name: {"label": how} if isinstance(how, str) else how for name, how in (parameters or {}).items()
    }
    extension = {"type": type, "reversible": reversible, "confirm-parameters": shown}
    extension |= {"effect": effect} if effect else {}
    declaration = parse_declaration(extension, f"the route of type {type!r}")

    async def require_verified(request: Request) -> None:
        """Hold at the route itself, however the call was routed here."""
        if request.scope.get(DECLARATION_KEY) != declaration:
            raise DeclarationError(
                f"a call reached the {type!r} route unverified; is protect(app, ...) missing?"
            )

    return {
        "openapi_extra": {EXTENSION: extension},
        "dependencies": [Depends(require_verified), *dependencies],
    }


def protect(app: FastAPI, *, verifier: Verifier, subject: Lookup[str | None], **options: Any) -> None:
    """Guard the marked routes that `app` has at start-up. The arguments are those of `Guard`."""

    def build(inner: ASGIApp) -> ASGIApp:
        try:
            operations = _without_shadowed(_operations(app.routes, ""))
            return Guard(inner, openapi=operations, verifier=verifier, subject=subject, **options)
        except DeclarationError as error:
            return _Broken(error)

    if app.middleware_stack is not None:
        raise DeclarationError("call protect() before the application starts")
    # Innermost, so that it sees the user whom other middleware authenticated and the path as it is routed.
    app.user_middleware.append(Middleware(build))
    app.state.aacp_protected = True


def _operations(routes: Sequence[BaseRoute], prefix: str) -> Iterator[Operation]:
    """Read the routes themselves: `app.openapi()` leaves out hidden routes and mounted applications."""
    for route in _flattened(routes):
        original = getattr(route, "original_route", route)
        path = prefix + (getattr(route, "path", None) or "")
        if isinstance(original, Mount | Host):
            # Evidence verifies once, so an application with a guard of its own is left to that guard.
            has_guard = isinstance(original.app, FastAPI) and hasattr(original.app.state, "aacp_protected")
            for operation in _operations(original.routes, path):
                yield replace(operation, protection=None) if has_guard else operation
        elif path != prefix:
            yield from read_operations(open_document(_document(route, path)))


def _without_shadowed(operations: Iterator[Operation]) -> Iterator[Operation]:
    """FastAPI takes the first route that matches, so an open one behind a guarded one is no way past it."""
    guarded: list[Operation] = []
    for operation in operations:
        if operation.protection:
            guarded.append(operation)
        if operation.protection or not any(_covers(earlier, operation) for earlier in guarded):
            yield operation


def _covers(earlier: Operation, later: Operation) -> bool:
    spans_more = ":path}" in later.template and not earlier.template.endswith(":path}")
    if spans_more or earlier.method != later.method:
        return False
    return bool(compile_path(earlier.template)[0].match(later.template))


def _document(route: Any, template: str) -> dict[str, Any]:
    """Describe one route, under a template that keeps converters such as `{name:path}`."""
    extra = getattr(route, "openapi_extra", None) or {}
    document = get_openapi(title="-", version="-", routes=[route]) if EXTENSION in extra else {"paths": {}}
    item = document["paths"].get(route.path_format) or {
        method.lower(): extra for method in getattr(route, "methods", None) or ()
    }
    return document | {"paths": {template: item}}


class _Broken:
    """Stops the server, which would take a plain exception at start-up for a lack of lifespan support."""

    def __init__(self, error: DeclarationError) -> None:
        self._message = str(error)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await receive()
            await send({"type": "lifespan.startup.failed", "message": self._message})
        raise DeclarationError(self._message)
