"""The client for threads: the asyncio client, run on an event loop in the background."""

import asyncio
import functools
import os
import threading
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from aacp_client.profile import Profile
from aacp_client.signer.aio import AsyncSignerClient

_P = ParamSpec("_P")
_T = TypeVar("_T")

_loops: dict[int, asyncio.AbstractEventLoop] = {}


def _background_loop() -> asyncio.AbstractEventLoop:
    """A process's blocking clients share one loop, since gRPC wakes every loop that it knows for each event.

    The first call starts it, so that a server can make its client before it forks.
    """
    pid = os.getpid()
    if pid not in _loops:
        # No lock, which a fork could leave held: of threads that race, one's loop is kept.
        loop = asyncio.new_event_loop()
        if _loops.setdefault(pid, loop) is loop:
            threading.Thread(target=loop.run_forever, name="aacp-signer-client", daemon=True).start()
        else:
            loop.close()
    return _loops[pid]


def _blocking(
    method: Callable[Concatenate[AsyncSignerClient, _P], Coroutine[Any, Any, _T]],
) -> Callable[Concatenate["SignerClient", _P], _T]:
    @functools.wraps(method)
    def run(self: "SignerClient", /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        future = asyncio.run_coroutine_threadsafe(method(self._client, *args, **kwargs), _background_loop())
        try:
            return future.result()
        finally:
            future.cancel()  # After a KeyboardInterrupt, nobody waits for the call.

    return run


class SignerClient:
    """`AsyncSignerClient` with blocking methods. Share one among threads: their calls are gathered."""

    def __init__(self, profile: Profile | str | os.PathLike[str], **options: Any) -> None:
        self._client = AsyncSignerClient(profile, **options)
        self.profile = self._client.profile

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    close = _blocking(AsyncSignerClient.close)
    call = _blocking(AsyncSignerClient.call)
    sign = _blocking(AsyncSignerClient.sign)
    sign_batch = _blocking(AsyncSignerClient.sign_batch)
    render_action = _blocking(AsyncSignerClient.render_action)
    report_unobtainable = _blocking(AsyncSignerClient.report_unobtainable)
    get_outcome = _blocking(AsyncSignerClient.get_outcome)
    who_am_i = _blocking(AsyncSignerClient.who_am_i)
    get_key_set = _blocking(AsyncSignerClient.get_key_set)
    list_keys = _blocking(AsyncSignerClient.list_keys)
    rotate_key = _blocking(AsyncSignerClient.rotate_key)
    revoke_key = _blocking(AsyncSignerClient.revoke_key)
    revoke_all_keys = _blocking(AsyncSignerClient.revoke_all_keys)
    list_trust_keys = _blocking(AsyncSignerClient.list_trust_keys)
    roll_trust_key = _blocking(AsyncSignerClient.roll_trust_key)
    suspend_caller = _blocking(AsyncSignerClient.suspend_caller)
    resume_caller = _blocking(AsyncSignerClient.resume_caller)
    list_suspensions = _blocking(AsyncSignerClient.list_suspensions)
