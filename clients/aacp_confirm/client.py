"""An agent's client of the front-end's API. It needs no extra, and plugs into `aacp_client.agent.Dialog`."""

import asyncio
import time
from collections.abc import Callable

import httpx
import msgspec

from aacp_client.agent import ActionDeniedError
from aacp_protocol.descriptor import Descriptor
from aacp_protocol.request import ConfirmationRequest
from aacp_protocol.status import UnobtainableStatus
from aacp_protocol.text import excerpt

_PATH = "/v1/confirmations"
_RETRY_PAUSE = 0.5


class _Answer(msgspec.Struct):
    url: str | None = None
    decision: str | None = None
    evidence: str | None = None
    unobtainable: UnobtainableStatus | None = None


class FrontEndClient:
    """`http` has the front-end as its base URL and the agent's token in its Authorization header.

    `show_link` gives the user the page's URL. Without it, every request goes out of band.
    `wait` is the length of a long poll, and `patience` how long an unreachable front-end is retried.
    """

    def __init__(
        self,
        http: httpx.AsyncClient,
        show_link: Callable[[str], object] | None = None,
        *,
        wait: float = 20,
        patience: float = 60,
    ) -> None:
        self._http = http
        self._show_link = show_link
        self._wait = wait
        self._patience = patience

    async def confirm(self, request: ConfirmationRequest, descriptor: Descriptor) -> str | UnobtainableStatus:
        """Return evidence or a status. A refusal by the API raises `httpx.HTTPStatusError`."""
        submission = {
            "request": request,
            "descriptor": msgspec.Raw(descriptor.canonical),
            "notify": self._show_link is None,
        }
        answer = await self._call("POST", _PATH, msgspec.json.encode(submission))
        if answer.url and self._show_link:
            self._show_link(answer.url)
        while not (outcome := answer.evidence or answer.unobtainable):
            answer = await self._call("GET", f"{_PATH}/{request.request_id}?wait={self._wait}")
            if answer.decision == "denied":
                raise ActionDeniedError("the user denied the action; the denial is not signed yet")
        return outcome

    async def _call(self, method: str, url: str, body: bytes | None = None) -> _Answer:
        """Both calls are safe to repeat, so a restart of the front-end costs the agent nothing."""
        give_up_at = None
        while True:
            try:
                response = await self._http.request(method, url, content=body, timeout=self._wait + 10)
                if response.is_success:
                    return msgspec.json.decode(response.content, type=_Answer)
                message = f"the front-end answered {response.status_code}: {excerpt(response.text, 500)}"
                raise httpx.HTTPStatusError(message, request=response.request, response=response)
            except (httpx.TransportError, httpx.HTTPStatusError) as error:
                give_up_at = give_up_at or time.monotonic() + self._patience
                refused = isinstance(error, httpx.HTTPStatusError) and not error.response.is_server_error
                if refused or time.monotonic() >= give_up_at:
                    raise
            await asyncio.sleep(_RETRY_PAUSE)
