"""Connections to the replicas: one attempt at a call, typed errors, failover and the retry rule."""

import asyncio
import copy
import os
import random
import time
import weakref
from collections.abc import Callable
from typing import Any

import grpc
from google.rpc import error_details_pb2, status_pb2

from aacp_client import errors
from aacp_client.errors import DeadlineError, HandshakeError, SignerError, UnreachableError
from aacp_client.profile import Profile
from aacp_client.signer.credentials import Credentials, load_credentials
from aacp_client.signer.diagnosis import diagnose
from aacp_protocol.reasons import DOMAIN, Reason

StubClass = Callable[[grpc.aio.Channel], Any]

_FIRST_BACKOFF = 0.02
_LONGEST_BACKOFF = 0.5
_DIAGNOSIS_LIFETIME = 0.5
_FIRST_CONTACT_SECONDS = 1.0
_LONGEST_ATTEMPT = 86_400.0  # gRPC takes a deadline that overflows its clock for one that has passed.
_CHANNEL_OPTIONS = [
    # gRPC's own back-off grows to two minutes, long after the server is back.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    ("grpc.min_reconnect_backoff_ms", 3000),  # Despite its name, the time allowed for connecting.
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
    # Pings no more often than a server allows by default. The timeout also becomes the socket's
    # TCP_USER_TIMEOUT, which drops a connection to a host that has vanished.
    ("grpc.keepalive_time_ms", 360_000),
    ("grpc.keepalive_timeout_ms", 5000),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_retries", 0),
    ("grpc.service_config_disable_resolution", 1),
    ("grpc.max_receive_message_length", 64 << 20),
]

# While a channel exists gRPC has threads, which a forked child lacks.
_channels: weakref.WeakSet[grpc.aio.Channel] = weakref.WeakSet()
_inherited: list[grpc.aio.Channel] = []
os.register_at_fork(after_in_child=lambda: _inherited.extend(_channels))


def backoff(failures: int) -> float:
    """Seconds to wait after that many failures, jittered so that clients do not return in step."""
    return min(_FIRST_BACKOFF * 2.0 ** min(failures - 1, 10), _LONGEST_BACKOFF) * random.uniform(0.5, 1)


def better_cause(earlier: SignerError | None, latest: SignerError) -> SignerError:
    """A last attempt that merely ran out of time says less than the failure that led to it."""
    return earlier if earlier and isinstance(latest, DeadlineError) else latest


class Replica:
    """One address and its channel, which is opened on first use."""

    def __init__(self, address: str, profile: Profile, credentials: Credentials) -> None:
        self.address = address
        self.credentials = credentials
        self.last_error: SignerError | None = None
        self._profile = profile
        self._channel: grpc.aio.Channel | None = None
        self._stubs: dict[StubClass, Any] = {}
        self._diagnosis: asyncio.Task[SignerError] | None = None
        self._diagnosed_at = 0.0

    def stub(self, stub_class: StubClass) -> Any:
        if stub_class not in self._stubs:
            self._channel = self._channel or self._open()
            self._stubs[stub_class] = stub_class(self._channel)
        return self._stubs[stub_class]

    def _open(self) -> grpc.aio.Channel:
        name = self._profile.server_name
        options = _CHANNEL_OPTIONS + ([("grpc.ssl_target_name_override", name)] if name else [])
        credentials = grpc.ssl_channel_credentials(*self.credentials)
        channel = grpc.aio.secure_channel(f"dns:///{self.address}", credentials, options)
        _channels.add(channel)
        return channel

    def use(self, credentials: Credentials) -> None:
        """Connect anew. gRPC closes the old channel when the last call on it lets go of it."""
        self.credentials, self._channel, self._stubs, self._diagnosis = credentials, None, {}, None

    async def explain_failure(self, deadline: float) -> SignerError:
        """Calls that fail together share one probe."""
        now = time.monotonic()
        if not self._diagnosis or (self._diagnosis.done() and now > self._diagnosed_at + _DIAGNOSIS_LIFETIME):
            self._diagnosis = asyncio.create_task(diagnose(self.address, self._profile, self.credentials))
            self._diagnosed_at = now
        done, _ = await asyncio.wait([self._diagnosis], timeout=max(deadline - now, 0))
        return copy.copy(done.pop().result()) if done else errors.deadline_exceeded(self.address)

    async def close(self) -> None:
        if self._channel:
            await self._channel.close()
        if self._diagnosis:
            await asyncio.wait([self._diagnosis])
        self.use(self.credentials)


