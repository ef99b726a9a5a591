"""The users' pages, and the calls that their script makes. Starlette runs the plain functions in threads."""

from asyncio import to_thread
from typing import get_args

import msgspec
import structlog
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from aacp_confirm.errors import FrontEndError, Problem
from aacp_confirm.front_end import FrontEnd
from aacp_confirm.passkeys import Json
from aacp_confirm.store.dialogs import Dialog
from aacp_confirm.web.browser import Browser
from aacp_protocol.evidence import Decision
from aacp_protocol.rendering import Rendering
from aacp_protocol.request import parse_request

_SIGNATURE_WAIT = 1.0

_log = structlog.get_logger(__name__)


class _Enrolment(msgspec.Struct, forbid_unknown_fields=True):
    credential: Json


class _SignIn(_Enrolment):
    expires: int


class _Choice(_Enrolment):
    decision: Decision


class Pages:
    def __init__(self, front_end: FrontEnd) -> None:
        self._front = front_end
        self.routes = [
            Route("/", self._inbox),
            Route("/sign-in", self._sign_in, methods=["POST"]),
            Route("/sign-out", self._sign_out, methods=["POST"]),
            Route("/enrol/{token}", self._enrolment_page),
            Route("/enrol/{token}", self._enrol, methods=["POST"]),
            Route("/confirm/{link}", self._dialog_page),
            Route("/confirm/{link}", self._decide, methods=["POST"]),
            Route("/confirm/{link}/stage", self._dialog_stage),
        ]

    def _inbox(self, request: Request) -> Response:
        browser = Browser(self._front, request)
        if not (subject := browser.subject()):
            return self._sign_in_page(browser)
        waiting = self._front.store.dialogs.open_in_band(subject, browser.now)
        return browser.page("inbox", subject=subject, dialogs=waiting, now=browser.now)

    def _sign_in_page(self, browser: Browser) -> Response:
        expires, options = self._front.access.sign_in_options(browser.id, browser.now)
        return browser.page("sign_in", subject=None, expires=expires, options=options)

    async def _sign_in(self, request: Request) -> Response:
        browser = Browser(self._front, request)
        body = await browser.posted(_SignIn)
        sign_in = self._front.access.sign_in
        session = await to_thread(sign_in, body.credential, body.expires, browser.id, browser.now)
        return browser.go_on(session=session)

    async def _sign_out(self, request: Request) -> Response:
        browser = Browser(self._front, request)
        await browser.posted(dict)
        await to_thread(self._front.store.sessions.end, browser.id)
        return browser.go_on()

    def _enrolment_page(self, request: Request) -> Response:
        # Looking does not use up the link: mail scanners follow links.
        browser = Browser(self._front, request)
        invitation = self._front.store.users.invitation(request.path_params["token"], browser.now)
        options = self._front.access.enrolment_options(invitation, browser.id)
        return browser.page("enrol", subject=None, invited=invitation.subject, options=options)

    async def _enrol(self, request: Request) -> Response:
        browser, token = Browser(self._front, request), request.path_params["token"]
        body = await browser.posted(_Enrolment)
        enrol = self._front.access.enrol
        invitation, session = await to_thread(enrol, token, body.credential, browser.id, browser.now)
        _log.info("enrolled", passkey=body.credential["id"])
        return browser.go_on(invitation.return_url or "/", session=session)

    def _dialog_page(self, request: Request) -> Response:
        browser = Browser(self._front, request)
        if not (subject := browser.subject(finishing=True)):
            return self._sign_in_page(browser)
        dialog = self._front.decisions.find(request.path_params["link"], subject)
        stage = _stage(dialog, browser.now)
        if stage == "open" and not browser.subject():
            return self._sign_in_page(browser)
        agent = self._front.store.agents.with_id(dialog.agent_id)
        return browser.page(
            "dialog",
            subject=subject,
            dialog=dialog,
            stage=stage,
            now=browser.now,
            audience=parse_request(dialog.request).audience,
            rendering=msgspec.json.decode(dialog.rendering, type=Rendering),
            options={choice: self._front.decisions.options(dialog, choice) for choice in get_args(Decision)},
            return_url=agent and agent.return_url,
        )

    def _dialog_stage(self, request: Request) -> Response:
        browser = Browser(self._front, request)
        dialog = self._front.decisions.find(request.path_params["link"], _require_subject(browser))
        return JSONResponse({"stage": _stage(dialog, browser.now)})

    async def _decide(self, request: Request) -> Response:
        browser, link = Browser(self._front, request), request.path_params["link"]
        body = await browser.posted(_Choice)
        subject = await to_thread(_require_subject, browser)
        collect = self._front.decisions.collect
        dialog = await to_thread(collect, link, subject, body.decision, body.credential, browser.now)
        self._front.clerk.wake()
        await self._front.clerk.wait(dialog.request_id, _SIGNATURE_WAIT)
        return browser.go_on()


def _require_subject(browser: Browser) -> str:
    if subject := browser.subject(finishing=True):
        return subject
    raise FrontEndError(Problem.UNAUTHENTICATED, "You are signed out. Reload the page to sign in.")


def _stage(dialog: Dialog, now: float) -> str:
    """Which of the dialog page's faces to show."""
    if dialog.reason:
        return "expired" if dialog.reason == "dialog-expired" else "failed"
    if dialog.decision == "confirmed":
        return "accepted" if dialog.evidence else "signing"
    if dialog.decision == "denied":
        return "rejected"
    return "open" if now < dialog.deadline else "expired"
