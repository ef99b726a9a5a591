"""Deciding whether a call is a guarded operation, without trusting the application to route as we do.

Routers differ in what they decode, fold and collapse. So a call passes only if every reading of its path
agrees on the operation, and anything else that could reach a guarded handler is refused.
"""

import itertools
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from urllib.parse import unquote

from starlette.routing import compile_path

from aacp_client.guard.operations import VARIABLE, Operation, Protection
from aacp_client.guard.problems import ProblemError

# Matching runs on the event loop, and takes time in proportion to the path.
_MAX_PATH = 2048
_DECODINGS = 3
_CONVERTERS = ("path", "int", "float", "uuid")
_BLANK = "".join(map(chr, range(0x21)))


@dataclass(frozen=True)
class GuardedCall:
    operation: Operation
    protection: Protection
    variables: dict[str, str]


class _Route:
    def __init__(self, operation: Operation) -> None:
        self.operation = operation
        self.names = [match[1] for match in VARIABLE.finditer(operation.template)]
        # Starlette's compiler takes only identifiers as names.
        numbers = itertools.count()
        self.template = VARIABLE.sub(
            lambda match: f"{{v{next(numbers)}:{match[2] if match[2] in _CONVERTERS else 'str'}}}",
            operation.template,
        )
        self.exact = compile_path(self.template)[0]
        folded = _resolve(_fold(self.template))
        self.folded = compile_path(folded)[0]
        *self._literals, self._ending = VARIABLE.split(folded)[::3]
        self.landmark = max((*self._literals, self._ending), key=len)

    def resembles(self, path: str) -> bool:
        """The application may be mounted under any prefix, let a variable span segments, or take `.json`."""
        if self._ending == "/" and not self._literals:
            return path == "/"
        # Every call tries every guarded route, and on a long path `find` is far quicker than a pattern.
        position = 0
        for literal in self._literals:
            position = path.find(literal, position)
            if position < 0:
                return False
            position += len(literal)
        return path.endswith(self._ending, position) or path.find(f"{self._ending}.", position) >= 0

    def narrows(self, other: "_Route") -> bool:
        return bool(other.exact.match(self.template) and not self.exact.match(other.template))


class Router:
    def __init__(self, operations: Iterable[Operation]) -> None:
        self._routes = [_Route(operation) for operation in operations]
        self._guarded = [route for route in self._routes if route.operation.protection]

    def find(self, method: str, path: str, *, overridden: bool = False) -> GuardedCall | None:
        """Return the guarded operation, or None if the call cannot be one. Raise `ProblemError` in doubt."""
        if len(path) > _MAX_PATH:
            raise ProblemError(414, "call_too_large", f"a path is limited to {_MAX_PATH} characters")
        folded = _fold(path)
        resolved = _resolve(folded)
        readings = {path.casefold(), folded, resolved}
        anywhere = "".join(readings)
        near = [
            route
            for route in self._guarded
            if route.exact.match(path) or (route.landmark in anywhere and any(map(route.resembles, readings)))
        ]
        if not near:
            return None
        if overridden:
            raise ProblemError(
                400, "method_override", "this path takes no method override; use the method itself"
            )
        routes = [route for route in self._routes if route.operation.method == method]
        exact = _narrowest([route for route in routes if route.exact.match(path)])
        loose = _narrowest([route for route in routes if route.folded.match(resolved)])
        if not exact and method == "HEAD" and self.find("GET", path) is None:
            return None
        if not exact:
            self._refuse_undeclared(method, resolved, near)
            return None
        chosen = _first_guarded(exact)
        rival = _first_guarded([route for route in loose if not any(_twins(route, one) for one in exact)])
        if rival or (chosen and not {".", ".."}.isdisjoint(folded.split("/"))):
            raise _other_spelling(rival or exact[0])
        return _call(chosen, path) if chosen else None

    def _refuse_undeclared(self, method: str, resolved: str, near: list[_Route]) -> None:
        # Routers serve HEAD with the GET handler, and some take a method in any case.
        meant = {method.upper(), "GET"} if method.upper() == "HEAD" else {method.upper()}
        here = {route.operation.method for route in self._routes if route.folded.match(resolved)}
        for route in near:
            if route.operation.method == method:
                raise _other_spelling(route)
            # One handler often serves several methods, of which the document may list only one.
            shared = method not in ("GET", "HEAD", "OPTIONS") and route.folded.match(resolved)
            if route.operation.method in meant or (shared and method not in here):
                detail = (
                    f"{route.operation} needs confirmation, and the API declares no such method beside it"
                )
                raise ProblemError(
                    405, "undeclared_method", detail, headers={"allow": ", ".join(sorted(here))}
                )


def _call(route: _Route, path: str) -> GuardedCall:
    match, protection = route.exact.match(path), route.operation.protection
    assert match and protection
    return GuardedCall(
        route.operation, protection, dict(zip(route.names, match.groupdict().values(), strict=True))
    )


def _narrowest(routes: list[_Route]) -> list[_Route]:
    """Apply OpenAPI's rule that a concrete path wins over a templated one."""
    return [route for route in routes if not any(other.narrows(route) for other in routes)]


def _first_guarded(routes: list[_Route]) -> _Route | None:
    return next((route for route in routes if route.operation.protection), None)


def _twins(route: _Route, other: _Route) -> bool:
    """Whether the document itself lists both spellings, and so tells them apart."""
    return route.folded.pattern == other.folded.pattern


def _other_spelling(route: _Route) -> ProblemError:
    return ProblemError(
        404,
        "ambiguous_path",
        f"this path could be taken for {route.operation}, which needs confirmation; spell it exactly so. "
        "If it is another operation or base path, the API's OpenAPI document must list it",
    )


def _fold(path: str) -> str:
    """Undo what routers may ignore: escapes, case, backslashes, `;parameters`, blanks, doubled slashes."""
    for _ in range(_DECODINGS):
        path = unquote(path)
    path = re.split("[?#]", unicodedata.normalize("NFKC", path).casefold().replace("\\", "/"))[0]
    segments = (segment.partition(";")[0].strip(_BLANK) for segment in path.split("/"))
    return re.sub("/{2,}", "/", "/" + "/".join(segments))


def _resolve(path: str) -> str:
    """Remove dot segments and a trailing slash."""
    kept: list[str] = []
    for segment in path.split("/"):
        if segment == "..":
            del kept[-1:]
        elif segment not in ("", "."):
            kept.append(segment)
    return "/" + "/".join(kept)
