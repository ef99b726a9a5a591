"""The agents' client of the API."""

import asyncio

import httpx
import pytest

from aacp_client.agent import ActionDeniedError
from aacp_confirm.client import FrontEndClient
from aacp_protocol.descriptor import parse_descriptor
from aacp_protocol.request import new_request
from aacp_protocol.tokens import open_token
from tests.confirm.rig import AUDIENCE, BOOKING


async def confirm(agent, subject, show_link=None, audience=AUDIENCE):
    descriptor = parse_descriptor(BOOKING)
    request = new_request(descriptor, audience=audience, subject=subject)
    options = {"base_url": agent.http.base_url, "headers": agent.http.headers, "trust_env": False}
    async with httpx.AsyncClient(**options) as http:
        return await FrontEndClient(http, show_link, wait=0.2).confirm(request, descriptor)


async def test_it_waits_through_a_restart(new_site):
    site, link = new_site().start(), asyncio.Future()
    agent, user = site.agent(), site.user()
    waiting = asyncio.create_task(confirm(agent, user.subject, link.set_result))
    await link
    await asyncio.to_thread(site.stop)
    await asyncio.to_thread(site.start)
    await asyncio.to_thread(user.press, "Accept", {"url": link.result()})
    assert open_token(await waiting).evidence().decision == "confirmed"


async def test_without_a_way_to_show_a_link_it_asks_out_of_band(agent, user):
    assert (await confirm(agent, user.subject)).reason == "user-unreachable"


async def test_a_refusal_carries_its_cause(agent, user):
    with pytest.raises(httpx.HTTPStatusError, match="out_of_scope"):
        await confirm(agent, user.subject, audience="https://bank.example")


async def test_an_unsigned_denial_stops_the_agent(new_site, relay):
    site = new_site(relay.profile).start()
    agent, user = site.agent(), site.user()

    def reject_during_an_outage(url):
        relay.cut()
        user.press("Reject", {"url": url})

    with pytest.raises(ActionDeniedError):
        await confirm(agent, user.subject, reject_during_an_outage)