class Transport:
    """Sends each attempt to the current replica, and moves to the next when that one fails."""

    def __init__(self, profile: Profile, failover_after: float) -> None:
        if not profile.addresses:
            raise errors.invalid_input("addresses", "the profile names no address of the service")
        credentials = load_credentials(profile)
        self._profile = profile
        self._replicas = [Replica(address, profile, credentials) for address in profile.addresses]
        self._failover_after = failover_after
        self._silences = 0
        self._ever_answered = False
        self.current = self._replicas[0]
        self.closed = False
        self.loop: asyncio.AbstractEventLoop | None = None

    def bind(self) -> asyncio.AbstractEventLoop:
        """Return the running loop. From any but the first, a call would wait for an answer in vain."""
        loop = asyncio.get_running_loop()
        if self.closed:
            raise errors.client_closed()
        if loop is not self.loop:
            if _inherited:
                raise RuntimeError(
                    "this process was forked while a signer client was connected, which gRPC does not"
                    " survive; make no call before the fork, or close the client first"
                )
            if self.loop is not None:
                raise RuntimeError("this client belongs to another event loop; make one for each loop")
            self.loop = loop
        return loop

    async def call(self, stub: StubClass, method: str, request: Any, deadline: float, wait: float) -> Any:
        """Make attempts until one succeeds, the error is final or the time is up."""
        started, failures, cause = time.monotonic(), 0, None
        while True:
            try:
                return await self.attempt(self.current, stub, method, request, deadline, wait)
            except SignerError as error:
                failures, cause = failures + 1, better_cause(cause, error)
                delay = self.retry_delay(error, failures, started, deadline)
                if delay is None:
                    raise self.final_error(cause) from None
            await asyncio.sleep(delay)

    async def attempt(
        self, replica: Replica, stub: StubClass, method: str, request: Any, deadline: float, wait: float = 0
    ) -> Any:
        """Make one attempt. `wait` is how long a healthy replica may take on purpose."""
        self.bind()
        credentials = replica.credentials
        timeout = min(deadline - time.monotonic(), self._patience() + wait, _LONGEST_ATTEMPT)
        try:
            response = await getattr(replica.stub(stub), method)(request, timeout=timeout)
        except grpc.aio.AioRpcError as failure:
            error = await self._explain(failure, replica, credentials, deadline)
            self.report(replica, error)
            raise error from None
        except asyncio.CancelledError:
            # Closing a channel cancels its calls, which must not look like the caller's own cancellation.
            task = asyncio.current_task()
            if self.closed and task and not task.cancelling():
                raise errors.client_closed() from None
            raise
        replica.last_error, self._ever_answered, self._silences = None, True, 0
        return response

    def _patience(self) -> float:
        """How long a replica may be silent. It doubles once all were, as the call may just be slow."""
        if len(self._replicas) == 1:
            return float("inf")
        return self._failover_after * 2.0 ** min(self._silences // len(self._replicas), 10)

    def report(self, replica: Replica, error: SignerError) -> None:
        """Note a failure, and leave the replica if another might do better."""
        replica.last_error = error
        is_replicas_fault = error.retryable and error.reason != Reason.RATE_LIMITED.name
        if replica is self.current and (is_replicas_fault or isinstance(error, HandshakeError)):
            self._silences += isinstance(error, DeadlineError)
            self.current = self._replicas[(self._replicas.index(replica) + 1) % len(self._replicas)]

    def retry_delay(self, error: SignerError, failures: int, started: float, deadline: float) -> float | None:
        """Seconds until the next attempt, or None to give up."""
        now = time.monotonic()
        if isinstance(error, HandshakeError):
            if self._all_failed_with(HandshakeError):
                return None
        elif not error.retryable:
            return None
        # An outage is waited out. A service that was never there is more likely a wrong profile.
        never_there = not self._ever_answered and self._all_failed_with(UnreachableError, HandshakeError)
        if never_there and now > started + _FIRST_CONTACT_SECONDS:
            return None
        delay = backoff(1 + (failures - 1) // len(self._replicas))
        return delay if now + delay + _FIRST_BACKOFF < deadline else None

    def _all_failed_with(self, *kinds: type[SignerError]) -> bool:
        return all(isinstance(replica.last_error, kinds) for replica in self._replicas)

    def final_error(self, error: SignerError) -> SignerError:
        """A caller's own copy of the error. If no replica could be reached, it says why of each."""
        if isinstance(error, UnreachableError | HandshakeError):
            causes = [replica.last_error for replica in self._replicas if replica.last_error]
            if len({cause.message for cause in causes}) > 1:
                error = next((cause for cause in causes if cause.retryable), error)
                message = " | ".join(cause.message for cause in causes)
                return type(error)(error.reason, error.code, message, "", error.retryable)
        return copy.copy(error)

    async def _explain(
        self, failure: grpc.aio.AioRpcError, replica: Replica, used: Credentials, deadline: float
    ) -> SignerError:
        code, details = failure.code(), failure.details() or ""
        if error := _read_refusal(failure):
            self._ever_answered = True
            if code is not grpc.StatusCode.UNAUTHENTICATED:
                return error
        elif code is grpc.StatusCode.DEADLINE_EXCEEDED:
            return errors.deadline_exceeded(replica.address)
        elif code is grpc.StatusCode.RESOURCE_EXHAUSTED and "larger than max" in details:
            return errors.invalid_input("", details, Reason.LIMIT_EXCEEDED)
        elif code not in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED):
            retryable = code is grpc.StatusCode.RESOURCE_EXHAUSTED
            return errors.refusal(code.name, code.value[0], details, retryable=retryable)
        # What is left concerns the connection or our certificate, which may have been renewed on disk.
        try:
            credentials = load_credentials(self._profile, replica.credentials)
        except HandshakeError as unusable:
            return error or unusable
        if credentials != replica.credentials:
            replica.use(credentials)
        if credentials != used:
            return errors.unreachable(f"connecting to {replica.address} with the renewed certificates")
        return error or await replica.explain_failure(deadline)

    async def close(self) -> None:
        self.closed = True
        if not _inherited:  # Otherwise the connections are the parent's.
            for replica in self._replicas:
                await replica.close()


def _read_refusal(failure: grpc.aio.AioRpcError) -> SignerError | None:
    """The error in the status details, if it is the signer's own."""
    packed = dict(iter(failure.trailing_metadata() or ())).get("grpc-status-details-bin")
    if not isinstance(packed, bytes):
        return None
    status = status_pb2.Status.FromString(packed)
    info = error_details_pb2.ErrorInfo()
    if not any(detail.Unpack(info) for detail in status.details) or info.domain != DOMAIN:
        return None
    field, retryable = info.metadata.get("field", ""), info.metadata.get("retryable") == "true"
    return errors.refusal(info.reason, status.code, status.message, field, retryable)
