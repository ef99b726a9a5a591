"""Retries and failover."""

import asyncio
import math

import pytest

from aacp_client import errors
from aacp_client.signer import aio, credentials
from aacp_client.signer.transport import backoff
from aacp_protocol.reasons import Reason
from tests.client.support import answers, decision, times, until


async def test_only_the_refused_item_is_sent_again_and_unchanged(replica, connect):
    client, calls, fault = (
        connect(replica.address),
        [decision("unlucky"), decision()],
        times(2, Reason.OVERLOADED),
    )
    replica.refuse_item = lambda item: fault(item) if b"unlucky" in item.descriptor_json else None
    results = await asyncio.gather(*(client.sign(**arguments) for arguments in calls))
    assert all(map(answers, results, calls))
    first, _, second, third = replica.items
    assert first == second == third


async def test_a_commit_whose_answer_was_lost_is_returned_by_the_retry(replica, connect, client):
    committed, arguments = [], decision()
    replica.fail_after_commit = lambda batch: (
        committed.append(batch) or (len(committed) == 1 and Reason.STORE_UNAVAILABLE)
    )
    signed = await connect(replica.address).sign(**arguments)
    assert len(committed) == 2 and committed[0] == committed[1]
    assert await client.get_outcome(arguments["request"].request_id) == signed


async def test_exactly_the_retryable_reasons_are_retried(replica, connect):
    client = connect(replica.address)
    for reason in Reason:
        replica.batches.clear()
        replica.refuse_item = times(1, reason)
        [result] = await asyncio.gather(client.sign(**decision()), return_exceptions=True)
        assert len(replica.batches) == (2 if reason.retryable else 1), reason
        assert getattr(result, "reason", None) == (None if reason.retryable else reason.name)


@pytest.mark.parametrize("call", [lambda c: c.sign(**decision(), timeout=1), lambda c: c.who_am_i(timeout=1)])
async def test_at_the_deadline_the_error_names_the_cause(replica, connect, call):
    client = connect(replica.address)
    await client.who_am_i()
    replica.refuse_call = lambda _: Reason.HSM_UNAVAILABLE
    with pytest.raises(errors.UnavailableError) as caught:
        await call(client)
    assert (caught.value.reason, caught.value.retryable) == ("HSM_UNAVAILABLE", True)


def test_back_off_is_jittered_and_capped():
    delays = {backoff(10_000) for _ in range(100)}
    assert len(delays) > 50 and min(delays) >= 0.25 and max(delays) <= 0.5


@pytest.mark.parametrize("fault", ["silent", "refuses calls", "refuses items"])
async def test_a_failing_replica_is_left_and_not_asked_again(new_replica, connect, fault):
    bad, good = await new_replica(), await new_replica()
    client = connect(bad.address, good.address, failover_after=0.5 if fault == "silent" else 60)
    if fault == "silent":
        bad.gate.clear()
    elif fault == "refuses calls":
        bad.refuse_call = lambda _: Reason.STORE_UNAVAILABLE
    else:
        bad.refuse_item = lambda _: Reason.HSM_UNAVAILABLE
    for arguments in (decision(), decision()):
        assert answers(await client.sign(**arguments), arguments)
    assert len(good.items) >= 2
    assert fault == "silent" or bad.items == good.items[:1]


async def test_other_calls_fail_over_too(dead_address, replica, service, connect):
    replica.gate.clear()
    client = connect(dead_address, replica.address, service.address, failover_after=0.3)
    assert (await client.who_am_i()).dev


async def test_a_rate_limit_is_waited_out_and_not_evaded(new_replica, connect):
    first, second = await new_replica(), await new_replica()
    first.refuse_item = times(2, Reason.RATE_LIMITED)
    await connect(first.address, second.address, failover_after=60).sign(**decision())
    assert (len(first.batches), len(second.batches)) == (3, 0)


async def test_a_call_outlives_a_restart(replica, connect):
    client, arguments = connect(replica.address), decision()
    await client.who_am_i()
    replica.gate.clear()
    signing = asyncio.create_task(client.sign(**arguments))
    await until(lambda: replica.batches)
    await replica.stop()
    # Longer than the patience for a service that was never reached.
    with pytest.raises(errors.UnreachableError, match="nothing is listening"):
        await client.who_am_i(timeout=2)
    replica.gate.set()
    await replica.start()
    assert answers(await signing, arguments)


@pytest.mark.parametrize("timeout", [1e12, math.inf])
async def test_an_endless_deadline_is_not_taken_for_a_past_one(client, timeout):
    arguments = decision()
    assert answers(await asyncio.wait_for(client.sign(**arguments, timeout=timeout), 60), arguments)


async def test_failed_calls_do_not_parse_an_unchanged_key_again(dead_address, connect, monkeypatch):
    client = connect(dead_address)
    monkeypatch.setattr(credentials, "load_pem_private_key", None)
    with pytest.raises(errors.UnreachableError):
        await client.who_am_i()


async def test_a_key_change_that_runs_out_of_time_does_not_advise_a_blind_repeat(
    service, connect, monkeypatch
):
    monkeypatch.setattr(aio, "_KEY_GENERATION_SECONDS", 0)
    with pytest.raises(errors.DeadlineError, match="list the keys before repeating"):
        await connect(service.address, timeout=1e-9).rotate_key(active_kid="not the active one")
