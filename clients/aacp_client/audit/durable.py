"""Files that survive a crash, with one writer at a time."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from aacp_protocol.errors import InputError


@contextmanager
def exclusive(path: Path) -> Iterator[BinaryIO]:
    """Opens a file for appending, unless another process has done so."""
    with path.open("a+b") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError("is in use by another aacp-signer", field=str(path)) from None
        yield file


def replace_file(path: Path, data: bytes) -> None:
    """After a crash the file holds the old bytes or the new ones, and after the return the new ones."""
    temporary = path.with_name(f".{path.name}.new")
    with temporary.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    temporary.replace(path)
    directory = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(directory)
    finally:
        os.close(directory)
