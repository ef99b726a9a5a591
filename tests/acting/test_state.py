"""One contract for every kind of verifier state."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from msgspec.structs import replace

from aacp_client.verifier import (
    Denial,
    IssuedRequest,
    MemoryState,
    PendingLimits,
    PostgresState,
    SqliteState,
    StateUnavailableError,
    TooManyPendingError,
)
from aacp_protocol.descriptor import parse_descriptor
from aacp_protocol.request import new_request

ACTION = parse_descriptor({"type": "t"})
LIMITS = PendingLimits(total=5, per_subject=3)


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def reopen(request, tmp_path):
    """Open the same state again, as another worker or a restarted one would."""
    memory, opened = MemoryState(), []
    url = request.getfixturevalue("postgres_url") if request.param == "postgres" else None

    def open_state():
        if request.param == "memory":
            return memory
        opened.append(state := PostgresState(url) if url else SqliteState(tmp_path / "new" / "state.db"))
        return state

    yield open_state
    for state in opened:
        state.disconnect()


def add(state, subject="alice", now=0.0):
    request = new_request(ACTION, audience="a", subject=subject, min_loa=2, handoff_digests=[ACTION.digest])
    issued = IssuedRequest(request, now + 100.125, now + 200)
    state.add(issued, now=now, limits=LIMITS)
    return issued


@pytest.mark.parametrize("subject", ["alice", "'; -- ?%s\0\u202e\U0001f600", "é" * 1000])
def test_requests_and_denials_come_back_as_stored(reopen, subject):
    issued = add(reopen(), subject, now=1_800_000_000.001)
    request_id = issued.request.request_id
    assert reopen().get(request_id) == issued
    assert reopen().close(request_id, Denial(subject, "action", 7.5))
    assert reopen().get(request_id) == replace(issued, closed=True)
    assert reopen().denied_at(subject, "action") == 7.5


def test_only_an_open_request_closes(reopen):
    state = reopen()
    issued = add(state)
    assert state.get("unknown") is None
    assert state.close(issued.request.request_id)
    state.add(issued, now=0, limits=LIMITS)
    for request_id in (issued.request.request_id, "unknown"):
        assert not state.close(request_id, Denial("alice", "action", 1))
    assert state.denied_at("alice", "action") is None


def test_denials_are_by_subject_and_action(reopen):
    state = reopen()
    for subject, denied_at in [("alice", 1), ("bob", 1), ("bob", 2)]:
        state.close(add(state, subject).request.request_id, Denial(subject, "action", denied_at))
    state.forget_denials("alice")
    add(state, now=10**9)
    keys = [("alice", "action"), ("bob", "action"), ("bob", "other")]
    assert [state.denied_at(*key) for key in keys] == [None, 2, None]


def test_pending_requests_are_bounded_and_expire(reopen):
    state = reopen()
    first, *_ = [add(state) for _ in range(3)]
    with pytest.raises(TooManyPendingError, match="this user"):
        add(state)
    add(state, "bob"), add(state, "carol")
    with pytest.raises(TooManyPendingError, match="the verifier"):
        add(state, "dave")
    state.close(first.request.request_id)
    add(state)
    with pytest.raises(TooManyPendingError):
        add(state, now=100.125)
    for _ in range(3):
        add(state, now=101)


def test_a_closed_id_is_kept_for_its_time_and_no_longer(reopen):
    state = reopen()
    request_id = add(state).request.request_id
    state.close(request_id)
    add(state, now=200)
    assert state.get(request_id).closed
    add(state, now=201)
    assert state.get(request_id) is None


def test_racers_close_once_and_keep_to_the_limit(reopen):
    def try_add(state):
        try:
            return add(state)
        except TooManyPendingError:
            return None

    with ThreadPoolExecutor(8) as pool:
        states = list(pool.map(lambda _: reopen(), range(8)))
        added = [issued for issued in pool.map(try_add, states * 2) if issued]
        assert len(added) == 3
        for issued in added:
            closing = [pool.submit(state.close, issued.request.request_id) for state in states]
            assert sum(future.result() for future in closing) == 1


def test_sqlite_keeps_what_a_killed_process_closed(tmp_path):
    path = tmp_path / "state.db"
    request_id = add(SqliteState(path)).request.request_id
    code = (
        "import os, sys; from aacp_client.verifier import SqliteState;"
        "state = SqliteState(sys.argv[1]); state.close(sys.argv[2]); os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", code, path, request_id]).returncode == -9
    assert SqliteState(path).get(request_id).closed
    assert path.stat().st_mode & 0o077 == 0


def test_a_file_that_is_no_database_is_named_and_left_alone(tmp_path):
    path = tmp_path / "notes.txt"
    path.write_text("my notes")
    with pytest.raises(StateUnavailableError, match=r"notes\.txt.*not a database"):
        SqliteState(path)
    assert path.read_text() == "my notes"


def test_postgres_recovers_from_lost_connections(postgres_url):
    state = PostgresState(postgres_url)
    request_id = add(state).request.request_id
    with psycopg.connect(postgres_url) as admin:
        ended = admin.execute(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity"
            " WHERE datname = current_database() AND pid <> pg_backend_pid()"
        )
        assert (True,) in ended.fetchall()
    assert state.close(request_id)
    state.disconnect()
