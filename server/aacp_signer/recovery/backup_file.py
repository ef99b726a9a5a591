"""A backup is a SQLite database, whichever database it came from, followed by a line with its checksum."""

import hashlib
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from aacp_protocol.reasons import RefusalError
from aacp_signer.audit.check import check_log
from aacp_signer.errors import SetupError
from aacp_signer.files import rename_durably
from aacp_signer.store.copying import Scratch
from aacp_signer.store.store import Store

_TRAILER = b"\naacp-signer backup 1 sha256:%s\n"
_TRAILER_SIZE = len(_TRAILER % bytes(64))
_BLOCK = 1 << 20


class Contents(NamedTuple):
    deployment: str
    entries: int


@contextmanager
def scratch_path(beside: Path) -> Iterator[Path]:
    """A private name on the same file system. Whatever is still there afterwards is removed."""
    if not beside.parent.is_dir():
        raise SetupError(f"there is no directory {beside.parent}")
    with tempfile.TemporaryDirectory(dir=beside.parent, prefix=".aacp-partial-") as directory:
        yield Path(directory, "store")


def examine(path: Path) -> Contents:
    """Bring a copy of a store to today's schema, and raise if it is damaged."""
    database = Scratch(path)
    with closing(Store(database)) as store:
        try:
            database.require_sound_pages()
            store.upgrade()
            if problems := check_log(store):
                raise SetupError(problems[0])
            with store.read(even_if_halted=True) as transaction:
                return Contents(transaction.state().deployment.id, transaction.head.size)
        except RefusalError as error:
            raise SetupError(f"the copy of the store cannot be read ({error.__cause__ or error})") from error


def seal(path: Path, destination: Path) -> None:
    """Turn a copy of a store into a backup."""
    # However it is brought back, it reopens request-ids, also where no anchor is left to tell.
    with closing(Store(Scratch(path))) as store:
        store.halt()
    with path.open("r+b") as file:
        file.write(_TRAILER % hashlib.file_digest(file, "sha256").hexdigest().encode())
    rename_durably(path, destination)


def unseal(backup: Path, path: Path) -> None:
    """Write the backup's database to `path`."""
    with backup.open("rb") as source:
        remaining = source.seek(max(0, source.seek(0, os.SEEK_END) - _TRAILER_SIZE))
        trailer = re.fullmatch(_TRAILER % b"([0-9a-f]{64})", source.read())
        if trailer is None:
            raise SetupError(f"{backup} is not a backup from `aacp-signer store backup`, or was cut short")
        source.seek(0)
        path.touch(mode=0o600)
        checksum = hashlib.sha256()
        with path.open("wb") as target:
            while block := source.read(min(_BLOCK, remaining)):
                checksum.update(block)
                remaining -= target.write(block)
    if checksum.hexdigest().encode() != trailer[1]:
        raise SetupError(f"{backup} is damaged: it does not match its checksum")
