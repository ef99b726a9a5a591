"""How concurrent sign() calls become batches."""

import asyncio

import pytest

from aacp_client import errors
from aacp_protocol.reasons import Reason
from tests.client.support import answers, decision, until


async def sign_all(client, calls):
    return await asyncio.gather(*(client.sign(**arguments) for arguments in calls), return_exceptions=True)


def sizes(replica):
    return [len(batch.requests) for batch in replica.batches]


async def test_concurrent_calls_share_several_batches_in_flight(replica, connect):
    replica.gate.clear()
    calls = [decision() for _ in range(256)]
    signing = asyncio.create_task(sign_all(connect(replica.address), calls))
    await until(lambda: len(replica.items) == 256)
    assert sizes(replica) == [64] * 4
    replica.gate.set()
    assert all(map(answers, await signing, calls))


async def test_a_batch_holds_at_most_1000_items(replica, connect):
    calls = [decision() for _ in range(1010)]
    assert all(map(answers, await sign_all(connect(replica.address, max_batches=1), calls), calls))
    assert sizes(replica) == [1000, 10]


async def test_a_batch_holds_at_most_4_mib(replica, connect):
    calls = [decision("x" * 250_000) for _ in range(20)]
    assert all(map(answers, await sign_all(connect(replica.address, max_batches=1), calls), calls))
    assert sizes(replica) == [16, 4]


async def test_an_item_that_breaks_the_whole_call_fails_alone(replica, connect):
    replica.refuse_call = lambda batch: (
        Reason.INTERNAL_ERROR if b"poison" in batch.SerializeToString() else None
    )
    calls = [decision("poison" if number == 5 else "") for number in range(12)]
    results = await sign_all(connect(replica.address), calls)
    assert results.pop(5).reason == "INTERNAL_ERROR"
    assert all(map(answers, results, calls[:5] + calls[6:]))


async def test_a_refusal_of_the_caller_reaches_each_call_as_its_own_error(replica, connect):
    replica.refuse_call = lambda _: Reason.CALLER_SUSPENDED
    first, second = await sign_all(connect(replica.address), [decision(), decision()])
    assert isinstance(first, errors.PermissionDeniedError) and second.reason == "CALLER_SUSPENDED"
    assert first is not second and sizes(replica) == [2]


async def test_cancelling_spares_the_neighbours_and_a_queued_call_is_never_sent(replica, connect):
    client, calls = connect(replica.address, max_batches=1), [decision() for _ in range(4)]
    replica.gate.clear()
    tasks = [asyncio.create_task(client.sign(**arguments)) for arguments in calls[:2]]
    await until(lambda: replica.batches)
    tasks += [asyncio.create_task(client.sign(**arguments)) for arguments in calls[2:]]
    await asyncio.sleep(0)
    tasks[0].cancel()
    tasks[2].cancel()
    replica.gate.set()
    assert answers(await tasks[1], calls[1]) and answers(await tasks[3], calls[3])
    assert sizes(replica) == [2, 1]
    assert calls[2]["request"].canonical() not in [item.request_json for item in replica.items]


async def test_each_call_keeps_its_own_deadline_in_flight_and_in_the_queue(replica, connect):
    client, patient = connect(replica.address, max_batches=1), decision()
    replica.gate.clear()
    waiting = asyncio.create_task(client.sign(**patient))
    with pytest.raises(errors.DeadlineError):
        await asyncio.create_task(client.sign(**decision(), timeout=0.1))
    with pytest.raises(errors.DeadlineError):
        await client.sign(**decision(), timeout=0.1)
    replica.gate.set()
    assert answers(await waiting, patient) and sizes(replica) == [2]


async def test_closing_fails_open_calls(replica, connect):
    client = connect(replica.address)
    replica.gate.clear()
    waiting = asyncio.gather(client.sign(**decision()), client.who_am_i(), return_exceptions=True)
    await until(lambda: replica.batches)
    await client.close()
    assert [error.reason for error in await waiting] == ["CLIENT_CLOSED"] * 2
