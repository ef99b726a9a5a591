"""Rehashes the stored log, for `aacp-signer check`. An auditor's own check is `audit verify`."""

from aacp_protocol.checkpoint import checkpoint_text
from aacp_protocol.merkle import Frontier, leaf_hash
from aacp_signer.store import audit as queries
from aacp_signer.store.store import Store

_STEP = 4096
_ADVICE = "Keep a copy of the store, and run `audit export --last-signed` and `audit verify` to locate it."


def check_log(store: Store) -> list[str]:
    """What is wrong with the entries, given the newest checkpoint."""
    with store.read(even_if_halted=True) as transaction:
        checkpoint, size = queries.newest_checkpoint(transaction), transaction.head.size
    tree = Frontier()
    if checkpoint:
        if problem := _rehash(store, tree, checkpoint.size):
            return [problem]
        origin = checkpoint.note.partition("\n")[0]
        if not checkpoint.note.startswith(checkpoint_text(origin, tree.size, tree.root())):
            return [f"The first {tree.size} log entries do not match their checkpoint. {_ADVICE}"]
    problem = _rehash(store, tree, size)
    return [problem] if problem else []


def _rehash(store: Store, tree: Frontier, size: int) -> str | None:
    while tree.size < size:
        wanted = range(tree.size, min(size, tree.size + _STEP))
        with store.read(even_if_halted=True) as transaction:
            rows = {row.log_index: row for row in queries.entries(transaction, wanted.start, wanted.stop)}
        for index in wanted:
            if index not in rows or leaf_hash(rows[index].body) != rows[index].leaf_hash:
                return f"Log entry {index} is missing or was edited. {_ADVICE}"
        tree.extend(b"".join(row.leaf_hash for row in rows.values()))
    return None
