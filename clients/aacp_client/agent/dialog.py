"""Asking one user for decisions, with the rule that a denied action is not asked for again."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from weakref import WeakValueDictionary

from aacp_client.agent.errors import ActionDeniedError, ConfirmationUnobtainableError
from aacp_protocol.descriptor import Descriptor
from aacp_protocol.errors import InputError
from aacp_protocol.request import ConfirmationRequest
from aacp_protocol.status import UnobtainableStatus
from aacp_protocol.tokens import open_token, token_bytes, token_text

Confirm = Callable[[ConfirmationRequest, Descriptor], Awaitable[str | bytes | UnobtainableStatus]]
"""Takes a request to a Confirmation Service, and returns its evidence or its status.

It raises `ActionDeniedError` if the user said no and there is no evidence of it yet.
"""

_Action = tuple[str, str]


class Dialog:
    """The agent's side of a conversation. It carries evidence, and leaves verifying to whoever acts."""

    def __init__(self, confirm: Confirm) -> None:
        self._confirm = confirm
        self._denied: set[_Action] = set()
        self._asking: WeakValueDictionary[_Action, asyncio.Lock] = WeakValueDictionary()

    async def ask(self, request: ConfirmationRequest, descriptor: Descriptor) -> str:
        """Return the evidence as text. A denial is returned too, because the acting agent must see it."""
        if request.action_digest != descriptor.digest:
            raise InputError("the request was made for another descriptor", "action-digest")
        action = (request.subject, descriptor.digest_without_expiry)
        # One question at a time for an action, so that a denial also stops those that wait behind it.
        async with self._asking.setdefault(action, asyncio.Lock()):
            if action in self._denied:
                raise ActionDeniedError("the user has denied this action in this turn")
            try:
                answer = await self._confirm(request, descriptor)
            except ActionDeniedError:
                self._denied.add(action)
                raise
            if isinstance(answer, UnobtainableStatus):
                raise ConfirmationUnobtainableError(answer)
            if is_denial(answer):
                self._denied.add(action)
            return token_text(token_bytes(answer))

    def new_turn(self) -> None:
        """Call this when the user speaks again. Never offer it to a model as a tool."""
        self._denied.clear()


def is_denial(token: str | bytes) -> bool:
    """Read the decision without checking the signature, which is safe because it can only stop an action."""
    with suppress(InputError):
        return open_token(token).evidence().decision == "denied"
    return False
