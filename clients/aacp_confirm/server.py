"""Runs the front-end on uvicorn."""

import signal
import socket
import ssl

import structlog
import uvicorn
import uvloop

from aacp_confirm.config import Config
from aacp_confirm.front_end import FrontEnd, running
from aacp_confirm.web.app import create_app
from aacp_protocol.errors import InputError

_DRAIN_SECONDS = 10

_log = structlog.get_logger(__name__)


class Server(uvicorn.Server):
    def __init__(self, front_end: FrontEnd) -> None:
        listen = front_end.config.listen
        settings = uvicorn.Config(
            create_app(front_end),
            ssl_certfile=listen.certificate,
            ssl_keyfile=listen.key,
            # A path may hold an enrolment token.
            access_log=False,
            log_config=None,
            lifespan="off",
            ws="none",
            server_header=False,
            timeout_graceful_shutdown=_DRAIN_SECONDS,
        )
        try:
            settings.load()
        except (ssl.SSLError, OSError) as error:
            message = f"cannot use {listen.certificate} with {listen.key}: {error}"
            raise InputError(field="listen", message=message) from None
        super().__init__(settings)
        self._front = front_end

    async def listen(self) -> None:
        config = self._front.config
        address = (config.listen.host, config.listen.port)
        family = socket.AF_INET6 if ":" in config.listen.host else socket.AF_INET
        # Bound here, because uvicorn would exit without an exception if the port is taken.
        with socket.create_server(address, family=family) as listener:
            _log.info("listening", host=address[0], port=address[1], url=config.origin)
            await self.serve([listener])

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._front.clerk.release_waiters()
        await super().shutdown(sockets)


def serve(config: Config) -> None:
    """Serve until SIGTERM or SIGINT."""
    uvloop.run(_serve(config))


async def _serve(config: Config) -> None:
    async with running(config) as front_end:
        server = Server(front_end)
        # uvicorn raises the signal again once it has drained. The default handler would skip our clean-up.
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, server.handle_exit)
        await server.listen()
