"""Out-of-band notices, posted to a gateway and signed as Standard Webhooks specifies."""

import asyncio
import base64
import binascii
import hmac
import ssl
from collections.abc import Callable, Sequence
from pathlib import Path

import httpx
import structlog

from aacp_confirm.config import Channel, Config
from aacp_confirm.store.dialogs import Summary
from aacp_confirm.store.users import Address
from aacp_protocol.canonical import canonical
from aacp_protocol.encoding import digest, format_time
from aacp_protocol.errors import InputError
from aacp_protocol.status import UnobtainableReason

_PAUSES = (0.0, 0.25, 1.0)  # Before each round over the user's addresses.
_TIMEOUT = 5.0
_SHORTEST_SECRET = 24

_log = structlog.get_logger(__name__)


class UndeliveredError(Exception):
    def __init__(self, reason: UnobtainableReason) -> None:
        super().__init__(reason)
        self.reason = reason


def read_secret(path: Path) -> bytes:
    try:
        text = path.read_bytes().decode("utf-8-sig").strip()
        secret = base64.b64decode(text.removeprefix("whsec_"), validate=True)
    except (binascii.Error, ValueError):
        secret = b""
    if len(secret) < _SHORTEST_SECRET:
        message = f"must hold at least {_SHORTEST_SECRET} bytes in base64, as from `openssl rand -base64 32`"
        raise InputError(field=str(path), message=message)
    return secret


class _Gateway:
    def __init__(self, channel: Channel) -> None:
        self._url = channel.url
        self._secret = read_secret(channel.secret_file)
        try:
            trust = ssl.create_default_context(cafile=channel.ca)
        except OSError as error:
            raise InputError(f"cannot be used as a gateway's CA: {error}", str(channel.ca)) from None
        self.http = httpx.AsyncClient(verify=trust, trust_env=False, timeout=None)

    async def post(self, notice_id: str, body: bytes, now: float) -> int:
        """Return the status of the answer. Its body is not read, and a redirect is not followed."""
        timestamp = str(int(now))
        signature = hmac.digest(self._secret, f"{notice_id}.{timestamp}.".encode() + body, "sha256")
        headers = {
            "content-type": "application/json",
            "webhook-id": notice_id,
            "webhook-timestamp": timestamp,
            "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
        }
        post = self.http.stream("POST", self._url, content=body, headers=headers)
        async with asyncio.timeout(_TIMEOUT), post as response:
            return response.status_code


class Notifier:
    def __init__(self, config: Config, clock: Callable[[], float]) -> None:
        self._config = config
        self._clock = clock
        self._gateways = {mode: _Gateway(channel) for mode, channel in config.channels.items()}

    async def deliver(self, dialog: Summary, addresses: Sequence[Address]) -> str:
        """Return the mode of the first gateway that takes the notice."""
        remaining = list(addresses)
        for pause in _PAUSES:
            await asyncio.sleep(pause)
            for address in tuple(remaining):
                status = await self._post(dialog, address)
                if httpx.codes.is_success(status):
                    return address.mode
                if status == httpx.codes.GONE:
                    remaining.remove(address)
            if not remaining:
                raise UndeliveredError("user-unreachable")
        raise UndeliveredError("channel-unreachable")

    async def _post(self, dialog: Summary, address: Address) -> int:
        # Gateways and lock screens are not trusted with the action, nor with who asks.
        notice = {
            "type": "confirmation.requested",
            "mode": address.mode,
            "address": address.address,
            "url": self._config.dialog_url(dialog.link),
            "expires-at": format_time(dialog.deadline),
        }
        body = canonical(notice)
        log = _log.bind(request_id=dialog.request_id, mode=address.mode)
        try:
            # The id is the same on every attempt, so that a gateway can drop repeats.
            status = await self._gateways[address.mode].post(f"msg_{digest(body)}", body, self._clock())
        except (httpx.HTTPError, TimeoutError) as error:
            log.warning("gateway_unreachable", cause=repr(error))
            return httpx.codes.BAD_GATEWAY
        log.info("gateway_answered", status=status)
        return status

    async def aclose(self) -> None:
        for gateway in self._gateways.values():
            await gateway.http.aclose()
