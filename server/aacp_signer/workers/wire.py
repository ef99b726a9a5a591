"""What the front and a worker say to each other.

They share socket pairs that nothing else can reach, so messages are length-prefixed pickles. The lifeline
carries `Start`, then `Config` after each reload, and the worker's pulses; when it closes, the worker exits.
Each lane carries one request at a time and has a thread of its own in the worker.
"""

import pickle
import struct
from typing import Any, BinaryIO, NamedTuple

from aacp_protocol.keys import Jwk
from aacp_signer.config import Config, TokenConfig

LENGTH = struct.Struct("!I")


class Start(NamedTuple):
    config: Config
    token: TokenConfig
    sessions: int


class Pulse(NamedTuple):
    """No token call is past its deadline. The first one says that the worker is ready."""

    slow: bool


class Operation(NamedTuple):
    """A method of `Token`."""

    name: str
    arguments: tuple[Any, ...]


class Probe(NamedTuple):
    """Keep the sessions alive, and answer with those of these keys that the token cannot use."""

    keys: dict[str, Jwk]
    # How far the front has seen the log come. An idle worker would not know a restored store otherwise.
    floor: tuple[int, int]


def frame(message: object) -> bytes:
    data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return LENGTH.pack(len(data)) + data


def receive(stream: BinaryIO) -> Any:
    """Raises `EOFError` once the other side has gone."""
    prefix = stream.read(LENGTH.size)
    if len(prefix) < LENGTH.size:
        raise EOFError
    return pickle.loads(stream.read(LENGTH.unpack(prefix)[0]))
