"""Where a verifier gets its keys: the signed key histories of the issuers that it trusts."""

from aacp_client.keysource.memory import default_state_dir
from aacp_client.keysource.sources import (
    HistoryKeySource,
    KeySource,
    KeyUnavailableError,
    ResolvedKey,
    StaticKeySource,
)

__all__ = [
    "HistoryKeySource",
    "KeySource",
    "KeyUnavailableError",
    "ResolvedKey",
    "StaticKeySource",
    "default_state_dir",
]
