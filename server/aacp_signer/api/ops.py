"""The operations port: liveness, the two kinds of readiness, and metrics."""

from collections.abc import Awaitable, Callable

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from aacp_signer import readiness
from aacp_signer.replica import Replica


def ops_app(replica: Replica) -> Starlette:
    async def alive(request: Request) -> Response:
        return JSONResponse({"alive": True})

    def ready(problem_of: Callable[[Replica], str | None]) -> Callable[[Request], Awaitable[Response]]:
        async def answer(request: Request) -> Response:
            problem = problem_of(replica)
            return JSONResponse(
                {"ready": problem is None, "problem": problem}, 200 if problem is None else 503
            )

        return answer

    async def metrics(request: Request) -> Response:
        return Response(generate_latest(replica.metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return Starlette(
        routes=[
            Route("/healthz", alive),
            Route("/readyz", ready(readiness.signing_problem)),
            Route("/readyz/keys", ready(readiness.publication_problem)),
            Route("/metrics", metrics),
        ]
    )
