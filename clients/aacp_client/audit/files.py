"""The files of an export, and the line format that `search` and `tail` share with it."""

import codecs
import os
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import BinaryIO

import msgspec

from aacp_protocol.checkpoint import Checkpoint, parse_checkpoint
from aacp_protocol.errors import InputError
from aacp_protocol.note import MAX_NOTE_BYTES, file_text

ENTRIES = "entries.jsonl"
CHECKPOINTS = "checkpoints.jsonl"
CHECKPOINT = "checkpoint"

# Far above the largest entry, a policy. It only keeps a file without line ends from filling memory.
_MAX_LINE_BYTES = 64 * 1024 * 1024
_FIRST_NUMBER = re.compile(rb'\{\s*"(?:index|size)"\s*:\s*(\d{1,19})\s*,')
# msgspec leaves a member out only if it is this very object.
_WITHHELD = msgspec.Raw()


class EntryLine(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    """`entry` keeps the logged bytes. It is absent where the auditor's role does not cover them."""

    index: int
    hash: bytes
    entry: msgspec.Raw = _WITHHELD


class CheckpointLine(msgspec.Struct, forbid_unknown_fields=True):
    size: int
    checkpoint: str


_encode = msgspec.json.Encoder().encode


def entry_line(index: int, leaf: bytes, body: bytes) -> bytes:
    # A sound body has no line end. A damaged one must still take one line, for `verify` to name it.
    entry = msgspec.Raw(body.replace(b"\n", b" ")) if body else _WITHHELD
    return _encode(EntryLine(index, leaf, entry)) + b"\n"


def is_as_written(line: EntryLine, text: bytes) -> bool:
    """A line with two members named `entry` would show another reader the one that was not checked."""
    return _encode(line) == text.strip()


def checkpoint_line(checkpoint: Checkpoint) -> bytes:
    return _encode(CheckpointLine(checkpoint.size, checkpoint.note.encode())) + b"\n"


def read_lines(file: BinaryIO) -> Iterator[bytes]:
    """The lines that are not blank."""
    if file.read(len(codecs.BOM_UTF8)) != codecs.BOM_UTF8:
        file.seek(0)
    return (line for line in iter(partial(file.readline, _MAX_LINE_BYTES), b"") if not line.isspace())


def read_checkpoint(path: Path) -> Checkpoint:
    with path.open("rb") as file:
        return saved_checkpoint(file.read(MAX_NOTE_BYTES + 1), str(path))


def saved_checkpoint(data: bytes, name: str) -> Checkpoint:
    text = file_text(data, name)
    try:
        return parse_checkpoint(text)
    except InputError as error:
        raise InputError(f"is not a checkpoint ({error})", field=name) from None


def read_checkpoints(path: Path) -> Iterator[Checkpoint]:
    """An export's earlier checkpoints. They only narrow down a fault, so the file may be missing."""
    if not path.exists():
        return
    with path.open("rb") as file:
        for number, line in enumerate(read_lines(file), 1):
            try:
                stored = msgspec.json.decode(line, type=CheckpointLine)
                checkpoint = parse_checkpoint(stored.checkpoint)
            except (ValueError, RecursionError):
                raise InputError(f"line {number} is not a checkpoint", field=str(path)) from None
            if stored.size != checkpoint.size:
                raise InputError(f"line {number} gives two sizes", field=str(path))
            yield checkpoint


def resume_after(file: BinaryIO) -> int | None:
    """Drops a line that an interrupted run left half written, and returns the last line's index or size."""
    size = file.seek(0, os.SEEK_END)
    window = 4096
    while True:
        start = file.seek(max(0, size - window))
        whole, newline, _ = file.read().rpartition(b"\n")
        _, earlier, last = whole.rstrip().rpartition(b"\n")
        if earlier or start == 0:
            break
        window *= 8
    match = _FIRST_NUMBER.search(last)
    if last and not match:
        raise InputError("does not end in a line of an export", field=str(file.name))
    file.truncate(file.seek(start + len(whole + newline)))
    return int(match[1]) if match else None
