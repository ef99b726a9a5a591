"""Transactions on the store, and the one lock that orders everything in the log."""

import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import msgspec
import sqlalchemy as sa

from aacp_protocol.reasons import Reason, RefusalError
from aacp_signer.config import Config
from aacp_signer.errors import SetupError
from aacp_signer.store import tables
from aacp_signer.store.database import Database, open_database
from aacp_signer.store.records import Deployment, Head, State
from aacp_signer.store.transaction import Transaction

Clock = Callable[[], float]

_head = tables.log_head.c
_READ_HEAD = sa.select(_head.size, _head.version, _head.epoch, _head.halted)
_WRITE_HEAD = tables.log_head.update()
_SAVE_HEAD = _WRITE_HEAD.values({name: sa.bindparam(name) for name in Head.__struct_fields__})


def restored() -> RefusalError:
    return RefusalError(
        Reason.STORE_RESTORED,
        "The store is older than what this deployment has already acknowledged, so nothing is signed. "
        "Bring back the newest store, or run `aacp-signer store recover`.",
    )


class Store:
    def __init__(self, database: Database, *, clock: Clock = time.time, clock_tolerance: float = 5) -> None:
        self.database = database
        self.clock = clock
        self._clock_tolerance = clock_tolerance
        self._lock_head = _READ_HEAD.add_columns(database.clock).with_for_update()
        self.last_state: State | None = None
        # The furthest (epoch, size) that this process has seen committed. The store never falls behind it.
        self.floor = (0, 0)

    @classmethod
    def open(cls, config: Config, *, create: bool = False, clock: Clock = time.time) -> "Store":
        """Make no query yet. `create` allows a new SQLite file."""
        database = open_database(config, create=create)
        return cls(database, clock=clock, clock_tolerance=config.store.clock_tolerance)

    def close(self) -> None:
        self.database.close()

    def upgrade(self) -> None:
        """Migrate a store that an earlier release wrote."""
        revision = self.database.revision()
        if revision is None:
            raise SetupError("the store is empty; run `aacp-signer init` first")
        if revision != tables.REVISION:
            self.database.migrate()

    def create(self, config: Config) -> None:
        """Build the schema and start the log, unless that has been done."""
        self.database.migrate()
        with self.database.transaction(write=True) as connection:
            self.database.lock_schema(connection)
            if connection.execute(_READ_HEAD).first() is None:
                name = secrets.token_hex(4)
                host = urlsplit(config.issuers[config.default].url).hostname
                origin = config.audit.origin or f"{host}/aacp-log/{name}"
                deployment = Deployment(name, origin, secrets.token_bytes(32), policy_digest="")
                head = Head(size=0, version=secrets.randbits(63), epoch=1, halted=False)
                connection.execute(tables.deployment.insert(), msgspec.structs.asdict(deployment))
                connection.execute(tables.log_head.insert(), {"id": 1, **msgspec.structs.asdict(head)})

    @contextmanager
    def read(self, *, even_if_halted: bool = False) -> Iterator[Transaction]:
        """Entries below `head.size` are committed and never change."""
        floor = self.floor
        with self.database.transaction(write=False) as connection:
            head = Head(*self._head_row(connection, _READ_HEAD))
            if not even_if_halted and (head.halted or (head.epoch, head.size) < floor):
                raise restored()
            self.raise_floor((head.epoch, head.size))
            yield Transaction(self.database, connection, head, self._unlocked_state)

    @contextmanager
    def write(self, *, even_if_halted: bool = False) -> Iterator[Transaction]:
        """Hold the log head's lock, and commit durably on leaving. An exception undoes everything."""
        floor = self.floor
        with self.database.transaction(write=True) as connection:
            asked_at = self.clock()
            *fields, database_time = self._head_row(connection, self._lock_head)
            before, head = Head(*fields), Head(*fields)
            # Written to the store, so that replicas which saw less than we did stop too.
            head.halted |= (head.epoch, head.size) < floor
            usable = even_if_halted or not head.halted
            if usable:
                self._require_clock(database_time, asked_at)
                yield Transaction(
                    self.database, connection, head, partial(self._locked_state, before.version)
                )
            if head != before:
                self.database.run(connection, _SAVE_HEAD, msgspec.structs.asdict(head))
        if not usable:
            raise restored()
        self.raise_floor((head.epoch, head.size))

    def state(self) -> State:
        """The state as it is now."""
        with self.read() as transaction:
            return transaction.state()

    def recent_state(self) -> State:
        """The state as this process last saw it. Whatever is decided on it must be checked in `write`."""
        return self.last_state or self.state()

    def probe(self) -> None:
        """Raise unless a commit would succeed now."""
        self.database.require_room()
        with self.write() as transaction:
            transaction.connection.execute(_WRITE_HEAD, {"size": transaction.head.size})

    def halt(self, epoch: int | None = None) -> None:
        """Stop every replica from signing or publishing until an operator recovers the store.

        With the `epoch` that was found wanting, a store that has been recovered since is left alone.
        """
        update = _WRITE_HEAD if epoch is None else _WRITE_HEAD.where(_head.epoch == epoch)
        with self.database.transaction(write=True) as connection:
            connection.execute(update, {"halted": True})

    def _locked_state(self, committed_version: int, transaction: Transaction) -> State:
        state = self.last_state
        if state is None or state.version != transaction.head.version:
            state = transaction.load_state()
            # Other threads must not see changes that may yet be rolled back.
            if state.version == committed_version:
                self.last_state = state
        return state

    def _unlocked_state(self, transaction: Transaction) -> State:
        state = self.last_state
        while state is None or state.version != transaction.head.version:
            state = transaction.load_state()
            # PostgreSQL shows each query the latest commit, so read again if a change fell between them.
            transaction.head = Head(*self._head_row(transaction.connection, _READ_HEAD))
        self.last_state = state
        return state

    def _head_row(self, connection: sa.Connection, query: sa.ClauseElement) -> Sequence[Any]:
        rows = self.database.run(connection, query, {})
        if not rows:
            raise SetupError("the store has no log; run `aacp-signer init` first")
        size, version, epoch, halted, *rest = rows[0]
        return size, version, epoch, bool(halted), *rest

    def raise_floor(self, seen: tuple[int, int]) -> None:
        self.floor = max(self.floor, seen)

    def clock_mark(self) -> float:
        """A number that stays the same until the clock is stepped."""
        return self.clock() - time.monotonic()

    def require_no_step_since(self, mark: float) -> None:
        """A clock that is right now may have been wrong when it dated what is about to be committed."""
        if abs(self.clock_mark() - mark) > max(self._clock_tolerance, 1):
            raise RefusalError(Reason.CLOCK_SKEWED, "This replica's clock was stepped during the call.")

    def _require_clock(self, database_time: float | None, asked_at: float) -> None:
        slack = self._clock_tolerance
        if database_time is not None and not asked_at - slack <= database_time <= self.clock() + slack:
            raise RefusalError(
                Reason.CLOCK_SKEWED,
                f"This replica's clock is {asked_at - database_time:+.0f} s from the database's.",
            )
