"""The public HTTP endpoints: key sets, key histories and the latest checkpoint."""

import re

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from aacp_protocol.encoding import digest, parse_time
from aacp_protocol.errors import InputError
from aacp_protocol.keys import encode_jwks
from aacp_protocol.reasons import RefusalError
from aacp_signer.keys import publication
from aacp_signer.replica import Replica
from aacp_signer.store.records import State


def public_app(replica: Replica) -> Starlette:
    async def published(request: Request) -> tuple[State, str, int]:
        """The state, the issuer's name, and for how many seconds the answer may be cached."""
        name = request.path_params.get("issuer", replica.config.default)
        try:
            state, age = await replica.publishable_state()
        except RefusalError as refusal:
            raise _unavailable(refusal.reason.meaning) from None
        if name not in state.issuers:
            raise HTTPException(404, "No issuer has that name.\n", {"Cache-Control": "no-store"})
        # While the store is away, what we last read is served as a cache would serve it, and no longer.
        remaining = state.issuers[name].policy.rotation.cache_time - age
        if remaining < 0:
            raise _unavailable("The store has been out of reach for longer than the cache time.")
        return state, name, int(remaining)

    async def key_set(request: Request) -> Response:
        state, issuer, max_age = await published(request)
        if times := request.query_params.getlist("at"):
            keys = publication.keys_at(state, issuer, _time(times))
        else:
            keys = publication.current_keys(state, issuer, replica.store.clock())
        return _cacheable(request, encode_jwks(keys), "application/jwk-set+json", max_age)

    async def key_history(request: Request) -> Response:
        state, issuer, max_age = await published(request)
        history = state.histories.get(issuer)
        remaining = history.expires_at - replica.store.clock() if history else 0
        if history is None or remaining <= 0:
            raise _unavailable("There is no current key history, because the trust key is out of reach.")
        max_age = 0 if state.history_lags(issuer) else min(max_age, int(remaining))
        return _cacheable(request, history.token.encode(), "application/jwk-set+jwt", max_age)

    async def checkpoint(request: Request) -> Response:
        if replica.barrier is not None or replica.audit.newest is None:
            raise _unavailable("There is no checkpoint to serve yet.")
        return _cacheable(request, replica.audit.newest.note.encode(), "text/plain", 0)

    return Starlette(
        routes=[
            Route("/issuers/{issuer}/jwks.json", key_set),
            Route("/issuers/{issuer}/key-history.jwt", key_history),
            Route("/.well-known/jwks.json", key_set),
            Route("/checkpoint", checkpoint),
        ]
    )


def _time(given: list[str]) -> float:
    try:
        (text,) = given
        if re.fullmatch(r"[0-9]{1,12}(\.[0-9]{1,9})?", text):
            return float(text)
        # The "+" of a zone arrives as a space when it was not percent-encoded.
        return parse_time(text.replace(" ", "+"))
    except (InputError, ValueError):
        message = "at: give one time, as RFC 3339 with a zone or as epoch seconds.\n"
        raise HTTPException(400, message) from None


def _unavailable(why: str) -> HTTPException:
    return HTTPException(503, f"{why}\n", {"Cache-Control": "no-store", "Retry-After": "1"})


def _cacheable(request: Request, body: bytes, media_type: str, max_age: int) -> Response:
    etag = f'"{digest(body)}"'
    headers = {
        "ETag": etag,
        "Cache-Control": f"public, max-age={max_age}, must-revalidate",
        "Access-Control-Allow-Origin": "*",
        "X-Content-Type-Options": "nosniff",
    }
    held = {tag.strip().removeprefix("W/") for tag in request.headers.get("if-none-match", "").split(",")}
    if etag in held or "*" in held:
        return Response(status_code=304, headers=headers)
    return Response(body, headers=headers, media_type=media_type)
