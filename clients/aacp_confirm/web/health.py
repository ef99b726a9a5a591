"""Liveness and readiness."""

import asyncio

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from aacp_client.errors import SignerError
from aacp_confirm.front_end import FrontEnd
from aacp_confirm.passkeys import METHOD

_SIGNER_TIMEOUT = 2.0


class Health:
    def __init__(self, front_end: FrontEnd) -> None:
        self._front = front_end
        self._check: asyncio.Task[str | None] | None = None
        self.routes = [Route("/healthz", self._live), Route("/readyz", self._ready)]

    async def _live(self, request: Request) -> Response:
        return PlainTextResponse("ok\n")

    async def _ready(self, request: Request) -> Response:
        # Anyone may call this, so callers share one question to the signer.
        if self._check is None or self._check.done():
            self._check = asyncio.create_task(self._obstacle())
        obstacle = await asyncio.shield(self._check)
        return PlainTextResponse(f"{obstacle or 'ok'}\n", 503 if obstacle else 200)

    async def _obstacle(self) -> str | None:
        try:
            caller = await self._front.signer.who_am_i(timeout=_SIGNER_TIMEOUT)
        except SignerError as error:
            return f"the signer cannot be used: {error.reason}"
        assurance = self._front.config.assurance
        loa = max(assurance.synced, assurance.device_bound)
        for grant in caller.grants:
            if grant.role == "front-end" and grant.max_loa >= loa and {METHOD, "*"} & set(grant.methods):
                return None
        return f"the signer grants this certificate no front-end role with method {METHOD} up to loa {loa}"
