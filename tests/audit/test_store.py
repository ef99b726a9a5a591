"""The tree, checkpoints, search and retention, on SQLite and on PostgreSQL."""

import asyncio
import dataclasses
import random
import time
from contextlib import asynccontextmanager, suppress

import pytest
import sqlalchemy as sa
import uvicorn

from aacp_client.audit.witness import Witness, witness_app
from aacp_protocol import merkle
from aacp_protocol.checkpoint import parse_checkpoint
from aacp_protocol.encoding import parse_time
from aacp_protocol.entries import decode_entry
from aacp_protocol.note import log_key
from aacp_protocol.reasons import Reason, RefusalError
from aacp_signer.audit import retention
from aacp_signer.audit.builder import Builder
from aacp_signer.audit.check import check_log
from aacp_signer.audit.index import ALL_TIME, SEGMENT
from aacp_signer.audit.search import Condition, Filter, Query, read_page
from aacp_signer.audit.tree import StoredTree
from aacp_signer.dev.directory import free_ports
from aacp_signer.store import audit as queries
from aacp_signer.store import audit_index, audit_tables, tables
from tests.audit.scribe import START, SoftKey, signature_entry
from tests.audit.stores import Replica

ENTRIES = tables.entries.c


@pytest.fixture(params=["sqlite", "postgres"])
def replicas(request, tmp_path):
    """Makes replicas of one store."""
    url = request.getfixturevalue("postgres_url") if request.param == "postgres" else None
    made = []

    def make(**options):
        made.append(Replica(tmp_path, url, key=made[0].key if made else None, **options))
        return made[-1]

    yield make
    for replica in made:
        replica.close()


def stored(replica):
    with replica.store.read(even_if_halted=True) as transaction:
        return queries.entries(transaction, 0, transaction.head.size)


def true_tree(replica):
    return merkle.subtrees_of(b"".join(merkle.leaf_hash(entry.body) for entry in stored(replica)))


@asynccontextmanager
async def running(replica):
    task = asyncio.create_task(replica.log.run())
    try:
        yield
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.02)


