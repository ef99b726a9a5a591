"""Builds the tree's stored hashes and the search index behind the log, in steps that any replica may take."""

import asyncio
from collections.abc import Callable

from aacp_signer.audit import index, tree
from aacp_signer.audit.helper import Helper
from aacp_signer.store import audit as queries
from aacp_signer.store import audit_index
from aacp_signer.store.store import Store
from aacp_signer.store.transaction import Transaction

_FEW_SUBTREES = 4
_SEGMENTS_PER_STEP = 8

_Segments = list[tuple[audit_index.Segment, list[bytes]]]


class Builder:
    def __init__(self, store: Store, helper: Helper) -> None:
        self._store, self._helper = store, helper
        self._hashing = asyncio.Lock()

    async def hash_tree(self) -> None:
        """Catches up with the log."""
        async with self._hashing:
            for level in tree.LEVELS:
                while await self._hash_step(level) == tree.STEP:
                    pass

    async def _hash_step(self, level: int) -> int:
        epoch, numbers = await asyncio.to_thread(self._plan, lambda reading: tree.unhashed(reading, level))
        if numbers:
            large = len(numbers) > _FEW_SUBTREES
            hashes = await self._helper.run(tree.hash_subtrees, level, numbers, large=large)
            await self._keep(epoch, lambda writing: queries.add_subtrees(writing, level, numbers[0], hashes))
        return len(numbers)

    async def index(self) -> bool:
        """Takes one step, and says whether there is more to do."""
        epoch, numbers = await asyncio.to_thread(self._plan, _unindexed)
        if numbers:
            built = await self._helper.run(_build_segments, numbers, large=True)
            await self._keep(epoch, lambda writing: _add_segments(writing, built))
        return len(numbers) == _SEGMENTS_PER_STEP

    def _plan(self, plan: Callable[[Transaction], range]) -> tuple[int, range]:
        with self._store.read() as transaction:
            return transaction.head.epoch, plan(transaction)

    async def _keep(self, epoch: int, add: Callable[[Transaction], None]) -> None:
        def write() -> None:
            with self._store.write() as transaction:
                # What was worked out before a recovery may be about entries that are gone.
                if transaction.head.epoch == epoch:
                    add(transaction)

        await asyncio.to_thread(write)


def _unindexed(transaction: Transaction) -> range:
    complete = transaction.head.size // index.SEGMENT
    return range(audit_index.segment_count(transaction), complete)[:_SEGMENTS_PER_STEP]


def _build_segments(store: Store, numbers: range) -> _Segments:
    return [index.build_segment(store, number) for number in numbers]


def _add_segments(transaction: Transaction, built: _Segments) -> None:
    for segment, parts in built:
        audit_index.add_segment(transaction, segment, parts)
