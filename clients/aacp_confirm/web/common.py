"""What the API and the pages share: bounded bodies, error answers and security headers."""

import math
from http import HTTPStatus
from typing import TypeVar

import msgspec
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from aacp_client.bodies import read_until_past
from aacp_confirm.errors import FrontEndError, Problem
from aacp_protocol.schema import refusal

Body = TypeVar("Body")

_SECURITY_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "x-frame-options": "DENY",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "cache-control": "no-store",
}


class SecurityHeaders:
    def __init__(self, app: ASGIApp, *, https: bool) -> None:
        self._app = app
        self._headers = _SECURITY_HEADERS | (
            {"strict-transport-security": "max-age=31536000"} if https else {}
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(self._headers)
            await send(message)

        await self._app(scope, receive, send_with_headers)


async def read_json(request: Request, kind: type[Body], limit: int) -> Body:
    body = await read_until_past(request, limit)
    if len(body) > limit:
        raise FrontEndError(Problem.TOO_LARGE, f"the body is larger than {limit:,} bytes")
    try:
        return msgspec.json.decode(body.decode("utf-8-sig"), type=kind)
    except RecursionError:
        raise FrontEndError(Problem.TOO_LARGE, "the body is nested too deeply") from None
    except msgspec.ValidationError as error:
        raise refusal(error) from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise FrontEndError(Problem.BAD_INPUT, f"the body is not JSON in UTF-8: {error}") from None


def problem_response(error: FrontEndError) -> Response:
    """RFC 9457 problem details."""
    problem, headers = error.problem, {}
    if error.retry_after is not None:
        headers["retry-after"] = str(math.ceil(error.retry_after))
    if problem is Problem.UNAUTHENTICATED:
        headers["www-authenticate"] = "Bearer"
    details = {
        "title": HTTPStatus(problem.status).phrase,
        "status": problem.status,
        "code": problem.name.lower(),
        "detail": str(error),
    }
    return JSONResponse(details, problem.status, headers, "application/problem+json")
