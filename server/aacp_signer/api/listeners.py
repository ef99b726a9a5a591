"""The three ports: binding, TLS reloads and stopping."""

import asyncio
import socket
from collections.abc import Iterator
from contextlib import contextmanager

import grpc
import uvicorn
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection
from starlette.applications import Starlette

from aacp_protocol.v1 import audit_pb2, callers_pb2, keys_pb2, signer_pb2
from aacp_signer.api.audit import AuditService
from aacp_signer.api.callers import CallerService
from aacp_signer.api.gateway import service_handler
from aacp_signer.api.keys import KeyService
from aacp_signer.api.signer import RAW_METHODS, SignerService
from aacp_signer.api.tls import Tls
from aacp_signer.config import HttpConfig
from aacp_signer.errors import SetupError
from aacp_signer.replica import Replica
from aacp_signer.settings import Address

_SIGNER = signer_pb2.DESCRIPTOR.services_by_name["SignerService"]
_GRPC_OPTIONS = (
    # By default a second server could bind the port unnoticed, and get half of the connections.
    ("grpc.so_reuseport", 0),
    # Well above our own limits, so that input past those gets a refusal that names the field.
    ("grpc.max_receive_message_length", 16 << 20),
    ("grpc.max_concurrent_streams", 1024),
    ("grpc.enable_channelz", 0),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.min_ping_interval_without_data_ms", 500),
    ("grpc.http2.max_ping_strikes", 0),
)


class GrpcListener:
    def __init__(self, replica: Replica) -> None:
        self._replica = replica
        self._served: Tls = replica.tls
        self._server = grpc.aio.server(options=_GRPC_OPTIONS)
        services = {
            _SIGNER: SignerService(replica),
            keys_pb2.DESCRIPTOR.services_by_name["KeyService"]: KeyService(replica),
            callers_pb2.DESCRIPTOR.services_by_name["CallerService"]: CallerService(replica),
            audit_pb2.DESCRIPTOR.services_by_name["AuditService"]: AuditService(replica),
        }
        self._server.add_generic_rpc_handlers(
            [
                service_handler(replica, service, served, raw=RAW_METHODS)
                for service, served in services.items()
            ]
        )
        self._health = health.aio.HealthServicer()
        self._serving: bool | None = None
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        names = [service.full_name for service in services]
        reflection.enable_server_reflection(
            [*names, health.SERVICE_NAME, reflection.SERVICE_NAME], self._server
        )
        credentials = grpc.dynamic_ssl_server_credentials(
            self._certificates(),
            self._changed_certificates,  # type: ignore[arg-type]
            require_client_authentication=True,
        )
        listen = replica.config.grpc.listen
        try:
            self.address = listen.with_port(self._server.add_secure_port(str(listen), credentials))
        except RuntimeError:
            raise SetupError(f"grpc.listen: cannot listen on {listen}; is the port in use?") from None

    def _certificates(self) -> grpc.ServerCertificateConfiguration:
        tls = self._served = self._replica.tls
        return grpc.ssl_server_certificate_configuration(
            [(tls.grpc.key_pem, tls.grpc.chain_pem)], tls.client_cas_pem
        )

    def _changed_certificates(self) -> grpc.ServerCertificateConfiguration | None:
        """gRPC calls this for each new connection."""
        return None if self._served is self._replica.tls else self._certificates()

    async def start(self) -> None:
        await self.report(serving=False)
        await self._server.start()

    async def report(self, *, serving: bool) -> None:
        if serving != self._serving:
            self._serving = serving
            statuses = health_pb2.HealthCheckResponse
            for name in ("", _SIGNER.full_name):
                await self._health.set(name, statuses.SERVING if serving else statuses.NOT_SERVING)

    async def stop(self, grace: float) -> None:
        await self._health.enter_graceful_shutdown()
        await self._server.stop(grace)


class _Uvicorn(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals belong to the front, which stops things in order."""
        yield


class HttpListener:
    def __init__(self, setting: str, listen: Address, app: Starlette, tls: HttpConfig | None = None) -> None:
        family = socket.AF_INET6 if ":" in listen.host else socket.AF_INET
        try:
            self._socket = socket.create_server((listen.host, listen.port), family=family, backlog=1024)
        except OSError as error:
            raise SetupError(f"{setting}: cannot listen on {listen}: {error.strerror}") from None
        self.address = listen.with_port(self._socket.getsockname()[1])
        self._config = uvicorn.Config(
            app,
            log_config=None,
            access_log=False,
            lifespan="off",
            ws="none",
            server_header=False,
            proxy_headers=False,
            limit_concurrency=4096,
            timeout_graceful_shutdown=1,
            ssl_certfile=tls.certificate if tls else None,
            ssl_keyfile=tls.key if tls else None,
        )
        self._config.load()
        self._server = _Uvicorn(self._config)
        self._task: asyncio.Task[None] | None = None

    def start(self) -> None:
        self._task = asyncio.create_task(self._server.serve([self._socket]))

    def reload(self, tls: HttpConfig) -> None:
        if self._config.ssl is not None and tls.certificate is not None:
            self._config.ssl.load_cert_chain(tls.certificate, tls.key)

    async def stop(self) -> None:
        self._server.should_exit = True
        if self._task is not None:
            await self._task
        self._socket.close()
