"""What a verifier must not forget about an issuer, or an old history could undo a revocation."""

import fcntl
import os
from hashlib import sha256
from pathlib import Path

import msgspec

from aacp_protocol.errors import InputError
from aacp_protocol.keys import Jwk


class Seen(msgspec.Struct, frozen=True):
    """The highest sequence accepted, and the newest trust key followed."""

    issuer_url: str
    sequence: tuple[int, int]
    trust_key: Jwk


def default_state_dir() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state") / "aacp-signer"


class Memory:
    """One file for each issuer and pinned key, shared by processes. A newly pinned key starts afresh."""

    def __init__(self, state_dir: Path | None, issuer_url: str, pinned: Jwk) -> None:
        name = sha256(f"{pinned.kid} {issuer_url}".encode()).hexdigest()
        self._path = state_dir / "key-history" / f"{name}.json" if state_dir else None
        self._seen = Seen(issuer_url, (0, 0), pinned)

    def recall(self) -> Seen:
        stored = self._load()
        if stored and stored.sequence >= self._seen.sequence:
            self._seen = stored
        return self._seen

    def advance(self, seen: Seen) -> None:
        """Make it durable, unless another process has got further since `recall`."""
        if seen != self._seen and self._path:
            try:
                self._store(self._path, seen)
            except OSError as error:
                raise OSError(
                    f"cannot remember its sequence in {self._path.parent} ({error.strerror});"
                    " set XDG_STATE_HOME or state_dir to a writable directory"
                ) from None
        self._seen = seen

    def _load(self) -> Seen | None:
        if self._path is None or not self._path.exists():
            return None
        try:
            return msgspec.json.decode(self._path.read_bytes(), type=Seen)
        except msgspec.DecodeError:
            raise InputError(f"{self._path} is damaged; delete it to trust the next history anew") from None

    def _store(self, path: Path, seen: Seen) -> None:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        directory = os.open(path.parent, os.O_RDONLY)
        try:
            fcntl.flock(directory, fcntl.LOCK_EX)
            stored = self._load()
            if stored in (None, self._seen) or (stored and stored.sequence < seen.sequence):
                with open(path.with_suffix(".new"), "wb") as file:
                    file.write(msgspec.json.encode(seen))
                    file.flush()
                    os.fsync(file.fileno())
                os.replace(file.name, path)
                os.fsync(directory)
        finally:
            os.close(directory)
