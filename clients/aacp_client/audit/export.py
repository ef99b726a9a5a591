"""Copies the log into a directory. Files only grow, and the checkpoint that vouches for them comes last."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from aacp_client.audit import files
from aacp_client.audit.durable import exclusive, replace_file
from aacp_client.audit.remote import RemoteLog
from aacp_protocol.checkpoint import Checkpoint
from aacp_protocol.merkle import ProofError


def export_log(
    log: RemoteLog,
    checkpoint: Checkpoint,
    directory: Path,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> int:
    """Brings the directory up to the checkpoint, and returns the number of entries added."""
    directory.mkdir(parents=True, exist_ok=True)
    with exclusive(directory / files.ENTRIES) as entries:
        _require_same_log(log, checkpoint, directory)
        added = _append_entries(log, checkpoint.size, entries, progress)
        with exclusive(directory / files.CHECKPOINTS) as checkpoints:
            after = files.resume_after(checkpoints) or 0
            checkpoints.writelines(map(files.checkpoint_line, log.checkpoints(after, checkpoint.size)))
            _sync(checkpoints)
        replace_file(directory / files.CHECKPOINT, checkpoint.note.encode().encode())
    return added


def _require_same_log(log: RemoteLog, checkpoint: Checkpoint, directory: Path) -> None:
    if not (directory / files.CHECKPOINT).exists():
        return
    try:
        log.require_extends(files.read_checkpoint(directory / files.CHECKPOINT), checkpoint)
    except ProofError as error:
        raise ProofError(
            f"the service's log does not continue the export in {directory}: {error}. It was rolled back or "
            "rewritten, or is another log. The export is untouched: keep it, and export to a new directory"
        ) from None


def _append_entries(log: RemoteLog, size: int, file: BinaryIO, progress: Callable[[int, int], None]) -> int:
    last = files.resume_after(file)
    start = 0 if last is None else last + 1
    if start > size:
        raise ProofError(f"{file.name} holds {start} entries, and the service's checkpoint only {size}")
    added = 0
    for page in log.pages(start, size):
        file.write(b"".join([files.entry_line(row.index, row.leaf_hash, row.body) for row in page.entries]))
        added += len(page.entries)
        progress(page.next_index - start, size - start)
    _sync(file)
    return added


def _sync(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())
