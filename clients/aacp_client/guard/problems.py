"""The guard's answers, as RFC 9457 problem details."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

import msgspec
from starlette.responses import Response

from aacp_client.wire import PROBLEM_JSON


class ProblemError(Exception):
    """The call stops here, with this answer."""

    def __init__(
        self,
        status: int,
        code: str,
        detail: str,
        *,
        members: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(detail)
        self.status = status
        self.headers = {"cache-control": "no-store", **(headers or {})}
        self.members = {"code": code, "detail": detail, **(members or {})}

    def response(self) -> Response:
        head = {"type": "about:blank", "title": HTTPStatus(self.status).phrase, "status": self.status}
        return Response(msgspec.json.encode(head | self.members), self.status, self.headers, PROBLEM_JSON)
