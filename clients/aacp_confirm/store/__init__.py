"""Everything the front-end remembers, in one SQLite file."""

from pathlib import Path

from aacp_confirm.store.agents import Agents
from aacp_confirm.store.database import Database
from aacp_confirm.store.dialogs import Dialogs
from aacp_confirm.store.sessions import Sessions
from aacp_confirm.store.users import Users


class Store:
    """Safe to use from several threads, and from the commands while the server runs."""

    def __init__(self, path: Path) -> None:
        self._database = Database(path)
        self.transaction = self._database.transaction
        self.agents = Agents(self._database)
        self.users = Users(self._database)
        self.sessions = Sessions(self._database)
        self.dialogs = Dialogs(self._database)

    def close(self) -> None:
        self._database.close()
