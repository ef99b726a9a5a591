"""A guard around an application that takes any call, so that whatever the guard lets by is seen."""

from pathlib import Path
from urllib.parse import unquote

import httpx
from starlette.requests import Request
from starlette.responses import JSONResponse

from aacp_client.guard import Guard

OPENAPI = Path(__file__).with_name("openapi.yaml")


def user(request):
    return request.headers.get("user")


class Api:
    def __init__(self, verifier, openapi=OPENAPI, subject=user, **options):
        self.ran = []
        self.verifier = verifier
        self.guard = Guard(self._handle, openapi=openapi, verifier=verifier, subject=subject, **options)
        self.http = client(self.guard)

    async def _handle(self, scope, receive, send):
        self.ran.append(await Request(scope, receive).body())
        await JSONResponse({"verified": "aacp" in scope.get("state", {})})(scope, receive, send)

    async def raw(self, method, target, *, root_path="", **options):
        """Call as a server would, with a target that httpx has not tidied."""
        path, _, query = target.partition("?")
        exact = {"method": method, "path": root_path + unquote(path), "query_string": query.encode()}

        async def server(scope, receive, send):
            await self.guard(scope | exact | {"root_path": root_path}, receive, send)

        return await client(server).post("/", **options)


def client(app):
    return httpx.AsyncClient(
        transport=httpx.ASGITransport(app), base_url="http://api", headers={"user": "alice"}
    )
