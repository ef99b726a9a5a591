"""One suite for both databases."""

import secrets
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from aacp_protocol.entries import HeartbeatEntry, decode_entry
from aacp_protocol.merkle import leaf_hash
from aacp_protocol.reasons import Reason, RefusalError
from aacp_signer.config import Config, convert
from aacp_signer.errors import SetupError
from aacp_signer.store import audit_tables, tables
from aacp_signer.store.database import Postgres, driver
from aacp_signer.store.records import Suspension
from aacp_signer.store.store import Store
from tests.server.test_config import MINIMAL


@pytest.fixture
def config(tmp_path, store_settings):
    return convert(MINIMAL | store_settings, Config, base=tmp_path)


@pytest.fixture
def connect(config, cleanup):
    """Each store that it opens stands for another process."""
    return lambda **options: cleanup.enter_context(closing(Store.open(config, create=True, **options)))


@pytest.fixture
def store(config, connect):
    store = connect()
    store.create(config)
    return store


def beat(name="replica"):
    return HeartbeatEntry(time="2030-01-01T00:00:00.000Z", replica=name)


def size(store):
    with store.read() as transaction:
        return transaction.head.size


def add_outcome(transaction, issuer, request_id):
    index = transaction.head.size
    transaction.append_rows(
        [(index, b"entry", b"hash")], [(index, issuer, request_id, b"inputs", b"\x00\xff")]
    )


def test_the_migrations_build_the_schema_that_the_queries_use(store):
    scripts = ScriptDirectory(str(audit_tables.__file__).replace("audit_tables.py", "migrations"))
    assert store.database.revision() == scripts.get_current_head() == tables.REVISION
    with store.read() as transaction:
        assert compare_metadata(MigrationContext.configure(transaction.connection), tables.metadata) == []


def test_an_empty_store_asks_for_init_and_an_older_one_is_upgraded(connect):
    store = connect()
    with pytest.raises(SetupError, match="aacp-signer init"):
        store.upgrade()
    store.database.migrate("0001")
    store.upgrade()
    assert store.database.revision() == tables.REVISION


@pytest.mark.parametrize("password", ["k9@zq", "k9/zq", "k9@z/q", "k9/z?q", "k9%zq", "k9%ffzq"])
def test_a_password_that_libpq_would_misread_is_refused_unquoted(password):
    with pytest.raises(SetupError, match="not a valid PostgreSQL URL") as caught:
        Postgres(f"postgresql://aacp:{password}@127.0.0.1/aacp")
    assert "k9" not in str(caught.value) and "zq" not in str(caught.value)


@pytest.mark.parametrize("start", ["aacp:k9%40z%2Fq@", "aacp:k9?z#q@", ""])
def test_a_well_formed_url_is_named_without_its_password(start):
    with closing(Postgres(f"postgresql://{start}127.0.0.1/aacp?user=aacp@corp")) as database:
        assert database.name == "postgresql://127.0.0.1:5432/aacp"


def test_a_store_from_a_later_release_is_refused(store):
    with store.write() as transaction:
        transaction.connection.execute(sa.text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(SetupError, match="newer aacp-signer"):
        store.upgrade()


def test_creating_twice_at_once_makes_one_log(config, connect):
    stores = [connect(), connect()]
    stores[0].database.migrate()
    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda store: store.create(config), stores))
    assert stores[0].state().deployment == stores[1].state().deployment


def test_concurrent_writers_get_gapless_indexes(store, connect):
    def write(name):
        own, written = connect(), {}
        for _ in range(20):
            with own.write() as transaction:
                written[transaction.append(beat(name))] = name
        return written

    with ThreadPoolExecutor(4) as threads:
        expected = {index: name for part in threads.map(write, "abcd") for index, name in part.items()}
    with store.read() as transaction:
        rows = transaction.connection.execute(tables.entries.select()).all()
    assert {row.log_index: decode_entry(row.body).replica for row in rows} == expected
    assert sorted(expected) == list(range(size(store))) == list(range(80))
    assert all(row.leaf_hash == leaf_hash(row.body) for row in rows)


def test_a_failed_transaction_leaves_nothing_even_in_the_cache(store):
    with pytest.raises(ZeroDivisionError), store.write() as transaction:
        transaction.append(beat())
        transaction.save(Suspension("a", "operator", 1.0))
        assert "a" in transaction.state().suspensions
        raise ZeroDivisionError
    assert (size(store), store.state().suspensions, store.recent_state().suspensions) == (0, {}, {})


def test_a_change_by_another_process_is_seen_under_the_lock(store, connect):
    assert not store.state().suspends("a", "")
    with connect().write() as transaction:
        transaction.save(Suspension("a", "operator", 1.0))
    with store.write() as transaction:
        assert transaction.state().suspends("a", "")


