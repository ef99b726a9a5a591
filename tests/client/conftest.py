import socket
from contextlib import AsyncExitStack

import pytest

from aacp_client.signer import AsyncSignerClient
from tests.client.support import Replica, profile_of


@pytest.fixture
async def stack():
    async with AsyncExitStack() as made:
        yield made


@pytest.fixture
def new_replica(service, stack):
    async def make():
        replica = await Replica(service).start()
        stack.push_async_callback(replica.close)
        return replica

    return make


@pytest.fixture
async def replica(new_replica):
    return await new_replica()


@pytest.fixture
def connect(service, stack):
    """Makes a client of the given addresses. Its deadline is long, so that a busy machine fails nothing."""

    def make(*addresses, **options):
        client = AsyncSignerClient(
            profile_of(service, addresses=list(addresses)), **{"timeout": 60} | options
        )
        stack.push_async_callback(client.close)
        return client

    return make


@pytest.fixture
def client(service, connect):
    return connect(service.address)


@pytest.fixture
def dead_address():
    """A port that is ours, and on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"
