"""The Merkle tree and the C2SP formats, against published vectors and against their definitions."""

import base64
import json
import random

import pytest

from aacp_protocol import merkle
from aacp_protocol.checkpoint import (
    InclusionProof,
    parse_checkpoint,
    parse_inclusion_proof,
    parse_witness_request,
)
from aacp_protocol.errors import InputError
from aacp_protocol.merkle import ProofError
from aacp_protocol.note import file_text, log_key, parse_note, parse_note_key
from tests.audit.scribe import ORIGIN, SoftKey, sign_checkpoint

LEAVES = [merkle.leaf_hash(b"%d" % n) for n in range(40)]
TREE = merkle.subtrees_of(b"".join(LEAVES))


def defined_root(leaves):
    if len(leaves) < 2:
        return leaves[0] if leaves else merkle.EMPTY_ROOT
    split = max(1 << n for n in range(8) if 1 << n < len(leaves))
    return merkle.node_hash(defined_root(leaves[:split]), defined_root(leaves[split:]))


@pytest.fixture
def vector_tree(vectors):
    document = json.loads((vectors / "merkle/tree.json").read_text())
    leaves = b"".join(merkle.leaf_hash(bytes.fromhex(leaf)) for leaf in document["leaves_hex"])
    return merkle.subtrees_of(leaves), document["root_hex_by_size"]


def load_case(path):
    case = json.loads(path.read_text())
    hashes = {name: base64.b64decode(v) for name, v in case.items() if name.startswith(("root", "leafH"))}
    return case | hashes | {"proof": [base64.b64decode(item) for item in case["proof"] or []]}


def test_root_vectors(vector_tree):
    tree, roots = vector_tree
    assert [merkle.tree_root(tree, size).hex() for size in range(9)] == roots


@pytest.mark.parametrize("number", range(5))
def test_proof_vectors(vectors, vector_tree, number):
    case = load_case(vectors / f"merkle/inclusion/{number}-happy-path.json")
    merkle.verify_inclusion(case["leafHash"], case["leafIdx"], case["treeSize"], case["proof"], case["root"])
    assert merkle.inclusion_proof(vector_tree[0], case["leafIdx"], case["treeSize"]) == case["proof"]
    case = load_case(vectors / f"merkle/consistency/{number}-happy-path.json")
    merkle.verify_consistency(case["size1"], case["root1"], case["size2"], case["root2"], case["proof"])
    assert merkle.consistency_proof(vector_tree[0], case["size1"], case["size2"]) == case["proof"]


def test_signed_note_vector(vectors):
    text, key = ((vectors / "c2sp" / name).read_text() for name in ("signed-note.txt", "signed-note.vkey"))
    assert parse_note_key(key).find(parse_note(text))
    assert not parse_note_key(key).find(parse_note(text.replace("example message", "exemplary message")))
    assert (parse_note(text).encode(), parse_note_key(key).encode()) == (text, key.strip())


@pytest.mark.parametrize("size", [0, 1, 15])
def test_checkpoint_vectors(vectors, size):
    checkpoint = parse_checkpoint((vectors / f"tessera/checkpoint.{size}").read_text())
    assert (checkpoint.origin, checkpoint.size) == ("example.com/log/testdata", size)
    assert parse_note_key((vectors / "tessera/log.vkey").read_text()).find(checkpoint.note)


def test_checkpoint_format_vector(vectors):
    checkpoint = parse_checkpoint((vectors / "c2sp/checkpoint-format-only.txt").read_text())
    assert (checkpoint.origin, checkpoint.size) == ("example.com/behind-the-sofa", 20852163)


def wrong_proofs(proof):
    yield [*proof, LEAVES[0]]
    for n in range(len(proof)):
        yield proof[:n] + proof[n + 1 :]
        yield [*proof[:n], bytes(32), *proof[n + 1 :]]


@pytest.mark.parametrize("size", [1, 2, 3, 7, 8, 13, 32, 37])
def test_every_proof_holds_and_no_altered_one(size):
    root = defined_root(LEAVES[:size])
    for index in range(size):
        proof = merkle.inclusion_proof(TREE, index, size)
        merkle.verify_inclusion(LEAVES[index], index, size, proof, root)
        for at, wrong in [(index + 1, proof), *((index, wrong) for wrong in wrong_proofs(proof))]:
            with pytest.raises(ProofError):
                merkle.verify_inclusion(LEAVES[index], at, size, wrong, root)
    for old in range(size + 1):
        proof, old_root = merkle.consistency_proof(TREE, old, size), defined_root(LEAVES[:old])
        merkle.verify_consistency(old, old_root, size, root, proof)
        for claimed, wrong in [(bytes(32), proof), *((old_root, wrong) for wrong in wrong_proofs(proof))]:
            with pytest.raises(ProofError):
                merkle.verify_consistency(old, claimed, size, root, wrong)


@pytest.mark.parametrize("seed", range(10))
def test_a_frontier_has_the_root_however_it_is_fed(seed):
    chance, frontier = random.Random(seed), merkle.Frontier()
    while frontier.size < len(LEAVES):
        frontier.extend(b"".join(LEAVES[frontier.size : frontier.size + chance.randrange(12)]))
        assert frontier.root() == defined_root(LEAVES[: frontier.size])


@pytest.mark.parametrize("alg", ["ES256", "EdDSA"])
def test_a_checkpoint_is_its_signers_alone(alg):
    key = SoftKey(alg)
    text = sign_checkpoint([b"a"], key).note.encode() + "— stranger.example AAAAAAAA\n"
    assert parse_checkpoint(text).signed_by([key.jwk])
    assert parse_note_key(log_key(ORIGIN, key.jwk).encode()).find(parse_note(text))
    assert not parse_checkpoint(text).signed_by([SoftKey(alg).jwk])
    assert not parse_checkpoint(text.replace("\n1\n", "\n2\n")).signed_by([key.jwk])


def test_a_checkpoint_survives_an_editor():
    text = sign_checkpoint([b"a"], SoftKey()).note.encode()
    for saved in ("\ufeff" + text.replace("\n", "\r\n"), text.rstrip(), text + "\n\n"):
        assert file_text(saved.encode(), "file") == text


@pytest.mark.parametrize(
    ("old", "new"),
    [("\n1\n", "\n01\n"), ("\n1\n", "\n-1\n"), ("\n1\n", f"\n{2**63}\n"), ("=\n\n", "\n\n"), ("—", "-")],
)
def test_malformed_checkpoints_are_refused(old, new):
    with pytest.raises(InputError):
        parse_checkpoint(sign_checkpoint([b"a"], SoftKey()).note.encode().replace(old, new))


def test_the_proof_file_and_the_witness_request_have_the_specified_lines():
    checkpoint = sign_checkpoint([b"a", b"b"], SoftKey())
    sibling = merkle.leaf_hash(b"a")
    path = f"{base64.b64encode(sibling).decode()}\n\n{checkpoint.note.encode()}"
    text = f"c2sp.org/tlog-proof@v1\nextra Yg==\nindex 1\n{path}"
    proof = parse_inclusion_proof(text)
    assert proof == InclusionProof(1, [sibling], checkpoint, b"b")
    assert proof.encode() == text
    proof.verify(merkle.leaf_hash(b"b"))
    assert parse_witness_request(f"old 1\n{path}").encode() == f"old 1\n{path}"
