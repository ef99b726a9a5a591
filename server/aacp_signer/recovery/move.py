"""Moves a SQLite store to PostgreSQL. At no moment, and after no crash, can both sign."""

from contextlib import closing

from aacp_signer.anchor import Anchor
from aacp_signer.config import Config
from aacp_signer.errors import SetupError
from aacp_signer.store import copying
from aacp_signer.store.database import Postgres, Sqlite
from aacp_signer.store.sqlite_file import SqliteFile
from aacp_signer.store.store import Store


def move(config: Config, url: str) -> None:
    if config.store.url:
        raise SetupError("the store is in PostgreSQL already; PostgreSQL's own tools move it between servers")
    file = SqliteFile(config.sqlite_path)
    with closing(Store(Sqlite(file.path))) as store, closing(Postgres(url, "--to")) as target, file.alone():
        if file.moved_to() != target.name:
            file.require_not_moved()
        store.upgrade()
        with copying.snapshot(store.database) as source, copying.exclusively(target) as connection:
            found = copying.deployment_id(connection)
            if found is None:
                # Refuses a restored store, and one that was moved and halted before.
                Anchor(config.anchor_path).record(store)
                copying.overwrite(source, target, connection)
                # Before the commit, whose fate a crash or a lost connection would leave unknown.
                file.mark_moved(target.name)
            elif found != copying.deployment_id(source) or file.moved_to() is None:
                raise SetupError(f"{target.name} holds a store already; give an empty database")
        # So that no copy of the file signs either.
        store.halt()
