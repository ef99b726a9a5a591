"""Takes an agent's submission and opens a dialog."""

from asyncio import to_thread
from collections.abc import Callable
from typing import TypeVar

import msgspec

from aacp_confirm import reach
from aacp_confirm.config import Config
from aacp_confirm.errors import FrontEndError, Problem
from aacp_confirm.store import Store
from aacp_confirm.store.agents import ANY, Agent
from aacp_confirm.store.dialogs import Dialog
from aacp_confirm.terms import TermsSource
from aacp_confirm.tokens import new_token
from aacp_protocol.descriptor import Descriptor, parse_descriptor
from aacp_protocol.errors import InputError
from aacp_protocol.evidence import Format
from aacp_protocol.rendering import render
from aacp_protocol.request import ConfirmationRequest, parse_request

_RATE_WINDOW = 60.0
_SAME_SUBMISSION = ("agent_id", "request", "format", "out_of_band")

Parsed = TypeVar("Parsed")


class Submission(msgspec.Struct, forbid_unknown_fields=True):
    # Raw, so that the protocol's strict parser sees the numbers and members as they were sent.
    request: msgspec.Raw
    descriptor: msgspec.Raw
    format: Format = "jws"
    notify: bool = False


class Intake:
    def __init__(self, config: Config, store: Store, terms: TermsSource, clock: Callable[[], float]) -> None:
        self._config = config
        self._store = store
        self._terms = terms
        self._clock = clock

    async def submit(self, agent: Agent, submission: Submission) -> Dialog:
        """Open a dialog, or return the one that the same submission opened before."""
        request, descriptor = await to_thread(_read, agent, submission)
        dialog = await to_thread(self._new_dialog, agent, submission, request, descriptor)
        # A repeat gets its dialog whatever has since become of the signer or its policy.
        if earlier := await to_thread(self._earlier, dialog):
            return earlier
        terms = await self._terms.current()
        terms.require_signable(request, descriptor)
        min_loa = max(dialog.min_loa, terms.issuer.min_loa)
        return await to_thread(self._open, msgspec.structs.replace(dialog, min_loa=min_loa))

    def _earlier(self, dialog: Dialog) -> Dialog | None:
        earlier = self._store.dialogs.get(dialog.request_id)
        if earlier and any(getattr(earlier, name) != getattr(dialog, name) for name in _SAME_SUBMISSION):
            message = "another submission has this request-id; make a new request"
            raise FrontEndError(Problem.CONFLICT, message)
        return earlier

    def _open(self, dialog: Dialog) -> Dialog:
        now = self._clock()
        with self._store.transaction():
            if earlier := self._earlier(dialog):
                return earlier
            self._require_rate(dialog, now)
            self._store.dialogs.add(dialog)
            if dialog.deadline <= now:
                self._store.dialogs.close(dialog.request_id, "dialog-expired", now)
            elif not self._can_confirm(dialog):
                self._store.dialogs.close(dialog.request_id, "user-unreachable", now)
        return dialog

    def _new_dialog(
        self, agent: Agent, submission: Submission, request: ConfirmationRequest, descriptor: Descriptor
    ) -> Dialog:
        now = self._clock()
        deadline = now + self._config.dialog_time
        return Dialog(
            request_id=request.request_id,
            link=new_token(),
            nonce=new_token(),
            agent_id=agent.id,
            agent_name=agent.name,
            subject=request.subject,
            format=submission.format,
            min_loa=request.min_loa,
            out_of_band=submission.notify or bool(reach.modes(request)),
            created_at=now,
            deadline=deadline if descriptor.expires is None else min(deadline, descriptor.expires),
            request=request.canonical(),
            descriptor=descriptor.canonical,
            rendering=render(descriptor).canonical(),
        )

    def _can_confirm(self, dialog: Dialog) -> bool:
        passkeys = self._store.users.passkeys(dialog.subject)
        return any(reach.strong_enough(passkey, dialog, self._config) for passkey in passkeys)

    def _require_rate(self, dialog: Dialog, now: float) -> None:
        limits, nth_latest = self._config.limits, self._store.dialogs.nth_latest
        for whose, oldest in (
            ("agent", nth_latest("agent_id", dialog.agent_id, limits.per_agent_per_minute)),
            ("user", nth_latest("subject", dialog.subject, limits.per_user_per_minute)),
        ):
            if oldest is not None and (wait := oldest + _RATE_WINDOW - now) > 0:
                message = f"too many requests for this {whose} in the last minute"
                raise FrontEndError(Problem.RATE_LIMITED, message, retry_after=wait)


def _read(agent: Agent, submission: Submission) -> tuple[ConfirmationRequest, Descriptor]:
    request = _parse("request", parse_request, submission.request)
    _require_scope(agent, request)
    descriptor = _parse("descriptor", parse_descriptor, submission.descriptor)
    if descriptor.digest != request.action_digest:
        raise FrontEndError(Problem.BAD_INPUT, "the request's action-digest is not the descriptor's")
    return request, descriptor


def _parse(member: str, parse: Callable[[bytes], Parsed], raw: msgspec.Raw) -> Parsed:
    try:
        return parse(bytes(raw))
    except InputError as error:
        raise type(error)(error.message, f"{member}.{error.field}" if error.field else member) from None


def _require_scope(agent: Agent, request: ConfirmationRequest) -> None:
    for name, value, allowed in (
        ("audience", request.audience, agent.audiences),
        ("subject", request.subject, agent.subjects),
    ):
        if ANY not in allowed and value not in allowed:
            raise FrontEndError(Problem.OUT_OF_SCOPE, f"this agent may not ask for the request's {name}")