async def test_stored_hashes_give_the_true_proofs_at_every_level(replicas):
    replica, chance, size = replicas(), random.Random(1), 66_000
    leaves = [stored(replica)[0].leaf_hash, *(chance.randbytes(32) for _ in range(1, size))]
    with replica.store.write() as transaction:
        transaction.append_rows([(n, b"", leaves[n]) for n in range(1, size)])
    frontier = merkle.Frontier()
    frontier.extend(b"".join(leaves))
    with replica.store.read() as transaction:
        assert merkle.tree_root(StoredTree(transaction), size) == frontier.root(), "with no hashes stored"
    assert parse_checkpoint((await replica.log.checkpoint()).note).root == frontier.root()
    with replica.store.read() as transaction:
        assert [queries.subtree_count(transaction, level) for level in (1, 2)] == [size // 256, 1]
        tree = StoredTree(transaction)
        for at in (0, 255, 256, 65_535, 65_536, size - 1, chance.randrange(size)):
            merkle.verify_inclusion(
                leaves[at], at, size, merkle.inclusion_proof(tree, at, size), frontier.root()
            )
            proof = merkle.consistency_proof(tree, at, size)
            merkle.verify_consistency(at, merkle.tree_root(tree, at), size, frontier.root(), proof)


@pytest.mark.parametrize("anchors", ["aaa", "abc"])
async def test_racing_replicas_sign_one_log(replicas, anchors):
    racers = [replicas(anchor=name) for name in anchors]

    async def race(replica):
        for _ in range(8):
            await asyncio.to_thread(replica.fill, 50)
            size = await replica.log.refresh()
            assert (await replica.log.checkpoint()).size >= size

    await asyncio.gather(*map(race, racers))
    tree = true_tree(racers[0])
    for text in (text for replica in racers for text in replica.signed):
        checkpoint = parse_checkpoint(f"{text}\n— unsigned AAAAAAAA\n")
        assert checkpoint.root == merkle.tree_root(tree, checkpoint.size)


def _rewrite(index):
    return (
        tables.entries.update()
        .where(ENTRIES.log_index == index)
        .values(body=b"", leaf_hash=merkle.leaf_hash(b""))
    )


_ERASE_TRACES = [audit_tables.checkpoints.delete(), audit_tables.subtrees.delete()]
EDITS = {
    "entry rewritten": [_rewrite(290), *_ERASE_TRACES],
    "old entry rewritten": [_rewrite(5), *_ERASE_TRACES],
    "entry deleted": [tables.entries.delete().where(ENTRIES.log_index == 290)],
    "stored hash replaced": [audit_tables.subtrees.update().values(hash=bytes(32))],
    "origin replaced": [
        tables.deployment.update().values(origin="other.example"),
        tables.log_head.update().values(version=1),
    ],
    "epoch raised as if by recovery": [
        _rewrite(290),
        *_ERASE_TRACES,
        tables.log_head.update().values(epoch=2, version=1),
    ],
    "truncated": [
        tables.entries.delete().where(ENTRIES.log_index >= 280),
        tables.log_head.update().values(size=280),
        *_ERASE_TRACES,
    ],
}


@pytest.mark.parametrize("edit", EDITS)
async def test_an_edited_store_gets_no_checkpoint_and_stops(replicas, edit):
    first = replicas()
    first.fill(300)
    await first.log.checkpoint()
    for statement in EDITS[edit]:
        first.execute(statement)
    restarted = replicas()
    restarted.fill(30)
    for attempt in (restarted.log.checkpoint(), asyncio.to_thread(restarted.fill, 1)):
        with pytest.raises(RefusalError) as refusal:
            await attempt
        assert refusal.value.reason is Reason.STORE_RESTORED
    assert restarted.signed == []


async def test_a_signature_by_another_key_is_not_released(replicas):
    replica = replicas()
    replica.key = SoftKey()
    with pytest.raises(RefusalError, match="not the trust key's"):
        await replica.log.checkpoint()
    assert replica.execute(audit_tables.checkpoints.select()) == []


async def test_check_finds_an_edit_below_the_stored_hashes(replicas):
    replica = replicas()
    replica.fill(300)
    await replica.log.checkpoint()
    assert check_log(replica.store) == []
    replica.execute(_rewrite(5))
    assert "do not match their checkpoint" in check_log(replica.store)[0]
    replica.execute(tables.entries.update().where(ENTRIES.log_index == 4).values(body=b"{}"))
    assert "entry 4 is missing or was edited" in check_log(replica.store)[0]


async def test_an_idle_log_gets_heartbeats_and_checkpoints(replicas):
    replica = replicas(heartbeat_interval="20ms")
    async with running(replica):
        await until(lambda: replica.log.newest and replica.log.newest.size >= 4)
    assert parse_checkpoint(replica.log.newest.note).signed_by([replica.key.jwk])
    assert all(b'"type":"heartbeat"' in entry.body for entry in stored(replica)[1:])


def all_pages(replica, end, wanted, limit=700, start=0, issuers=None):
    found = []
    while start < end:
        page = read_page(replica.store, Query(start, end, limit, wanted, issuers))
        assert page.next_index > start
        assert len(page.entries) <= limit
        found, start = [*found, *page.entries], page.next_index
    return found


async def test_a_search_finds_what_a_scan_would(replicas):
    replica, chance, count = replicas(), random.Random(2), 2 * SEGMENT + 300
    choices = {
        "audience": ["a", "ab", 'é"\\%', *(f"rare{n}" for n in range(20))],
        "issuer": ["bank", "shop"],
        "decision": ["confirmed"] * 50 + ["denied"],
    }
    # The clock steps back an hour in the middle of a segment.
    times = [START + n - 3600 * (n > 3000) for n in range(count)]
    entries = [
        signature_entry(chance, at, **{k: chance.choice(v) for k, v in choices.items()}) for at in times
    ]
    replica.append(entries)
    await Builder(replica.store, replica.log.helper).index()
    with replica.store.read() as transaction:
        assert audit_index.segment_count(transaction) == 2
    for _ in range(40):
        fields = chance.sample([*choices, "request_id", "subject_hash"], chance.randrange(3))
        models = chance.sample(entries, chance.choice([1, 1, 3]))
        wanted = {name: frozenset(getattr(model, name) for model in models) for name in fields}
        begin = chance.choice(times)
        span = chance.choice([ALL_TIME, (begin, begin + chance.choice([1, 100, 2500]))])
        start, scope = chance.choice([1, chance.randrange(1, count)]), chance.choice([None, {"shop"}])
        expected = [
            index
            for index, (entry, at) in enumerate(zip(entries, times, strict=True), 1)
            if index >= start
            and span[0] <= at < span[1]
            and (scope is None or entry.issuer in scope)
            and all(getattr(entry, name) in values for name, values in wanted.items())
        ]
        where = Filter(tuple(Condition((name,), values) for name, values in wanted.items()), span)
        found = all_pages(replica, count + 1, where, start=start, issuers=scope)
        assert [entry.log_index for entry in found] == expected


def test_a_page_of_large_entries_fits_a_message(replicas):
    replica, chance = replicas(), random.Random(3)
    replica.append([signature_entry(chance, START, audience="a" * 2048) for _ in range(1700)])
    assert (
        sum(len(entry.body) for entry in read_page(replica.store, Query(0, 1701, 4096)).entries) < 4_000_000
    )
    assert all_pages(replica, 1701, None, limit=4096) == stored(replica)


async def test_retention_purges_old_evidence_alone_and_says_so(replicas):
    replica, now = replicas(evidence_retention="1h"), time.time()
    replica.fill(1100, now + 10**8, b"dated by a clock that ran ahead")
    replica.fill(1100, now - 7200, b"old")
    replica.fill(2, now - 60, b"recent")
    replica.fill(1, now - 7200, b"dated by a clock that ran behind")
    before = stored(replica)
    kept = sa.select(tables.outcomes.c.evidence).where(tables.outcomes.c.evidence.is_not(None))
    async with running(replica):
        await until(lambda: len(replica.execute(kept)) <= 3)
    assert retention.next_expired(replica.store, now, 3600) is None
    assert [row[0] for row in replica.execute(kept)] == [b"recent"] * 2 + [
        b"dated by a clock that ran behind"
    ]
    assert len(replica.execute(tables.outcomes.select())) == 2203
    assert stored(replica)[: len(before)] == before
    purge = [decode_entry(entry.body) for entry in stored(replica) if b'"purge"' in entry.body][-1]
    assert (purge.before_index, parse_time(purge.time) >= now - 1) == (2201, True)


async def test_a_helper_process_that_dies_is_replaced(replicas):
    helper = replicas().log.helper
    query = Query(0, 1, 1)
    page = await helper.run(read_page, query, large=True)
    helper._child[0].kill()
    with pytest.raises(RefusalError) as refusal:
        await helper.run(read_page, query, large=True)
    assert refusal.value.reason.retryable
    assert await helper.run(read_page, query, large=True) == page


@asynccontextmanager
async def serving(witness, port):
    server = uvicorn.Server(uvicorn.Config(witness_app(witness), port=port, log_config=None))
    task = asyncio.create_task(server.serve())
    try:
        await until(lambda: server.started)
        yield
    finally:
        server.should_exit = True
        await task


async def test_witnesses_are_caught_up_after_an_outage_and_by_another_replica(replicas, tmp_path):
    first, (port,) = replicas(), free_ports(1)
    origin = first.store.state().deployment.origin
    witness = Witness(tmp_path, "true", [log_key(origin, first.key.jwk)])
    impostor = dataclasses.replace(witness.key, name="impostor")
    listed = [{"url": f"http://127.0.0.1:{port}", "key": key.encode()} for key in (witness.key, impostor)]

    async def cosigned(replica):
        replica.fill(3)
        size = (await replica.log.checkpoint()).size
        await asyncio.gather(*replica.log._cosigning.values())
        with replica.store.read() as transaction:
            return parse_checkpoint(queries.checkpoint_at(transaction, size).note)

    one, other = replicas(witnesses=listed), replicas(witnesses=listed)
    assert len((await cosigned(one)).note.signatures) == 1
    assert "ConnectError" in one.log.witnesses[0].condition.problem
    async with serving(witness, port):
        checkpoints = [await cosigned(replica) for replica in (one, other, one)]
    assert [[line.name for line in each.note.signatures] for each in checkpoints] == [[origin, "true"]] * 3
    assert one.log.witnesses[0].condition.ok
    assert "no valid cosignature" in one.log.witnesses[1].condition.problem
    with one.store.read() as transaction:
        assert [[each.size for each in queries.first_witnessed(transaction, n)] for n in (1, 6, 7, 13)] == [
            [7],
            [7],
            [10],
            [],
        ]
