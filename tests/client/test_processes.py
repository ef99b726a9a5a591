"""Forks and event loops."""

import asyncio
import subprocess
import sys

import pytest

from aacp_client.signer import AsyncSignerClient
from tests.client.support import decision

FORKING = """
import os, signal, sys
from aacp_client.signer import SignerClient

def in_a_child(make):
    if os.fork() == 0:
        signal.alarm(60)
        try:
            with make() as client:
                print(client.who_am_i().identity, flush=True)
        except RuntimeError as error:
            print(error, flush=True)
        os._exit(0)
    os.wait()

def new():
    return SignerClient(sys.argv[1], timeout=50)

client = new()
in_a_child(lambda: client)
client.who_am_i()
in_a_child(lambda: client)
in_a_child(new)
client.close()
in_a_child(new)
"""


def test_a_forked_child_works_unless_its_parent_was_connected_and_then_is_told_so(service):
    done = subprocess.run([sys.executable, "-c", FORKING, service.profile], capture_output=True, text=True)
    unused, used, beside_a_used_one, after_closing = done.stdout.splitlines()
    assert unused == after_closing == "spiffe://aacp.localhost/dev"
    assert used == beside_a_used_one and "forked while a signer client was connected" in used


def test_a_second_event_loop_is_refused_by_name(service):
    client = AsyncSignerClient(service.profile, timeout=60)
    with asyncio.Runner() as first:
        first.run(client.sign(**decision()))
        for call in (client.sign(**decision()), client.who_am_i()):
            with pytest.raises(RuntimeError, match="another event loop"):
                asyncio.run(call)
        first.run(client.close())