def test_the_database_itself_refuses_a_second_outcome(store):
    request_id = secrets.token_bytes(16)
    with store.write() as transaction:
        add_outcome(transaction, "a", request_id)
        add_outcome(transaction, "b", request_id)
    with pytest.raises(RefusalError), store.write() as transaction:
        add_outcome(transaction, "a", request_id)
    with store.read() as transaction:
        found = transaction.outcomes([bytes(16), request_id])
    assert {key: (o.log_index, o.evidence, o.entry) for key, o in found.items()} == {
        ("a", request_id): (0, b"\x00\xff", b"entry"),
        ("b", request_id): (1, b"\x00\xff", b"entry"),
    }
    assert size(store) == 2


def test_a_reader_does_not_hold_up_a_writer(store, connect):
    written = threading.Event()

    def write():
        with connect().write() as transaction:
            transaction.append(beat())
        written.set()

    with ThreadPoolExecutor() as threads, store.read() as transaction:
        transaction.state()
        threads.submit(write)
        assert written.wait(30)


def test_a_log_that_shrinks_under_one_process_halts_all(store, connect):
    with store.write() as transaction:
        transaction.append(beat())
    with store.database.transaction(write=True) as connection:
        connection.execute(tables.log_head.update().values(size=0))
    for opened in (store, connect()):
        with pytest.raises(RefusalError) as caught, opened.write():
            pass
        assert caught.value.reason is Reason.STORE_RESTORED


@pytest.mark.parametrize("store_settings", ["postgres"], indirect=True)
def test_only_the_operator_is_told_where_the_database_is(config):
    url = config.store.url.rpartition("/")[0] + "/secret_name"
    with closing(Store(Postgres(url))) as absent, pytest.raises(RefusalError) as caught:
        absent.state()
    assert caught.value.reason is Reason.STORE_UNAVAILABLE
    assert caught.value.message == "The store failed (it cannot be reached). Retry the call unchanged."
    assert str(caught.value).startswith("The store failed (connection")
    assert "secret_name" in str(caught.value)


def test_a_failed_transaction_leaves_nothing_for_the_next_on_its_connection(store):
    with store.read() as transaction:
        size = transaction.head.size
    for by_sqlalchemy in (False, True):
        with pytest.raises(ZeroDivisionError), store.write() as transaction:
            transaction.append(beat())
            if by_sqlalchemy:
                transaction.leaf_hash(size)
            raise ZeroDivisionError
        # The same index twice, which fails after the statement's first row is in.
        with pytest.raises(RefusalError), store.write() as transaction:
            transaction.append_rows([(size, b"body", b"hash")] * 2)
        with store.write() as transaction:
            assert (transaction.head.size, transaction.leaf_hash(size)) == (size, None)


@pytest.mark.parametrize("store_settings", ["postgres"], indirect=True)
def test_a_connection_that_is_lost_before_a_rollback_is_reported_and_replaced(store, caplog):
    before = size(store)
    with pytest.raises(RefusalError) as raised, store.write() as transaction:
        transaction.append(beat())
        process = driver(transaction.connection).info.backend_pid
        with store.database.transaction(write=False) as other:
            other.execute(sa.select(sa.func.pg_terminate_backend(process, 5000)))
        raise ZeroDivisionError
    assert raised.value.reason is Reason.STORE_UNAVAILABLE
    assert not caplog.records
    assert size(store) == before


def test_any_number_of_rows_is_inserted_whole(store):
    with store.write() as transaction:
        first = transaction.head.size
        for count in (1, 2, 3, 63, 64, 65, 200):
            start = transaction.head.size
            transaction.append_rows([(n, b"%d" % n, b"hash") for n in range(start, start + count)])
    with store.read() as transaction:
        rows = transaction.connection.execute(tables.entries.select().order_by("log_index")).all()
    assert rows[first:] == [(n, b"%d" % n, b"hash") for n in range(first, first + 398)]


def test_commits_are_synchronous_whatever_the_servers_default(config, store):
    with store.write() as transaction:
        run = transaction.connection.exec_driver_sql
        if config.store.url is None:
            assert (run("PRAGMA journal_mode").scalar(), run("PRAGMA synchronous").scalar()) == ("wal", 2)
            assert config.sqlite_path.stat().st_mode & 0o077 == 0
            return
        run(f"ALTER DATABASE {config.store.url.rpartition('/')[2]} SET synchronous_commit = off")
    with closing(Store.open(config)) as fresh, fresh.write() as transaction:
        assert transaction.connection.exec_driver_sql("SHOW synchronous_commit").scalar() == "on"


@pytest.mark.parametrize("store_settings", ["postgres"], indirect=True)
@pytest.mark.parametrize("offset", [-600, 600])
def test_a_replica_whose_clock_is_off_commits_nothing(store, connect, offset):
    with pytest.raises(RefusalError) as caught, connect(clock=lambda: time.time() + offset).write():
        pass
    assert caught.value.reason is Reason.CLOCK_SKEWED
