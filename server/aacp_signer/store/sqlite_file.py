"""The files of a SQLite store: who is using them, and whether the store has moved away."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

from aacp_signer.errors import SetupError
from aacp_signer.files import file_lock, rename_durably, write_durably


class SqliteFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        # SQLite follows a symbolic link, and keeps the journals beside its target.
        self.target = path.resolve()
        self._users, self._moved = Path(f"{path}.users"), Path(f"{path}.moved")

    def parts(self) -> list[Path]:
        """Those that exist of the database and its journals. The database comes first."""
        paths = (Path(f"{self.target}{suffix}") for suffix in ("", "-wal", "-shm", "-journal"))
        return [path for path in paths if path.exists()]

    def set_aside(self, directory: Path) -> None:
        """Move the files so that a crash leaves the database with its journals, here or there.

        The write-ahead log holds the newest commits, and SQLite deletes one that it finds alone.
        """
        parts = self.parts()
        for part in parts:
            partial = directory / ".partial"
            try:
                os.link(part, partial)
            except OSError:
                # Not every file system has hard links.
                shutil.copy(part, partial)
            rename_durably(partial, directory / part.name)
        # The database goes first: without its log it would pass for an older store.
        # The log goes too, or it would be replayed into the next file of this name.
        for part in parts:
            part.unlink()

    def share(self) -> BinaryIO:
        """Keeps a restore and a move away until the result is closed."""
        self._users.touch(mode=0o600)
        lock = self._users.open("rb")
        try:
            fcntl.flock(lock, fcntl.LOCK_SH)
            # It may have been a move that we waited for.
            self.require_not_moved()
        except BaseException:
            lock.close()
            raise
        return lock

    @contextmanager
    def alone(self) -> Iterator[None]:
        with ExitStack() as stack:
            try:
                stack.enter_context(file_lock(self._users, wait=False))
            except BlockingIOError:
                raise SetupError(f"{self.path} is in use; stop the service first") from None
            yield

    def mark_moved(self, destination: str) -> None:
        write_durably(self._moved, destination.encode())

    def moved_to(self) -> str | None:
        return self._moved.read_text() if self._moved.exists() else None

    def require_not_moved(self) -> None:
        if destination := self.moved_to():
            raise SetupError(
                f"the store was moved to {destination}; name that in store.url. "
                "If the move was interrupted, run it again first"
            )
