"""What every gRPC call passes through: authentication first, and errors turned into statuses last."""

import re
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Collection
from typing import Any, NoReturn

import grpc
import structlog
from google.protobuf import message_factory
from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor
from google.protobuf.message import DecodeError
from google.rpc import error_details_pb2, status_pb2
from grpc_status import rpc_status

from aacp_protocol.reasons import DOMAIN, Reason, RefusalError
from aacp_signer.hsm.token import KeyMissingError, TokenError, TokenRefusedError
from aacp_signer.logs import fault
from aacp_signer.policy import Caller
from aacp_signer.replica import Replica
from aacp_signer.signing.admission import detached
from aacp_signer.signing.groups import undecodable

Method = Callable[[Any, Caller], Awaitable[Any]]

# For each method and caller, so that a flood keeps out neither a revocation nor another caller.
_CALLS_UNDER_WAY = 256
# gRPC replaces a status whose details pass its metadata limit.
_LONGEST_TEXT = 600
# It also reads a halted store, which is when auditors need it most, and checks suspensions there itself.
_AUDIT = "AuditService"

log = structlog.get_logger(__name__)


def service_handler(
    replica: Replica, service: ServiceDescriptor, implementation: object, *, raw: Collection[str] = ()
) -> grpc.GenericRpcHandler:
    """Serve `GetOutcome` by `await implementation.get_outcome(request, caller)`, and so on.

    A method checks the caller's role itself, and refuses by raising `RefusalError`. The `raw` methods take
    and return serialized messages, bound their own queue, and check suspensions when they commit.
    """
    handlers: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {}
    for method in service.methods:
        function = getattr(implementation, re.sub(r"(?<!^)(?=[A-Z])", "_", method.name).lower())
        if method.name not in raw:
            function = _with_messages(replica, method, function)
        handlers[method.name] = grpc.unary_unary_rpc_method_handler(_guarded(replica, method, function))
    return grpc.method_handlers_generic_handler(service.full_name, handlers)


def _with_messages(replica: Replica, method: MethodDescriptor, function: Method) -> Method:
    request_class = message_factory.GetMessageClass(method.input_type)
    service = method.containing_service.name
    # `dev` has one identity for every role, which could otherwise never undo its own suspension.
    checks_suspension = service != _AUDIT and not (replica.config.dev and service == "CallerService")
    under_way: Counter[str] = Counter()

    async def call(payload: bytes, caller: Caller) -> bytes:
        # Callers that the policy does not name count as one.
        name = caller.identity if replica.policy.grants(caller) else ""
        if under_way[name] >= _CALLS_UNDER_WAY:
            raise RefusalError(Reason.OVERLOADED)
        under_way[name] += 1
        try:
            request = request_class.FromString(payload)
            if checks_suspension:
                await replica.require_not_suspended(caller)
            return bytes((await function(request, caller)).SerializeToString())
        except DecodeError:
            raise undecodable() from None
        finally:
            under_way[name] -= 1

    return call


def _guarded(replica: Replica, method: MethodDescriptor, function: Method) -> Callable[..., Any]:
    metrics, name, is_audit = replica.metrics, method.name, method.containing_service.name == _AUDIT
    succeeded, duration = metrics.calls.labels(name, "OK"), metrics.call_duration.labels(name)

    async def handle(payload: bytes, context: "grpc.aio.ServicerContext[bytes, bytes]") -> bytes:
        started, caller = time.perf_counter(), None
        try:
            caller, distrust = replica.authenticator.identify(context.auth_context(), time.time())
            if distrust is not None:
                raise RefusalError(distrust)
            if replica.barrier is not None and not (is_audit and replica.restored):
                raise detached(replica.barrier)
            reply: bytes = await function(payload, caller)
        except Exception as error:
            refusal = _as_refusal(error, name)
        else:
            succeeded.inc()
            duration.observe(time.perf_counter() - started)
            return reply
        # gRPC keeps the abort's traceback, and with it this frame, until the collector runs.
        del payload
        metrics.calls.labels(name, refusal.reason.name).inc()
        if caller is not None:
            replica.refusals.count(caller, refusal.reason)
        return await _abort(context, refusal)

    return handle


def _as_refusal(error: Exception, method: str) -> RefusalError:
    if isinstance(error, RefusalError):
        return detached(error)
    if isinstance(error, KeyMissingError):
        return RefusalError(Reason.KEY_UNAVAILABLE, f"{error}.")
    if isinstance(error, TokenRefusedError):
        return RefusalError(Reason.WRONG_KEY_STATE, f"{error}. Run `aacp-signer check`.")
    if isinstance(error, TokenError):
        return RefusalError(Reason.HSM_UNAVAILABLE)
    # gRPC would send the exception's text to the caller.
    log.error("fault in a call", method=method, **fault(error))
    return RefusalError(Reason.INTERNAL_ERROR)


async def _abort(context: "grpc.aio.ServicerContext[bytes, bytes]", refusal: RefusalError) -> NoReturn:
    reason, message, field = refusal.reason, _cut(refusal.message), _cut(refusal.field)
    status = status_pb2.Status(code=reason.code, message=f"{field}: {message}" if field else message)
    metadata = {"retryable": str(reason.retryable).lower()} | ({"field": field} if field else {})
    status.details.add().Pack(
        error_details_pb2.ErrorInfo(reason=reason.name, domain=DOMAIN, metadata=metadata)
    )
    if field:
        violation = error_details_pb2.BadRequest.FieldViolation(field=field, description=message)
        status.details.add().Pack(error_details_pb2.BadRequest(field_violations=[violation]))
    failure = rpc_status.to_status(status)
    await context.abort(failure.code, failure.details or "", failure.trailing_metadata)


def _cut(text: str) -> str:
    return text.encode(errors="replace")[:_LONGEST_TEXT].decode(errors="ignore")
