"""A record, outside the store, of how far the log has come and of every key and suspension.

A store restored from a backup is consistent in itself, yet it reopens request-ids and undoes revocations.
Only something that was not restored with it can tell.
"""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from aacp_protocol.reasons import Reason, RefusalError
from aacp_signer.config import ServiceConfig, convert, plain
from aacp_signer.errors import SetupError
from aacp_signer.files import file_lock, write_durably
from aacp_signer.recovery.reinstate import AnchoredState, Reinstatement
from aacp_signer.store.records import State
from aacp_signer.store.store import Store, restored
from aacp_signer.store.transaction import Transaction

FORMAT = 1

_FOREIGN = (
    "the anchor belongs to another store. If that store was lost, restore a backup of it; "
    "for a new deployment, use a new state directory"
)


class Position(msgspec.Struct, frozen=True):
    format: int
    deployment: str
    epoch: int
    size: int
    last_leaf_hash: bytes | None
    state_version: int


class PositionedState(AnchoredState, frozen=True):
    # Where the log stood when this was written. Earlier releases left it out.
    position: Position | None = None


class Memory(NamedTuple):
    """Either file may have been lost, or moved away when it was damaged. The other still counts."""

    position: Position | None
    state: AnchoredState | None

    def is_ahead_of(self, transaction: Transaction) -> bool:
        if self.position is not None:
            return not extends(transaction, self.position)
        first = [key.kid for key in self.state.trust_keys[:1]] if self.state else []
        if first and first != [key.kid for key in transaction.state().trust_keys[:1]]:
            raise SetupError(_FOREIGN)
        return False

    def may_add_to(self, transaction: Transaction) -> bool:
        return self.position is None or forked(transaction, self.position)


class Anchor:
    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def record(self, store: Store) -> State:
        """Check that the store extends the anchor, then move the anchor up to it.

        Call it before a key event is acknowledged or a checkpoint released. A store that does not extend
        the anchor is halted.
        """
        with self.locked():
            held = self.position()
            if held is not None or self._has("state.json"):
                self._reconcile(store, held)
            with store.read() as transaction:
                state, head = transaction.state(), transaction.head
                # Asked again, since the store may have been replaced between the two transactions.
                if held is not None and not extends(transaction, held):
                    raise restored()
                last = transaction.leaf_hash(head.size - 1)
            position = Position(FORMAT, state.deployment.id, head.epoch, head.size, last, state.version)
            if held is None or held.state_version != state.version or not self._has("state.json"):
                self.write("state.json", _anchored(state, position))
            if position != held or not self._has("position.json"):
                self.write("position.json", position)
            return state

    def _has(self, name: str) -> bool:
        return (self.directory / name).exists()

    def _reconcile(self, store: Store, held: Position | None) -> None:
        """Halt a restored store. Give a recovered one whatever this anchor alone remembers."""
        memory = Memory(held, self.state() if held is None else None)
        with store.read(even_if_halted=True) as transaction:
            if transaction.head.halted:
                raise restored()
            behind, lost = memory.is_ahead_of(transaction), memory.may_add_to(transaction)
            epoch = transaction.head.epoch
        if behind:
            store.halt(epoch)
            raise restored()
        if lost and (anchored := self.state()):
            with store.write() as transaction:
                actor, skew = f"anchor:{socket.gethostname()}", ServiceConfig().skew
                Reinstatement(transaction, now=store.clock(), skew=skew, actor=actor).apply(anchored)

    def recall(self) -> Memory | None:
        """None if nothing was ever recorded here. It only reads, so it serves for a copy too."""
        position, state = self.position(), self.state()
        return Memory(position, state) if position or state else None

    def position(self) -> Position | None:
        position: Position | None = self.read("position.json", Position)
        if position is None and (state := self.state()):
            return state.position
        return position

    def state(self) -> PositionedState | None:
        state: PositionedState | None = self.read("state.json", PositionedState)
        return state

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Commands and replicas may share the directory."""
        try:
            self.directory.mkdir(parents=True, exist_ok=True)
            with file_lock(self.directory / "lock"):
                yield
        except OSError as error:
            message = f"The anchor cannot be written ({error.strerror}). Retry the call unchanged."
            raise RefusalError(Reason.STORE_UNAVAILABLE, message) from error

    def read(self, name: str, kind: type[Any]) -> Any:
        path = self.directory / name
        try:
            return convert(msgspec.json.decode(path.read_bytes()), kind)
        except FileNotFoundError:
            return None
        except msgspec.DecodeError as error:
            raise SetupError(
                f"the anchor file {path} is damaged ({error}); restore it or move it away"
            ) from error

    def write(self, name: str, value: msgspec.Struct) -> None:
        write_durably(self.directory / name, msgspec.json.encode(plain(value)))


def extends(transaction: Transaction, held: Position) -> bool:
    head = transaction.head
    if transaction.state().deployment.id != held.deployment:
        raise SetupError(_FOREIGN)
    if head.epoch != held.epoch:
        # A later epoch is one that an operator began by recovering.
        return head.epoch > held.epoch
    return not forked(transaction, held)


def forked(transaction: Transaction, held: Position) -> bool:
    """Whether the anchor saw entries that the store lacks."""
    return transaction.head.size < held.size or transaction.leaf_hash(held.size - 1) != held.last_leaf_hash


def _anchored(state: State, position: Position) -> PositionedState:
    return PositionedState(
        FORMAT,
        list(state.issuers.values()),
        list(state.keys.values()),
        state.trust_keys,
        list(state.suspensions.values()),
        position,
    )
