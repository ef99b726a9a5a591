"""Tells the signer how a dialog ended. Every step can be repeated after a crash."""

import asyncio
from collections.abc import Callable

import structlog

from aacp_client.errors import SignerError
from aacp_client.signer import AsyncSignerClient
from aacp_confirm.passkeys import METHOD
from aacp_confirm.store.dialogs import Dialog, Dialogs
from aacp_protocol.encoding import digest, format_time
from aacp_protocol.status import UnobtainableReason, UnobtainableStatus

_CALL_TIMEOUT = 3.0
# The signer refuses a confirmation that is older than this, so further waiting would only hold up the agent.
_CONFIRMATION_PATIENCE = 120.0

_log = structlog.get_logger(__name__)


class Settlement:
    def __init__(self, dialogs: Dialogs, signer: AsyncSignerClient, clock: Callable[[], float]) -> None:
        self._dialogs = dialogs
        self._signer = signer
        self._clock = clock

    async def attempt(self, dialog: Dialog) -> bool:
        """Return whether the dialog moved on, by getting its answer or by being settled."""
        if dialog.reason:
            return await self._report(dialog, dialog.reason)
        try:
            await self._sign(dialog)
        except SignerError as error:
            await self._note(dialog, error)
            if self._worth_waiting(dialog, error):
                return False
            await asyncio.to_thread(self._dialogs.abandon_confirmation, dialog.request_id)
            return await self._report(dialog, "cs-error")
        return True

    def _worth_waiting(self, dialog: Dialog, error: SignerError) -> bool:
        # After cs-error an agent may ask again, so a denial waits for its signature whatever the refusal.
        if dialog.decision == "denied":
            return True
        return error.retryable and self._clock() < (dialog.decided_at or 0) + _CONFIRMATION_PATIENCE

    async def _sign(self, dialog: Dialog) -> None:
        assert dialog.decision is not None and dialog.loa is not None
        # All from the stored row: if the signer committed before a crash, it returns the same bytes.
        signed = await self._signer.sign(
            dialog.request,
            dialog.descriptor,
            rendering_digest=digest(dialog.rendering),
            decision=dialog.decision,
            method=METHOD,
            loa=dialog.loa,
            decided_at=dialog.decided_at,
            format=dialog.format,
            timeout=_CALL_TIMEOUT,
        )
        await asyncio.to_thread(
            self._dialogs.record_evidence, dialog.request_id, signed.token, signed.digest, self._clock()
        )
        _log.info("signed", request_id=dialog.request_id, decision=dialog.decision, digest=signed.digest)

    async def _report(self, dialog: Dialog, reason: UnobtainableReason) -> bool:
        settled = True
        try:
            status = await self._signer.report_unobtainable(dialog.request, reason, timeout=_CALL_TIMEOUT)
        except SignerError as error:
            await self._note(dialog, error)
            # A status is unsigned, so the agent need not wait for the signer, which is told later.
            status = UnobtainableStatus(dialog.request_id, reason, format_time(self._clock()))
            settled = not error.retryable
        await asyncio.to_thread(self._dialogs.record_status, dialog.request_id, status.canonical().decode())
        if settled:
            await asyncio.to_thread(self._dialogs.record_reported, dialog.request_id, self._clock())
            _log.info("unobtainable", request_id=dialog.request_id, reason=reason)
        return settled or dialog.status is None

    async def _note(self, dialog: Dialog, error: SignerError) -> None:
        """Keep and log an error once, however often the call is repeated."""
        if error.reason != dialog.signer_error:
            _log.warning(
                "signer_error", request_id=dialog.request_id, reason=error.reason, cause=error.message
            )
            await asyncio.to_thread(self._dialogs.record_signer_error, dialog.request_id, error.reason)
