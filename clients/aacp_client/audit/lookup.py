"""Finds evidence in the service's log, and takes the service's word for none of it."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace

from aacp_client.audit.bundle import Bundle, signature_entry
from aacp_client.audit.remote import RemoteLog
from aacp_protocol.checkpoint import Checkpoint, InclusionProof
from aacp_protocol.entries import SignatureEntry
from aacp_protocol.keys import Jwk
from aacp_protocol.merkle import ProofError, leaf_hash
from aacp_protocol.tokens import open_token, token_bytes, token_text
from aacp_protocol.v1.audit_pb2 import EntryFilter

_DIGESTS_PER_CALL = 1000


def find_logged(
    log: RemoteLog, checkpoint: Checkpoint, digests: Collection[str]
) -> Iterator[tuple[SignatureEntry, InclusionProof]]:
    """The entries that record these evidence digests, each proven to be in the checkpoint."""
    ordered, wanted = sorted(digests), set(digests)
    for start in range(0, len(ordered), _DIGESTS_PER_CALL):
        batch = ordered[start : start + _DIGESTS_PER_CALL]
        for row in log.search(EntryFilter(digests=batch), checkpoint.size, size=min(4 * len(batch), 4096)):
            entry = signature_entry(row.body)
            if entry and entry.evidence_digest in wanted:
                yield entry, _proven(log, row.index, row.body, checkpoint)


def _proven(log: RemoteLog, index: int, body: bytes, checkpoint: Checkpoint) -> InclusionProof:
    proof = replace(log.inclusion(index, checkpoint), extra=body)
    proof.verify(leaf_hash(body))
    return proof


def make_bundle(
    log: RemoteLog, evidence: bytes, pinned_for: Callable[[str], Jwk], held: Checkpoint | None = None
) -> Bundle:
    """`pinned_for` gives the trust key that is pinned for an issuer's URL."""
    digest, checkpoint = open_token(evidence).digest, log.checkpoint()
    found = next(find_logged(log, checkpoint, [digest]), None)
    if found is None:
        raise ProofError(
            f"the log has no record of evidence {digest} under your issuers. The service did not issue it"
        )
    entry, proof = found
    issuer_url, history = log.key_history(entry.issuer)
    signer = log.require_signed(checkpoint, pinned_for(issuer_url))
    # The earliest checkpoints with independent dates are the ones that outlast a compromise.
    earlier = log.first_witnessed(proof.index)
    if held and proof.index < held.size:
        earlier.append(held)
    proofs = [proof]
    proofs += [_proven(log, proof.index, proof.extra or b"", each) for each in earlier if each != checkpoint]
    text = token_text(token_bytes(evidence))
    return Bundle("aacp-proof/1", text, issuer_url, history, signer, [each.encode() for each in proofs])
