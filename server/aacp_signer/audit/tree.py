"""The Merkle tree over the stored entries.

Hashes are stored at heights 0, 8 and 16, so a proof reads a few runs of up to 256 and works out the rest.
The upper ones are a cache: where it lags, they are worked out too.
"""

from aacp_protocol.merkle import HASH_SIZE, perfect_root
from aacp_signer.store import audit as queries
from aacp_signer.store.store import Store
from aacp_signer.store.transaction import Transaction

LEVEL_HEIGHT = 8
LEVELS = (1, 2)
_RUN = 1 << LEVEL_HEIGHT
STEP = 64


class DamagedLogError(Exception):
    """The store lacks entries that its head counts."""


class StoredTree:
    """A `merkle.Subtree` over the entries that a transaction sees."""

    def __init__(self, transaction: Transaction) -> None:
        self._transaction = transaction
        self._runs: dict[tuple[int, int], bytes] = {}

    def __call__(self, height: int, number: int) -> bytes:
        level = min(height // LEVEL_HEIGHT, LEVELS[-1])
        if (rise := height - level * LEVEL_HEIGHT) > LEVEL_HEIGHT:
            return perfect_root(self(height - 1, 2 * number) + self(height - 1, 2 * number + 1))
        return self._root(level, number << rise, 1 << rise)

    def _root(self, level: int, first: int, count: int) -> bytes:
        run, offset = divmod(first, _RUN)
        hashes = self._run(level, run)[offset * HASH_SIZE : (offset + count) * HASH_SIZE]
        for number in range(first + len(hashes) // HASH_SIZE, first + count):
            if level == 0:
                raise DamagedLogError(f"one of the entries {run * _RUN} to {number} is missing")
            hashes += self._root(level - 1, number * _RUN, _RUN)
        return perfect_root(hashes)

    def _run(self, level: int, run: int) -> bytes:
        if (level, run) not in self._runs:
            self._runs[level, run] = queries.hashes(self._transaction, level, run * _RUN, (run + 1) * _RUN)
        return self._runs[level, run]


def unhashed(transaction: Transaction, level: int) -> range:
    """The numbers of the next complete subtrees at this level that are not stored yet."""
    first = queries.subtree_count(transaction, level)
    return range(first, min(first + STEP, transaction.head.size >> (level * LEVEL_HEIGHT)))


def hash_subtrees(store: Store, level: int, numbers: range) -> list[bytes]:
    with store.read() as transaction:
        tree = StoredTree(transaction)
        return [tree(level * LEVEL_HEIGHT, number) for number in numbers]
