"""AuditService, as an auditor calls it."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any

from aacp_client.signer import SignerClient
from aacp_protocol.checkpoint import Checkpoint, InclusionProof, parse_checkpoint
from aacp_protocol.history import follow_endorsements
from aacp_protocol.keys import Jwk
from aacp_protocol.merkle import ProofError, verify_consistency
from aacp_protocol.v1 import audit_pb2 as pb
from aacp_protocol.v1 import keys_pb2
from aacp_protocol.v1.audit_pb2_grpc import AuditServiceStub
from aacp_protocol.v1.keys_pb2_grpc import KeyServiceStub

PAGE_SIZE = 4096
# The service waits this long for its witnesses.
_WITNESS_SECONDS = 2


class RemoteLog:
    """Nothing that it returns is verified, unless a method says so."""

    def __init__(self, client: SignerClient) -> None:
        self._client = client

    def checkpoint(self, *, last_signed: bool = False) -> Checkpoint:
        return parse_checkpoint(self._get_checkpoint(last_signed=last_signed).checkpoint)

    def _get_checkpoint(self, *, last_signed: bool) -> Any:
        request = pb.GetCheckpointRequest(last_signed=last_signed)
        return self._client.call(AuditServiceStub, "GetCheckpoint", request, wait=_WITNESS_SECONDS)

    def checkpoints(self, after_size: int, up_to: int) -> Iterator[Checkpoint]:
        while after_size < up_to:
            request = pb.ListCheckpointsRequest(after_size=after_size)
            notes = self._client.call(AuditServiceStub, "ListCheckpoints", request).checkpoints
            page = [found for found in map(parse_checkpoint, notes) if after_size < found.size <= up_to]
            if not page:
                return
            yield from page
            after_size = page[-1].size

    def page(
        self,
        start: int,
        end: int = 0,
        *,
        where: pb.EntryFilter | None = None,
        size: int = PAGE_SIZE,
        wait: float = 0,
    ) -> pb.ListEntriesResponse:
        request = pb.ListEntriesRequest(start_index=start, end_index=end, page_size=size, filter=where)
        request.wait.FromTimedelta(timedelta(seconds=wait))
        answer: pb.ListEntriesResponse = self._client.call(
            AuditServiceStub, "ListEntries", request, wait=wait
        )
        return answer

    def pages(
        self, start: int = 0, end: int = 0, *, where: pb.EntryFilter | None = None, size: int = PAGE_SIZE
    ) -> Iterator[pb.ListEntriesResponse]:
        """Up to `end`, or to where the log ended at the first call."""
        while not end or start < end:
            page = self.page(start, end, where=where, size=size)
            yield page
            if page.next_index <= start:
                return
            start, end = page.next_index, end or page.log_size

    def search(self, where: pb.EntryFilter, end: int = 0, *, size: int = PAGE_SIZE) -> Iterator[pb.LogEntry]:
        for page in self.pages(0, end, where=where, size=size):
            yield from page.entries

    def inclusion(self, index: int, checkpoint: Checkpoint) -> InclusionProof:
        request = pb.GetInclusionProofRequest(index=index, tree_size=checkpoint.size)
        hashes = self._client.call(AuditServiceStub, "GetInclusionProof", request).hashes
        return InclusionProof(index, list(hashes), checkpoint)

    def first_witnessed(self, index: int) -> list[Checkpoint]:
        request = pb.GetInclusionProofRequest(index=index, tree_size=index + 1, find_witnessed=True)
        answer = self._client.call(AuditServiceStub, "GetInclusionProof", request)
        return [parse_checkpoint(note) for note in answer.witnessed_checkpoints]

    def require_extends(self, old: Checkpoint, new: Checkpoint) -> None:
        """Raises `ProofError` unless the service proves that `new` begins with the entries of `old`."""
        if new.size < old.size:
            raise ProofError(f"the log has {new.size} entries, and had {old.size}")
        request = pb.GetConsistencyProofRequest(old_size=old.size, tree_size=new.size)
        hashes: Sequence[bytes] = self._client.call(AuditServiceStub, "GetConsistencyProof", request).hashes
        verify_consistency(old.size, old.root, new.size, new.root, list(hashes))

    def key_history(self, issuer: str) -> tuple[str, str]:
        """The issuer's URL and its signed history."""
        answer = self._client.call(KeyServiceStub, "GetKeySet", keys_pb2.GetKeySetRequest(issuer=issuer))
        return answer.issuer_url, answer.key_history_jwt

    def require_signed(self, checkpoint: Checkpoint, pinned: Jwk) -> Jwk:
        """Returns the checkpoint's signer, which must be the pinned key or one that it leads to."""
        for key in follow_endorsements(pinned, self._get_checkpoint(last_signed=True).endorsements):
            if checkpoint.signed_by([key]):
                return key
        raise ProofError(
            f"the checkpoint is not signed by the trust key {pinned.kid} or one that it endorsed"
        )
