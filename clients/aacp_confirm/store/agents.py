"""The agents that may ask for confirmations."""

from collections.abc import Sequence

import msgspec

from aacp_confirm.errors import FrontEndError, Problem
from aacp_confirm.store.database import Database
from aacp_confirm.tokens import new_token, token_digest

ANY = "*"


class Agent(msgspec.Struct, frozen=True):
    id: int
    name: str
    audiences: list[str]
    subjects: list[str]
    return_url: str | None


class _AgentRow(msgspec.Struct):
    id: int
    name: str
    audiences: str
    subjects: str
    return_url: str | None


class Agents:
    def __init__(self, database: Database) -> None:
        self._db = database

    def add(
        self, name: str, audiences: Sequence[str], subjects: Sequence[str], return_url: str | None = None
    ) -> str:
        """Register an agent and return its token, which cannot be read again."""
        token = new_token()
        if not self._db.insert(
            "agents",
            name=name,
            token_digest=token_digest(token),
            audiences=msgspec.json.encode(audiences).decode(),
            subjects=msgspec.json.encode(subjects).decode(),
            return_url=return_url,
        ):
            raise FrontEndError(Problem.CONFLICT, "an agent has that name; `agent rotate` replaces its token")
        return token

    def rotate(self, agent: Agent) -> str:
        token = new_token()
        self._db.change("UPDATE agents SET token_digest = ? WHERE id = ?", token_digest(token), agent.id)
        return token

    def remove(self, agent: Agent) -> None:
        self._db.change("DELETE FROM agents WHERE id = ?", agent.id)

    def all(self) -> list[Agent]:
        return self._select("ORDER BY name")

    def with_id(self, agent_id: int) -> Agent | None:
        return next(iter(self._select("WHERE id = ?", agent_id)), None)

    def named(self, name: str) -> Agent:
        for agent in self._select("WHERE name = ?", name):
            return agent
        raise FrontEndError(Problem.NOT_FOUND, "no agent has that name; see `agent list`")

    def authenticate(self, token: str) -> Agent:
        for agent in self._select("WHERE token_digest = ?", token_digest(token)):
            return agent
        raise FrontEndError(Problem.UNAUTHENTICATED, "send a current agent token as `Authorization: Bearer`")

    def _select(self, clause: str, *values: object) -> list[Agent]:
        decode = msgspec.json.decode
        return [
            Agent(row.id, row.name, decode(row.audiences), decode(row.subjects), row.return_url)
            for row in self._db.rows(_AgentRow, f"SELECT * FROM agents {clause}", *values)
        ]
