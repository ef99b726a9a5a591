"""Calling a guarded API: get the user's decision when it asks for one, and send the call again."""

from contextlib import suppress
from typing import Any

import httpx
import msgspec

from aacp_client import wire
from aacp_client.agent.dialog import Dialog, is_denial
from aacp_client.agent.errors import (
    ActionDeniedError,
    ConfirmationStaleError,
    EvidenceRefusedError,
    OutcomeUnknownError,
)
from aacp_protocol.descriptor import parse_descriptor
from aacp_protocol.request import parse_request
from aacp_protocol.text import escape


class _Problem(msgspec.Struct):
    code: str
    outcome: str
    detail: str = ""
    request: msgspec.Raw = msgspec.Raw()
    descriptor: msgspec.Raw = msgspec.Raw()


class ConfirmingClient:
    def __init__(self, http: httpx.AsyncClient, dialog: Dialog, *, stale_retries: int = 1) -> None:
        self._http = http
        self._dialog = dialog
        self._stale_retries = stale_retries

    async def request(self, method: str, url: httpx.URL | str, **options: Any) -> httpx.Response:
        """Return the API's own answer, or raise `NotConfirmedError` or `OutcomeUnknownError`.

        `options` are those of `build_request`.
        """
        call = self._http.build_request(method, url, **options)
        await call.aread()  # The same bytes must be sent twice.
        response = await self._http.send(call)
        problem = _confirmation_problem(response)
        for expected in ("absent", *["stale"] * self._stale_retries):
            if problem is None or problem.outcome != expected or not problem.request:
                break
            # After a redirect, the request is for the call that the API saw last.
            response = await self._confirm_and_send(response.request, problem)
            problem = _confirmation_problem(response)
        if problem is None:
            return response
        detail = escape(problem.detail)
        if problem.outcome == "denied":
            raise ActionDeniedError(detail)
        if problem.outcome == "stale":
            raise ConfirmationStaleError(detail)
        raise EvidenceRefusedError(escape(problem.outcome), detail)

    async def _confirm_and_send(self, call: httpx.Request, problem: _Problem) -> httpx.Response:
        request, descriptor = (
            parse_request(bytes(problem.request)),
            parse_descriptor(bytes(problem.descriptor)),
        )
        evidence = await self._dialog.ask(request, descriptor)
        call.headers[wire.EVIDENCE_HEADER] = evidence
        if not is_denial(evidence):
            return await self._send_confirmed(call)
        # The API should record the denial, but the user's answer stands whether or not it gets there.
        with suppress(httpx.HTTPError):
            await self._http.send(call, follow_redirects=False)
        raise ActionDeniedError("the user denied the action")

    async def _send_confirmed(self, call: httpx.Request) -> httpx.Response:
        try:
            # A redirect now comes from the handler, which has run. Following it would hand the evidence
            # to another address, and pass off a refusal from there as the outcome of this call.
            return await self._http.send(call, follow_redirects=False)
        except httpx.RequestError as error:
            raise OutcomeUnknownError(
                f"the confirmed call got no answer ({type(error).__name__}), and may have taken effect"
            ) from error


def _confirmation_problem(response: httpx.Response) -> _Problem | None:
    if response.headers.get("content-type", "").startswith(wire.PROBLEM_JSON):
        with suppress(msgspec.DecodeError):
            problem = msgspec.json.decode(response.content, type=_Problem)
            return problem if problem.code in (wire.REQUIRED, wire.STALE, wire.UNAVAILABLE) else None
    return None
