"""AuditService. No call holds a transaction while it waits or sends, so a slow reader slows nothing."""

import asyncio
import time
from collections.abc import Callable
from typing import NamedTuple

from aacp_protocol.merkle import Subtree, consistency_proof, inclusion_proof
from aacp_protocol.reasons import Reason, RefusalError
from aacp_protocol.v1 import audit_pb2 as pb
from aacp_signer.api.audit_pages import encoded_page, parse_filter
from aacp_signer.audit.search import Query
from aacp_signer.audit.tree import DamagedLogError, StoredTree
from aacp_signer.policy import Caller
from aacp_signer.replica import Replica
from aacp_signer.store import audit as queries
from aacp_signer.store.records import State
from aacp_signer.store.store import Store

_DEFAULT_PAGE, _LARGEST_PAGE = 100, 4096
_SMALL_PAGE, _FEW_DIGESTS = 512, 16
_CHECKPOINTS_PER_PAGE = 500
_LONGEST_WAIT, _POLL_INTERVAL = 30, 0.2


class _View(NamedTuple):
    """The log as one auditor may see it. `issuers` is None for an auditor of every issuer."""

    size: int
    state: State
    issuers: frozenset[str] | None


class AuditService:
    def __init__(self, replica: Replica) -> None:
        self._replica, self._log = replica, replica.audit

    async def get_checkpoint(
        self, request: pb.GetCheckpointRequest, caller: Caller
    ) -> pb.GetCheckpointResponse:
        await self._view(caller)
        if request.last_signed:
            await self._log.refresh()
        checkpoint = self._log.newest if request.last_signed else await self._log.checkpoint()
        if checkpoint is None:
            raise RefusalError(Reason.NO_ENTRY, "No checkpoint has been signed yet.")
        # Read afterwards, so that they lead to a key that took over meanwhile.
        endorsements = (await self._view(caller)).state.endorsements
        return pb.GetCheckpointResponse(checkpoint=checkpoint.note, endorsements=endorsements)

    async def list_checkpoints(
        self, request: pb.ListCheckpointsRequest, caller: Caller
    ) -> pb.ListCheckpointsResponse:
        after = min(request.after_size, (await self._view(caller)).size)
        return pb.ListCheckpointsResponse(checkpoints=await self._log.helper.run(_checkpoints, after))

    async def list_entries(self, request: pb.ListEntriesRequest, caller: Caller) -> pb.ListEntriesResponse:
        view = await self._view(caller)
        wanted = parse_filter(request.filter, view.state) if request.HasField("filter") else None
        if request.filter.issuer:
            view.state.issuer(request.filter.issuer)
            self._replica.policy.require(caller, request.filter.issuer, "auditor")
        start, deadline = request.start_index, time.monotonic() + min(request.wait.seconds, _LONGEST_WAIT)
        while view.size == start and time.monotonic() < deadline and not self._log.stopped:
            await asyncio.sleep(_POLL_INTERVAL)
            view = await self._view(caller)
        answer = pb.ListEntriesResponse(next_index=start, log_size=view.size)
        answer.origin = view.state.deployment.origin
        end = min(request.end_index or view.size, view.size)
        if start < end:
            limit = min(request.page_size or _DEFAULT_PAGE, _LARGEST_PAGE)
            if wanted and start == 0 and len(request.filter.digests) <= _FEW_DIGESTS:
                # Most searches end on their first page, and need not queue for the helper process.
                limit = min(limit, _SMALL_PAGE)
            large = min(limit, end - start) > _SMALL_PAGE or len(request.filter.digests) > _FEW_DIGESTS
            query = Query(start, end, limit, wanted, view.issuers)
            answer.MergeFromString(await self._log.helper.run(encoded_page, query, large=large))
        return answer

    async def get_inclusion_proof(
        self, request: pb.GetInclusionProofRequest, caller: Caller
    ) -> pb.GetInclusionProofResponse:
        await self._require_tree(caller, request.tree_size)
        if request.index >= request.tree_size:
            raise RefusalError(Reason.NO_ENTRY, "The index must be below the tree's size.", "index")
        hashes = await self._log.helper.run(_prove, inclusion_proof, request.index, request.tree_size)
        witnessed = await self._log.helper.run(_witnessed, request.index) if request.find_witnessed else []
        return pb.GetInclusionProofResponse(hashes=hashes, witnessed_checkpoints=witnessed)

    async def get_consistency_proof(
        self, request: pb.GetConsistencyProofRequest, caller: Caller
    ) -> pb.GetConsistencyProofResponse:
        await self._require_tree(caller, request.tree_size)
        if request.old_size > request.tree_size:
            raise RefusalError(Reason.MALFORMED_INPUT, "It must not be above tree_size.", "old_size")
        hashes = await self._log.helper.run(_prove, consistency_proof, request.old_size, request.tree_size)
        return pb.GetConsistencyProofResponse(hashes=hashes)

    async def _require_tree(self, caller: Caller, size: int) -> None:
        if size > (view := await self._view(caller)).size:
            raise RefusalError(Reason.NO_ENTRY, f"The log has only {view.size} entries.", "tree_size")

    async def _view(self, caller: Caller) -> _View:
        grants = self._replica.policy.require_role(caller, "auditor")
        size, state = await self._log.helper.run(self._read_head, caller)
        issuers = frozenset(name for name in state.issuers if any(grant.covers(name) for grant in grants))
        return _View(size, state, None if len(issuers) == len(state.issuers) else issuers)

    def _read_head(self, store: Store, caller: Caller) -> tuple[int, State]:
        """A halted store is just the one that an auditor needs to read."""
        with store.read(even_if_halted=True) as transaction:
            state, head = transaction.state(), transaction.head
        # A restored store may have forgotten a suspension.
        anchored = self._replica.anchor.state() if head.halted or self._replica.restored else None
        forgotten = {suspension.caller for suspension in anchored.suspensions} if anchored else set()
        if state.suspends(*caller) or forgotten & {caller.identity, f"sha256:{caller.fingerprint}"}:
            raise RefusalError(Reason.CALLER_SUSPENDED)
        return head.size, state


def _checkpoints(store: Store, after_size: int) -> list[str]:
    with store.read(even_if_halted=True) as transaction:
        return [
            each.note for each in queries.checkpoints_after(transaction, after_size, _CHECKPOINTS_PER_PAGE)
        ]


def _witnessed(store: Store, index: int) -> list[str]:
    with store.read(even_if_halted=True) as transaction:
        return [each.note for each in queries.first_witnessed(transaction, index)]


def _prove(
    store: Store, proof: Callable[[Subtree, int, int], list[bytes]], at: int, size: int
) -> list[bytes]:
    try:
        with store.read(even_if_halted=True) as transaction:
            return proof(StoredTree(transaction), at, size)
    except DamagedLogError as error:
        raise RefusalError(Reason.NO_ENTRY, f"The stored log is damaged: {error}.") from error
