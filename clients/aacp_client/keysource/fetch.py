"""Reading a key history from a URL or a file, within a size and a time."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import TypeVar

from aacp_protocol.errors import require_size
from aacp_protocol.limits import MAX_HISTORY_BYTES

T = TypeVar("T")

_CHUNK_BYTES = 64 * 1024
_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")


def in_background(work: Callable[[], T]) -> Future[T]:
    """Run on a daemon thread. An executor's would keep the process from exiting while a peer hangs."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="aacp-key-history", daemon=True).start()
    return future


def fetch(location: str, ca: Path | None, timeout: float) -> bytes:
    """Raise OSError or ValueError with the cause. The timeout covers it all, name look-up included."""
    work = in_background(lambda: _download(location, ca, timeout) if "://" in location else _read(location))
    try:
        return work.result(timeout)
    except TimeoutError:
        raise TimeoutError(f"no complete answer within {timeout:g} s") from None


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        data = file.read(MAX_HISTORY_BYTES + 1)
    require_size(len(data), MAX_HISTORY_BYTES)
    return data


def _download(url: str, ca: Path | None, timeout: float) -> bytes:
    # urllib rather than httpx, whose import alone would double the time of `aacp-signer verify`.
    import http.client
    import ssl
    from urllib import error, parse, request

    deadline = time.monotonic() + timeout
    target = parse.urlsplit(url)
    # With no handler for redirects, an issuer cannot send its verifiers to another address.
    opener = request.OpenerDirector()
    opener.add_handler(request.HTTPHandler())
    opener.add_handler(request.UnknownHandler())
    if target.scheme == "https":
        opener.add_handler(request.HTTPSHandler(context=ssl.create_default_context(cafile=ca)))
    if target.hostname not in _LOOPBACK_HOSTS:
        opener.add_handler(request.ProxyHandler())
    # A cache on the way would add its own age to the time that a revocation takes.
    query = request.Request(url, headers={"Cache-Control": "no-cache"})
    try:
        with opener.open(query, timeout=timeout) as response:
            if response.status != 200:
                raise OSError(f"HTTP status {response.status}")
            return _read_body(response.read1, deadline)
    except error.URLError as failure:
        raise OSError(str(failure.reason)) from None
    except http.client.HTTPException as failure:
        raise OSError(f"not a valid HTTP exchange ({type(failure).__name__})") from None


def _read_body(read: Callable[[int], bytes], deadline: float) -> bytes:
    body = bytearray()
    while chunk := read(_CHUNK_BYTES):
        body += chunk
        require_size(len(body), MAX_HISTORY_BYTES)
        if time.monotonic() > deadline:
            raise TimeoutError
    return bytes(body)
