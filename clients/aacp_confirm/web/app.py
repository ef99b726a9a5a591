"""The ASGI application, and the one place where errors become answers."""

from functools import partial

import structlog
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Mount
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from aacp_confirm.errors import FrontEndError, Problem
from aacp_confirm.front_end import FrontEnd
from aacp_confirm.web.api import Api
from aacp_confirm.web.browser import Browser
from aacp_confirm.web.common import SecurityHeaders, problem_response
from aacp_confirm.web.health import Health
from aacp_confirm.web.pages import Pages
from aacp_protocol.errors import InputError, LimitError

_log = structlog.get_logger(__name__)


def create_app(front_end: FrontEnd) -> ASGIApp:
    static = Mount("/static", StaticFiles(packages=[(__package__, "static")]))
    routes = [*Api(front_end).routes, *Pages(front_end).routes, *Health(front_end).routes, static]
    refuse = partial(_refuse, front_end)
    app = Starlette(
        routes=routes,
        exception_handlers={FrontEndError: refuse, InputError: refuse, ClientDisconnect: refuse, 404: refuse},
    )
    # The redirect would be built from the Host header and, behind a proxy, with the wrong scheme.
    app.router.redirect_slashes = False
    return SecurityHeaders(app, https=front_end.config.https)


def _refuse(front_end: FrontEnd, request: Request, cause: Exception) -> Response:
    error = _as_refusal(cause)
    if error.problem is Problem.STORE_UNAVAILABLE:
        _log.error("store_unavailable", cause=str(error))
    if request.method != "GET" or request.url.path.startswith("/v1/"):
        return problem_response(error)
    browser = Browser(front_end, request)
    subject = browser.subject(finishing=True) if error.problem is Problem.NOT_FOUND else None
    return browser.page("problem", error.problem.status, subject=subject, message=str(error))


def _as_refusal(cause: Exception) -> FrontEndError:
    if isinstance(cause, FrontEndError):
        return cause
    if isinstance(cause, InputError):
        return FrontEndError(
            Problem.TOO_LARGE if isinstance(cause, LimitError) else Problem.BAD_INPUT, str(cause)
        )
    if isinstance(cause, ClientDisconnect):
        return FrontEndError(Problem.BAD_INPUT, "the body was cut short")
    return FrontEndError(Problem.NOT_FOUND, "There is nothing at this address.")
