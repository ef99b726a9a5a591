"""The visitor's cookie, the CSRF check, and pages made from templates."""

import hmac
from typing import TypeVar

import jinja2
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response

from aacp_confirm.errors import FrontEndError, Problem
from aacp_confirm.front_end import FrontEnd
from aacp_confirm.tokens import new_token
from aacp_confirm.web.common import read_json
from aacp_confirm.web.values import value_html
from aacp_protocol.text import escape

_MAX_POST_BYTES = 64 << 10

Body = TypeVar("Body")

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters["visible"] = escape
_templates.filters["value_html"] = value_html


class Browser:
    """One call from a browser."""

    def __init__(self, front_end: FrontEnd, request: Request) -> None:
        self._front = front_end
        self._request = request
        # The prefix stops a sibling host from planting the cookie.
        self._cookie_name = "__Host-aacp-confirm" if front_end.config.https else "aacp-confirm"
        self.id = request.cookies.get(self._cookie_name) or new_token()

    @property
    def now(self) -> float:
        """Not the time of the call's arrival, or a slow upload could backdate a decision."""
        return self._front.clock()

    def subject(self, *, finishing: bool = False) -> str | None:
        return self._front.access.subject(self.id, self.now, finishing=finishing)

    async def posted(self, kind: type[Body]) -> Body:
        """Return the body of a POST that our own page made."""
        headers, origin = self._request.headers, self._front.config.origin
        if headers.get("origin") != origin:
            raise FrontEndError(Problem.FORGED, f"This page works only at {origin}.")
        expected = self._front.access.csrf_token(self.id)
        if not hmac.compare_digest(headers.get("x-csrf-token", "").encode(), expected.encode()):
            raise FrontEndError(Problem.FORGED, "This page is out of date. Allow cookies and reload it.")
        return await read_json(self._request, kind, _MAX_POST_BYTES)

    def page(self, template: str, status: int = 200, *, subject: str | None, **values: object) -> Response:
        html = _templates.get_template(f"{template}.html").render(
            name=self._front.config.name,
            csrf_token=self._front.access.csrf_token(self.id),
            subject=subject,
            **values,
        )
        return self._with_cookie(HTMLResponse(html, status), self.id)

    def go_on(self, to: str | None = None, *, session: str | None = None) -> Response:
        """Answer a POST. The script then goes `to` a URL, or loads its page again."""
        return self._with_cookie(JSONResponse({"next": to}), session or self.id)

    def _with_cookie(self, response: Response, value: str) -> Response:
        if value != self._request.cookies.get(self._cookie_name):
            # Lax, because users arrive by a link in a message or a chat.
            secure = self._front.config.https
            response.set_cookie(self._cookie_name, value, secure=secure, httponly=True, samesite="lax")
        return response
