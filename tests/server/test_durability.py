"""Promises 2 and 3, against races, kill -9 and a drain."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import grpc
import psutil
import pytest

from aacp_protocol.entries import SignatureEntry, decode_entry
from aacp_protocol.tokens import open_token
from aacp_protocol.v1 import signer_pb2 as pb
from aacp_protocol.v1.signer_pb2_grpc import SignerServiceStub
from aacp_signer.config import load_config
from aacp_signer.store import tables
from aacp_signer.store.store import Store
from tests.harness import eventually
from tests.server.support import changed, decision, details, open_channel, request_id


def signatures(deployment):
    """The log's signature entries by index, once the log is seen to have no gap."""
    with closing(Store.open(load_config(deployment.config))) as store, store.read() as transaction:
        query = tables.entries.select().where(tables.entries.c.log_index < transaction.head.size)
        entries = {row.log_index: decode_entry(row.body) for row in transaction.connection.execute(query)}
        assert sorted(entries) == list(range(transaction.head.size))
    return {index: entry for index, entry in entries.items() if isinstance(entry, SignatureEntry)}


def test_64_callers_racing_confirm_against_deny_leave_one_outcome(deploy, store_settings, cleanup):
    deployment = deploy(store_settings)
    stubs = [SignerServiceStub(cleanup.enter_context(open_channel(deployment.profile))) for _ in range(64)]
    start = threading.Barrier(64)

    def race(stub, message):
        start.wait()
        try:
            return stub.SignEvidence(message, timeout=60).jws
        except grpc.RpcError as error:
            return details(error)[1]

    for _ in range(5):
        confirmation = decision()
        messages = [confirmation, changed(confirmation, decision=pb.DECISION_DENIED)] * 32
        with ThreadPoolExecutor(64) as threads:
            answers = list(threads.map(race, stubs, messages))
        sides = {"confirmed": set(answers[::2]), "denied": set(answers[1::2])}
        (token,) = set(answers) - {"REQUEST_ID_CLOSED"}
        assert sides.pop(open_token(token).evidence().decision) == {token}
        assert list(sides.values()) == [{"REQUEST_ID_CLOSED"}]
        logged = [e for e in signatures(deployment).values() if e.request_id == request_id(confirmation)]
        assert [entry.evidence_digest for entry in logged] == [open_token(token).digest]


def sign_until_stopped(deployment, stop):
    """Returns what was acknowledged, and what was sent but not."""
    acknowledged, unanswered = [], []

    def load(stub):
        for _ in range(20_000):
            message = decision()
            try:
                acknowledged.append((message, stub.SignEvidence(message, timeout=60)))
            except grpc.RpcError:
                unanswered.append(message)
                return

    with open_channel(deployment.profile) as channel, ThreadPoolExecutor(16) as threads:
        running = threads.map(load, itertools.repeat(SignerServiceStub(channel), 16))
        try:
            eventually(lambda: len(acknowledged) > 300)
        finally:
            stop()
        list(running)
    return acknowledged, unanswered


@pytest.mark.parametrize("workers_too", [False, True])
def test_whatever_was_acknowledged_survives_kill_9(deploy, store_settings, workers_too):
    deployment = deploy(store_settings)
    children = psutil.Process(deployment.process.pid).children()

    def kill():
        deployment.kill()
        for child in children if workers_too else ():
            with suppress(psutil.NoSuchProcess):
                child.kill()

    acknowledged, unanswered = sign_until_stopped(deployment, kill)
    assert children and eventually(lambda: not any(map(is_running, children)))
    logged = signatures(deployment)
    for message, signed in acknowledged:
        entry = logged[signed.log_index]
        assert (entry.request_id, entry.evidence_digest) == (request_id(message), signed.evidence_digest)

    with open_channel(deployment.start().profile) as channel:
        stub = SignerServiceStub(channel)
        for message, signed in acknowledged:
            assert stub.SignEvidence(message) == signed
        for message in unanswered:
            assert stub.SignEvidence(message).jws
    assert len(signatures(deployment)) == len(acknowledged) + len(unanswered)


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def test_a_drain_answers_every_call_that_it_commits(deploy):
    deployment = deploy()
    statuses = []
    acknowledged, _ = sign_until_stopped(deployment, lambda: statuses.append(deployment.stop()))
    assert statuses == [0]
    assert set(signatures(deployment)) == {signed.log_index for _, signed in acknowledged}
