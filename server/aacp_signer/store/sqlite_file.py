"""The files of a SQLite store: who is using them, and whether the store has moved away."""

import fcntl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

from aacp_signer.errors import SetupError
from aacp_signer.files import file_lock, write_durably


class SqliteFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._users, self._moved = Path(f"{path}.users"), Path(f"{path}.moved")

    def parts(self) -> list[Path]:
        """Those that exist of the database and its journals. The database comes first."""
        paths = (Path(f"{self.path}{suffix}") for suffix in ("", "-wal", "-shm", "-journal"))
        return [path for path in paths if path.exists()]

    def share(self) -> BinaryIO:
        """Keeps a restore and a move away until the result is closed."""
        self._users.touch(mode=0o600)
        lock = self._users.open("rb")
        fcntl.flock(lock, fcntl.LOCK_SH)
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
