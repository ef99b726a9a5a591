"""The Merkle tree of RFC 6962: hashes, proofs and their checks.

Proofs are made from a `Subtree` function, so the same code serves a list in memory and tiles in a store.
"""

from collections.abc import Callable, Iterator, Sequence
from hashlib import sha256

HASH_SIZE = 32
EMPTY_ROOT = sha256().digest()

# Given (height, number), returns the hash over the leaves from number << height up to (number + 1) << height.
Subtree = Callable[[int, int], bytes]


class ProofError(ValueError):
    """A signature, proof or rule of the log does not hold."""


def leaf_hash(body: bytes) -> bytes:
    return sha256(b"\x00" + body).digest()


def node_hash(left: bytes, right: bytes) -> bytes:
    return sha256(b"\x01" + left + right).digest()


def perfect_root(joined: bytes) -> bytes:
    """The root over a power-of-two number of concatenated hashes."""
    while len(joined) > HASH_SIZE:
        pairs = range(0, len(joined), 2 * HASH_SIZE)
        joined = b"".join([sha256(b"\x01" + joined[at : at + 2 * HASH_SIZE]).digest() for at in pairs])
    return joined


def _perfect_parts(start: int, end: int) -> Iterator[tuple[int, int]]:
    """The (height, number) of the fewest perfect subtrees that cover the range, left to right."""
    while start < end:
        height = (end - start).bit_length() - 1
        if start:
            height = min(height, (start & -start).bit_length() - 1)
        yield height, start >> height
        start += 1 << height


def _fold(hashes: Sequence[bytes]) -> bytes:
    if not hashes:
        return EMPTY_ROOT
    root = hashes[-1]
    for left in hashes[-2::-1]:
        root = node_hash(left, root)
    return root


def _range_hash(subtree: Subtree, start: int, end: int) -> bytes:
    return _fold([subtree(*part) for part in _perfect_parts(start, end)])


def _middle(start: int, end: int) -> int:
    return start + (1 << ((end - start - 1).bit_length() - 1))


def tree_root(subtree: Subtree, size: int) -> bytes:
    return _range_hash(subtree, 0, size)


def _descend(index: int, size: int, *, to_leaf: bool) -> tuple[tuple[int, int], list[tuple[int, int]]]:
    """Walks from the root towards a leaf, and returns the node reached and its siblings from the bottom up.

    Unless `to_leaf` is set, the walk ends at the first node whose last leaf that is (RFC 6962, 2.1.2).
    """
    start, end = 0, size
    siblings = []
    while end > index + 1 or (to_leaf and start < index):
        middle = _middle(start, end)
        if index < middle:
            siblings.append((middle, end))
            end = middle
        else:
            siblings.append((start, middle))
            start = middle
    return (start, end), siblings[::-1]


def inclusion_proof(subtree: Subtree, index: int, size: int) -> list[bytes]:
    if not 0 <= index < size:
        raise ProofError(f"a tree of {size} entries has no entry {index}")
    return [_range_hash(subtree, *node) for node in _descend(index, size, to_leaf=True)[1]]


def consistency_proof(subtree: Subtree, old_size: int, size: int) -> list[bytes]:
    if not 0 <= old_size <= size:
        raise ProofError(f"a tree of {size} entries cannot extend one of {old_size}")
    if old_size == 0:
        return []
    seed, siblings = _descend(old_size - 1, size, to_leaf=False)
    # A seed that starts at 0 is the old root, which the verifier has.
    return [_range_hash(subtree, *node) for node in ([seed, *siblings] if seed[0] else siblings)]


def _require_shape(proof: Sequence[bytes], length: int) -> None:
    if len(proof) != length or any(len(item) != HASH_SIZE for item in proof):
        raise ProofError(f"the proof must be {length} hashes of {HASH_SIZE} bytes")


def verify_inclusion(leaf: bytes, index: int, size: int, proof: Sequence[bytes], root: bytes) -> None:
    if not 0 <= index < size:
        raise ProofError(f"a tree of {size} entries has no entry {index}")
    siblings = _descend(index, size, to_leaf=True)[1]
    _require_shape(proof, len(siblings))
    found = leaf
    for (start, _), sibling in zip(siblings, proof, strict=True):
        found = node_hash(sibling, found) if start < index else node_hash(found, sibling)
    if found != root:
        raise ProofError(f"entry {index} is not in the tree of {size} entries")


def verify_consistency(
    old_size: int, old_root: bytes, size: int, root: bytes, proof: Sequence[bytes]
) -> None:
    if not 0 <= old_size <= size:
        raise ProofError(f"a tree of {size} entries cannot extend one of {old_size}")
    if old_size == 0:
        _require_shape(proof, 0)
        if old_root != EMPTY_ROOT or (size == 0 and root != EMPTY_ROOT):
            raise ProofError("an empty tree has the wrong root")
        return
    seed, siblings = _descend(old_size - 1, size, to_leaf=False)
    _require_shape(proof, len(siblings) + bool(seed[0]))
    old, *rest = proof if seed[0] else [old_root, *proof]
    new = old
    for (start, _), sibling in zip(siblings, rest, strict=True):
        if start < old_size:
            old, new = node_hash(sibling, old), node_hash(sibling, new)
        else:
            new = node_hash(new, sibling)
    if old != old_root or new != root:
        raise ProofError(f"the tree of {size} entries does not extend the tree of {old_size}")


class Frontier:
    """The right edge of a growing tree: enough to append and to know the root, in logarithmic memory."""

    def __init__(self, size: int = 0, hashes: Sequence[bytes] = ()) -> None:
        _require_shape(hashes, size.bit_count())
        self.size = size
        self.hashes = list(hashes)

    @classmethod
    def of(cls, subtree: Subtree, size: int) -> "Frontier":
        return cls(size, [subtree(*part) for part in _perfect_parts(0, size)])

    def extend(self, joined: bytes) -> None:
        """Appends concatenated leaf hashes."""
        first = self.size
        for height, number in _perfect_parts(first, first + len(joined) // HASH_SIZE):
            offset = (self.size - first) * HASH_SIZE
            node = perfect_root(joined[offset : offset + (HASH_SIZE << height)])
            while number & 1:
                node = node_hash(self.hashes.pop(), node)
                number >>= 1
            self.hashes.append(node)
            self.size += 1 << height

    def root(self) -> bytes:
        return _fold(self.hashes)


def subtrees_of(joined: bytes) -> Subtree:
    """Serves proofs from concatenated leaf hashes in memory."""

    def subtree(height: int, number: int) -> bytes:
        width = HASH_SIZE << height
        return perfect_root(joined[number * width : (number + 1) * width])

    return subtree
