"""Reads an HTTP request's body without holding much more of it than is allowed."""

from starlette.requests import Request


async def read_until_past(request: Request, limit: int) -> bytes:
    """The whole body, or its beginning once that is longer than `limit`, which the caller must refuse."""
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            break
    return bytes(body)
