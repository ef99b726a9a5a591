"""The parts of a running front-end, put together."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager, closing
from dataclasses import dataclass

from aacp_client.profile import load_profile
from aacp_client.signer import AsyncSignerClient
from aacp_confirm.access import Access
from aacp_confirm.clerk import Clerk
from aacp_confirm.config import Config
from aacp_confirm.decisions import Decisions
from aacp_confirm.intake import Intake
from aacp_confirm.notices import Notifier
from aacp_confirm.settlement import Settlement
from aacp_confirm.store import Store
from aacp_confirm.terms import TermsSource


@dataclass(frozen=True)
class FrontEnd:
    config: Config
    clock: Callable[[], float]
    store: Store
    terms: TermsSource
    access: Access
    intake: Intake
    decisions: Decisions
    clerk: Clerk


@asynccontextmanager
async def running(config: Config, clock: Callable[[], float] = time.time) -> AsyncIterator[FrontEnd]:
    """Open everything that the configuration names. The signer may be down."""
    with closing(Store(config.database)) as store:
        async with (
            aclosing(Notifier(config, clock)) as notifier,
            AsyncSignerClient(load_profile(config.profile)) as signer,
        ):
            access = Access(config, store)
            clerk = Clerk(config, store, notifier, Settlement(store.dialogs, signer, clock), clock)
            decisions = Decisions(config, store, access)
            terms = TermsSource(signer, config.assurance)
            intake = Intake(config, store, terms, clock)
            work = asyncio.create_task(clerk.run())
            try:
                yield FrontEnd(config, clock, store, terms, access, intake, decisions, clerk)
            finally:
                work.cancel()
                await asyncio.wait([work])
