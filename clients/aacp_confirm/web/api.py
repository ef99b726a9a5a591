"""The agents' API."""

import re
from asyncio import to_thread

import msgspec
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from aacp_confirm.errors import FrontEndError, Problem
from aacp_confirm.front_end import FrontEnd
from aacp_confirm.intake import Submission
from aacp_confirm.store.agents import Agent
from aacp_confirm.store.dialogs import Summary
from aacp_confirm.web.common import read_json
from aacp_protocol.encoding import format_time
from aacp_protocol.request import parse_request_id

_PATH = "/v1/confirmations"
_MAX_SUBMISSION_BYTES = 512 << 10
_LONGEST_WAIT = 60.0
_REPORT_WAIT = 5.0


class Api:
    def __init__(self, front_end: FrontEnd) -> None:
        self._front = front_end
        self.routes = [
            Route(_PATH, self._submit, methods=["POST"]),
            Route(_PATH + "/{request_id}", self._poll),
        ]

    async def _submit(self, request: Request) -> Response:
        agent = await self._agent(request)
        submission = await read_json(request, Submission, _MAX_SUBMISSION_BYTES)
        dialog = await self._front.intake.submit(agent, submission)
        self._front.clerk.wake()
        summary = await self._own(agent, dialog.request_id)
        if summary.reason:
            # Nobody can be asked, so answer with the status rather than have the agent poll for it.
            summary = await self._front.clerk.wait(summary.request_id, _REPORT_WAIT) or summary
        location = {"location": f"{_PATH}/{summary.request_id}"}
        return JSONResponse(self._view(summary), 200 if summary.answered else 202, location)

    async def _poll(self, request: Request) -> Response:
        agent = await self._agent(request)
        seconds = _wait(request)
        summary = await self._own(agent, parse_request_id(request.path_params["request_id"]))
        if seconds and not summary.answered:
            summary = await self._front.clerk.wait(summary.request_id, seconds) or summary
            # The token may have been withdrawn during the wait.
            await self._agent(request)
        return JSONResponse(self._view(summary))

    async def _agent(self, request: Request) -> Agent:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        bearer = token.strip() if scheme.lower() == "bearer" else ""
        return await to_thread(self._front.store.agents.authenticate, bearer)

    async def _own(self, agent: Agent, request_id: str) -> Summary:
        summary = await to_thread(self._front.store.dialogs.summary, request_id)
        if summary is None or summary.agent_id != agent.id:
            raise FrontEndError(Problem.NOT_FOUND, "this agent submitted no request with that id")
        return summary

    def _view(self, dialog: Summary) -> dict[str, object]:
        view: dict[str, object] = {"request-id": dialog.request_id, "state": dialog.state}
        if dialog.evidence:
            view["evidence"] = dialog.evidence
        elif dialog.status:
            view["unobtainable"] = msgspec.json.decode(dialog.status)
        elif dialog.decision == "denied":
            # An agent needs no signature in order to stop. It does need one in order to act.
            view["decision"] = "denied"
        elif dialog.closed_at is None:
            view["expires-at"] = format_time(dialog.deadline)
            if not dialog.out_of_band:
                view["url"] = self._front.config.dialog_url(dialog.link)
        return view


def _wait(request: Request) -> float:
    text = request.query_params.get("wait", "0")
    if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", text):
        raise FrontEndError(Problem.BAD_INPUT, "wait must be a number of seconds")
    return min(float(text), _LONGEST_WAIT)
