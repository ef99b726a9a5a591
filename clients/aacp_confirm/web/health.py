"""Liveness and readiness."""

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from aacp_confirm.front_end import FrontEnd


class Health:
    def __init__(self, front_end: FrontEnd) -> None:
        self._front = front_end
        self.routes = [Route("/healthz", self._live), Route("/readyz", self._ready)]

    async def _live(self, request: Request) -> Response:
        return PlainTextResponse("ok\n")

    async def _ready(self, request: Request) -> Response:
        obstacle = await self._front.terms.obstacle()
        return PlainTextResponse(f"{obstacle or 'ok'}\n", 503 if obstacle else 200)
