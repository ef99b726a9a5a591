"""Checkpoints, and the two C2SP messages that carry one: a proof file and a request to a witness."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from aacp_protocol.errors import InputError
from aacp_protocol.keys import Jwk
from aacp_protocol.merkle import HASH_SIZE, verify_inclusion
from aacp_protocol.note import (
    Note,
    NoteKey,
    base64_text,
    cosignature_time,
    log_key,
    parse_base64,
    parse_note,
)

PROOF_HEADER = "c2sp.org/tlog-proof@v1"
SIZE_CONTENT_TYPE = "text/x.tlog.size"
MAX_PROOF_LINES = 63

_NUMBER = re.compile(r"0|[1-9][0-9]{0,18}")
_MAX_SIZE = 2**63 - 1
_YEAR_10000 = 253_402_300_800


def parse_size(text: str, field: str) -> int:
    if not _NUMBER.fullmatch(text) or int(text) > _MAX_SIZE:
        raise InputError("must be a decimal number below 2^63 without leading zeroes", field=field)
    return int(text)


def _parse_hash(text: str, field: str) -> bytes:
    value = parse_base64(text, field)
    if len(value) != HASH_SIZE:
        raise InputError(f"must be {HASH_SIZE} bytes long", field=field)
    return value


def first_origin(origin: str) -> str:
    """The name that a log had before any recovery."""
    return re.sub(r"/recovered-[0-9a-f]{8}$", "", origin)


def checkpoint_text(origin: str, size: int, root: bytes) -> str:
    return f"{origin}\n{size}\n{base64_text(root)}\n"


@dataclass(frozen=True)
class Checkpoint:
    """Parsed, and worth nothing until `signed_by` or `witnessed_by` says so."""

    origin: str
    size: int
    root: bytes
    note: Note

    def signed_by(self, trust_keys: Iterable[Jwk]) -> bool:
        return any(log_key(self.origin, key).find(self.note) for key in trust_keys)

    def witnessed_by(self, witnesses: Iterable[NoteKey]) -> dict[str, int]:
        """The name of each of these witnesses that cosigned, and when it says it did."""
        found = ((key.name, key.find(self.note)) for key in witnesses)
        times = {name: cosignature_time(signature) for name, signature in found if signature}
        return {name: time for name, time in times.items() if 0 < time < _YEAR_10000}


def parse_checkpoint(text: str) -> Checkpoint:
    note = parse_note(text)
    lines = note.text.split("\n")[:-1]
    if len(lines) < 3 or not all(lines):
        raise InputError("must begin with an origin, a size and a root hash", field="checkpoint")
    origin, size, root = lines[:3]
    return Checkpoint(origin, parse_size(size, "checkpoint size"), _parse_hash(root, "checkpoint root"), note)


def _encode_path(label: str, number: int, hashes: Sequence[bytes], checkpoint: Checkpoint) -> str:
    lines = [f"{label} {number}", *map(base64_text, hashes), "", checkpoint.note.encode()]
    return "\n".join(lines)


def _parse_path(label: str, text: str) -> tuple[int, Sequence[bytes], Checkpoint]:
    """Both messages end alike: a labelled number, one hash a line, a blank line and a checkpoint."""
    head, _, note = text.partition("\n\n")
    first, *lines = head.split("\n")
    if not first.startswith(f"{label} ") or len(lines) > MAX_PROOF_LINES:
        raise InputError(f"needs the line '{label} N' and at most {MAX_PROOF_LINES} hashes", field="proof")
    number = parse_size(first.removeprefix(f"{label} "), label)
    return number, [_parse_hash(line, "proof hash") for line in lines], parse_checkpoint(note)


@dataclass(frozen=True)
class InclusionProof:
    """A c2sp.org/tlog-proof file."""

    index: int
    hashes: Sequence[bytes]
    checkpoint: Checkpoint
    extra: bytes | None = None

    def encode(self) -> str:
        extra = "" if self.extra is None else f"extra {base64_text(self.extra)}\n"
        return f"{PROOF_HEADER}\n{extra}" + _encode_path("index", self.index, self.hashes, self.checkpoint)

    def verify(self, leaf: bytes) -> None:
        """Ties the leaf to the checkpoint. Who signed that is the caller's check."""
        verify_inclusion(leaf, self.index, self.checkpoint.size, self.hashes, self.checkpoint.root)


def parse_inclusion_proof(text: str) -> InclusionProof:
    header, _, rest = text.partition("\n")
    if header != PROOF_HEADER:
        raise InputError(f"must begin with {PROOF_HEADER}", field="proof")
    extra = None
    if rest.startswith("extra "):
        line, _, rest = rest.partition("\n")
        extra = parse_base64(line.removeprefix("extra "), "proof extra")
    return InclusionProof(*_parse_path("index", rest), extra)


@dataclass(frozen=True)
class WitnessRequest:
    """The body of add-checkpoint in c2sp.org/tlog-witness."""

    old_size: int
    hashes: Sequence[bytes]
    checkpoint: Checkpoint

    def encode(self) -> str:
        return _encode_path("old", self.old_size, self.hashes, self.checkpoint)


def parse_witness_request(text: str) -> WitnessRequest:
    return WitnessRequest(*_parse_path("old", text))
