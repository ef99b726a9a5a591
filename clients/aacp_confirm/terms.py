"""The signer's terms for this front-end, so that nobody is asked what could never be signed."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass
from typing import TYPE_CHECKING

import structlog

from aacp_client.errors import SignerError
from aacp_client.signer import AsyncSignerClient
from aacp_confirm.config import Assurance
from aacp_confirm.errors import FrontEndError, Problem
from aacp_confirm.passkeys import METHOD
from aacp_protocol.descriptor import Descriptor
from aacp_protocol.request import ConfirmationRequest

if TYPE_CHECKING:
    from aacp_protocol.v1.signer_pb2 import Grant, IssuerPolicy, WhoAmIResponse

_ANY = "*"
# With earlier terms to go by, a silent signer should hardly delay a submission.
_FIRST_TIMEOUT, _LATER_TIMEOUT = 5.0, 1.0

_log = structlog.get_logger(__name__)


@dataclass(frozen=True)
class Terms:
    grant: Grant
    issuer: IssuerPolicy

    def require_signable(self, request: ConfirmationRequest, descriptor: Descriptor) -> None:
        if not {request.audience, _ANY} & set(self.grant.audiences):
            raise _unsignable("request.audience", "does not let this front-end sign for it")
        if request.lifetime > self.issuer.max_lifetime_seconds:
            raise _unsignable(
                "request.lifetime", f"allows at most {self.issuer.max_lifetime_seconds} seconds"
            )
        required = self.issuer.required_parameters.get(descriptor.type)
        for name in required.names if required else ():
            if name not in descriptor.confirmed_parameters:
                raise _unsignable(f"descriptor.parameters.{name}", "requires it, with confirm: true")


class TermsSource:
    """Asks the signer every time, because its policy reloads. Concurrent callers share one question."""

    def __init__(self, signer: AsyncSignerClient, assurance: Assurance) -> None:
        self._signer = signer
        self._highest_loa = max(assurance.synced, assurance.device_bound)
        self._question: asyncio.Task[None] | None = None
        self._terms: Terms | None = None
        self._obstacle: str | None = None

    async def obstacle(self) -> str | None:
        """Why no decision could be signed now."""
        if self._question is None or self._question.done():
            self._question = asyncio.create_task(self._ask())
        await asyncio.shield(self._question)
        return self._obstacle

    async def current(self) -> Terms:
        """During an outage the last terms stand: the signer may well be back before the user decides."""
        obstacle = await self.obstacle()
        if self._terms is None:
            raise FrontEndError(Problem.SIGNER_UNAVAILABLE, f"nobody was asked, because {obstacle}")
        return self._terms

    async def _ask(self) -> None:
        try:
            caller = await self._signer.who_am_i(timeout=_LATER_TIMEOUT if self._terms else _FIRST_TIMEOUT)
        except SignerError as error:
            self._terms = self._terms if error.retryable else None
            self._note(f"the signer cannot be used: {error.reason}", cause=error.message)
            return
        self._terms = self._terms_of(caller)
        wanted = f"front-end role for its issuer with method {METHOD} up to loa {self._highest_loa}"
        self._note(None if self._terms else f"the signer grants this certificate no {wanted}")

    def _terms_of(self, caller: WhoAmIResponse) -> Terms | None:
        name = self._signer.profile.issuer or caller.default_issuer
        issuer = next((issuer for issuer in caller.issuer_policies if issuer.name == name), None)
        # The signer goes by the first grant that covers the issuer.
        covering = (g for g in caller.grants if g.role == "front-end" and {name, _ANY} & set(g.issuers))
        grant = next(covering, None)
        if issuer and grant and grant.max_loa >= self._highest_loa and {METHOD, _ANY} & set(grant.methods):
            return Terms(grant, issuer)
        return None

    def _note(self, obstacle: str | None, **details: str) -> None:
        if obstacle and obstacle != self._obstacle:
            _log.warning("signer_unusable", obstacle=obstacle, **details)
        self._obstacle = obstacle


def _unsignable(field: str, rule: str) -> FrontEndError:
    return FrontEndError(Problem.UNSIGNABLE, f"{field}: the signer {rule}")
