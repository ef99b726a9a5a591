"""Chooses the tree that a checkpoint will state, so that no two checkpoints can ever disagree."""

import msgspec

from aacp_protocol.checkpoint import parse_checkpoint
from aacp_protocol.errors import InputError
from aacp_protocol.merkle import ProofError, consistency_proof, tree_root, verify_consistency
from aacp_protocol.reasons import Reason, RefusalError
from aacp_signer.anchor import Anchor
from aacp_signer.audit.tree import DamagedLogError, StoredTree
from aacp_signer.store import audit as queries
from aacp_signer.store.records import TrustKeyRecord
from aacp_signer.store.store import Store
from aacp_signer.store.transaction import Transaction

_FILE = "checkpoint.json"


class TreeHead(msgspec.Struct, frozen=True):
    epoch: int
    origin: str
    size: int
    root: bytes


def anchored_tree(anchor: Anchor) -> TreeHead | None:
    held: TreeHead | None = anchor.read(_FILE, TreeHead)
    return held


def anchor_tree(store: Store, anchor: Anchor) -> tuple[TreeHead, TrustKeyRecord]:
    """Records today's tree in the anchor, and returns it with the trust key that was current at its end.

    The anchor comes before the signature: a crash between them leaves a tree that nobody signed, never
    a signature that the anchor does not know. Replicas take turns under its lock, so it only moves forward.
    """
    anchor.record(store)
    with anchor.locked():
        held = anchored_tree(anchor)
        try:
            with store.read() as transaction:
                head, key = extending_head(transaction, held)
        except (ProofError, DamagedLogError, InputError) as error:
            store.halt()
            message = (
                f"The stored log does not extend its last checkpoint ({error}), so nothing is signed. "
                "Bring back the true store, or run `aacp-signer store recover`."
            )
            raise RefusalError(Reason.STORE_RESTORED, message) from error
        if head != held:
            anchor.write(_FILE, head)
    return head, key


def extending_head(transaction: Transaction, held: TreeHead | None) -> tuple[TreeHead, TrustKeyRecord]:
    state, tree = transaction.state(), StoredTree(transaction)
    size, origin = transaction.head.size, state.deployment.origin
    root = tree_root(tree, size)
    earlier = []
    # Only recovery starts another log, and it changes both.
    if held and (held.epoch >= state.epoch or held.origin == origin):
        if held.origin != origin:
            raise ProofError("its origin has changed")
        earlier.append((held.size, held.root))
    # A replica that does not share our anchor may have signed since. It may also be ahead of `size`.
    if (stored := queries.newest_checkpoint(transaction)) and stored.size <= size:
        checkpoint = parse_checkpoint(stored.note)
        if checkpoint.origin == origin:
            earlier.append((checkpoint.size, checkpoint.root))
    for old_size, old_root in earlier:
        verify_consistency(old_size, old_root, size, root, consistency_proof(tree, old_size, size))
    return TreeHead(state.epoch, origin, size, root), state.trust_key
