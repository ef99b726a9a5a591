"""Backs a store up while it is in use, and puts a backup in a store's place."""

import os
import tempfile
import time
from contextlib import closing
from pathlib import Path

from aacp_signer.anchor import Anchor
from aacp_signer.config import Config
from aacp_signer.errors import SetupError
from aacp_signer.files import rename_durably
from aacp_signer.recovery.backup_file import Contents, examine, scratch_path, seal, unseal
from aacp_signer.store import copying, tables
from aacp_signer.store.database import open_database
from aacp_signer.store.sqlite_file import SqliteFile

_OCCUPIED = "there is a store already. --replace sets it aside, and restores the backup in its place"


def back_up(config: Config, destination: Path) -> Contents:
    _require_free(destination)
    with closing(open_database(config)) as database, scratch_path(destination) as path:
        if database.revision() != tables.REVISION:
            raise SetupError("the store is empty or of another release; run `aacp-signer init` first")
        with copying.snapshot(database) as source:
            copying.save(source, path)
        # The rest holds no snapshot, so it can wait for signing.
        os.nice(10)
        contents = examine(path)
        _require_free(destination)
        seal(path, destination)
    return contents


def _require_free(destination: Path) -> None:
    if os.path.lexists(destination):
        raise SetupError(f"{destination} exists, and a backup overwrites nothing")


def restore(config: Config, backup: Path, *, replace: bool) -> tuple[Contents, Path | None]:
    """Leaves the store halted. Also returns where the store that it replaced is kept."""
    beside = config.state_dir / "store" if config.store.url else config.sqlite_path.resolve()
    beside.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with scratch_path(beside) as path:
        unseal(backup, path)
        contents = examine(path)
        held = Anchor(config.anchor_path).position()
        if held is not None and held.deployment != contents.deployment:
            raise SetupError(f"{backup} is of another deployment than the anchor in {config.anchor_path}")
        install = _install_in_postgres if config.store.url else _install_as_file
        return contents, install(config, path, replace)


def _install_as_file(config: Config, path: Path, replace: bool) -> Path | None:
    """Files are moved rather than opened, since the store that is replaced may be beyond reading."""
    store, kept = SqliteFile(config.sqlite_path), None
    with store.alone():
        store.require_not_moved()
        if store.parts():
            if not replace:
                raise SetupError(_OCCUPIED)
            kept = _new_shelf(store.target.parent)
            store.set_aside(kept)
        rename_durably(path, store.target)
    return kept


def _install_in_postgres(config: Config, path: Path, replace: bool) -> Path | None:
    """One transaction, so running replicas see the old store or the halted new one."""
    kept = None
    with (
        closing(copying.Scratch(path)) as restored,
        closing(open_database(config)) as target,
        copying.snapshot(restored) as source,
        copying.exclusively(target) as connection,
    ):
        if copying.deployment_id(connection) is not None:
            if not replace:
                raise SetupError(_OCCUPIED)
            kept = _new_shelf(config.state_dir) / "store.backup"
            with scratch_path(kept) as copy:
                copying.save(connection, copy)
                seal(copy, kept)
        copying.overwrite(source, target, connection)
    return kept


def _new_shelf(directory: Path) -> Path:
    return Path(
        tempfile.mkdtemp(dir=directory, prefix=time.strftime("replaced-%Y%m%dT%H%M%SZ-", time.gmtime()))
    )
