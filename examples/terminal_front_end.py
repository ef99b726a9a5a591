"""The smallest Confirmation Service front-end, for the examples: it asks on the terminal.

A real one runs apart from the agent, which must never hold its certificate, and authenticates the user.
This one reports a passkey that nobody touched, so it works with a development profile only.
"""

import asyncio
import os
import shutil

from aacp_client.profile import load_profile
from aacp_client.signer import AsyncSignerClient
from aacp_protocol.descriptor import Descriptor
from aacp_protocol.rendering import render, rendering_text
from aacp_protocol.request import ConfirmationRequest
from aacp_protocol.status import UnobtainableStatus

PROFILE = os.environ.get("AACP_SIGNER_PROFILE", "")
if not os.path.isfile(PROFILE) or not load_profile(PROFILE).dev:
    raise SystemExit("Set AACP_SIGNER_PROFILE to the profile that `aacp-signer dev --dir D` writes.")


async def confirm(request: ConfirmationRequest, descriptor: Descriptor) -> str | UnobtainableStatus:
    rendering = render(descriptor)
    print(rendering_text(rendering, shutil.get_terminal_size().columns))
    decision = await asyncio.to_thread(_ask)
    async with AsyncSignerClient(load_profile(PROFILE)) as signer:
        if decision is None:
            return await signer.report_unobtainable(request, "user-unreachable")
        signed = await signer.sign(
            request,
            descriptor,
            rendering_digest=rendering.digest(),
            decision=decision,
            method="passkey",
            loa=2,
        )
        return signed.token


def _ask() -> str | None:
    decision = None
    try:
        while decision is None:
            decision = {"accept": "confirmed", "reject": "denied"}.get(
                input("accept or reject? ").strip().lower()
            )
    except EOFError:
        pass
    print()
    return decision
