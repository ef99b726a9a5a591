"""Holds the signed key histories, and what the running service serves, against the store."""

import socket
import ssl
from collections.abc import Iterator

import httpx
import msgspec

from aacp_protocol.encoding import format_time
from aacp_protocol.errors import InputError
from aacp_protocol.history import KeyHistory, verify_history
from aacp_protocol.keys import Jwk
from aacp_signer.check.findings import START, Finding
from aacp_signer.config import HttpConfig
from aacp_signer.store.records import State

_TIMEOUT = 10
_LOOPBACK = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_WRONG_SERVICE = "Make sure that the process on http.listen runs this configuration, and read its log."


class _KeySet(msgspec.Struct):
    keys: list[Jwk]


def check_history(state: State, issuer: str, now: float) -> Iterator[Finding]:
    stored, record = state.histories.get(issuer), state.issuers[issuer]
    name = f"The signed key history of issuer {issuer}"
    if stored is None or state.history_lags(issuer):
        yield Finding("published", f"{name} lacks the change at log index {record.position}.", START)
        return
    by_hand = "Its row was edited. Find out who can write to the store; any key change signs it again."
    try:
        history = _verified(stored.token, state, issuer)
    except InputError as error:
        yield Finding("published", f"{name} does not verify: {error}.", by_hand)
        return
    if history.keys != [key.jwk for key in state.keys_of(issuer)]:
        yield Finding("published", f"{name} does not list the store's keys.", by_hand)
    if history.expires_at <= now:
        yield Finding("published", f"{name} expired at {format_time(history.expires_at)}.", START)


def _verified(token: str | bytes, state: State, issuer: str) -> KeyHistory:
    """As the verifier with the oldest pin that still works would check it."""
    pinned = state.trust_keys[-1 - len(state.endorsements)].jwk
    return verify_history(token, issuer_url=state.issuers[issuer].policy.url, pinned=pinned)


class PublicPort:
    """This replica's own HTTP listener."""

    def __init__(self, config: HttpConfig) -> None:
        host, port = self._address = _LOOPBACK.get(config.listen.host, config.listen.host), config.listen.port
        self.url = httpx.URL(scheme="https" if config.certificate else "http", host=host, port=port)
        # The certificate names the public host, so we trust that very certificate instead of a name.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        if config.certificate:
            context.load_verify_locations(config.certificate)
        self._client = httpx.Client(base_url=self.url, verify=context, trust_env=False, timeout=_TIMEOUT)

    def close(self) -> None:
        self._client.close()

    def is_listening(self) -> bool:
        try:
            socket.create_connection(self._address, _TIMEOUT).close()
        except OSError:
            return False
        return True

    def fetch(self, issuer: str) -> tuple[bytes, bytes] | Finding:
        """The key set and the key history."""
        bodies = []
        for path in (f"/issuers/{issuer}/jwks.json", f"/issuers/{issuer}/key-history.jwt"):
            try:
                response = self._client.get(path)
            except httpx.HTTPError as error:
                return Finding("published", f"{self.url}{path} cannot be fetched: {error}.", _WRONG_SERVICE)
            if response.status_code != 200:
                text = f"{self.url}{path} answers {response.status_code}: {response.text[:200].strip()}"
                return Finding("published", text, _WRONG_SERVICE)
            bodies.append(response.content)
        return bodies[0], bodies[1]


def compare_served(
    served: tuple[bytes, bytes], before: State, after: State, issuer: str
) -> Iterator[Finding]:
    """The states are from either side of the fetch, so what was served must lie between them."""
    try:
        keys = {key.kid: key for key in msgspec.json.decode(served[0], type=_KeySet).keys}
        history = _verified(served[1], after, issuer)
    except (msgspec.DecodeError, InputError) as error:
        yield Finding(
            "published", f"What is served for issuer {issuer} is not ours: {error}.", _WRONG_SERVICE
        )
        return
    stored = before.histories.get(issuer)
    if stored is not None and history.sequence[1] < stored.position:
        yield Finding("published", f"An old key history is served for issuer {issuer}.", _WRONG_SERVICE)
    wrong = keys.keys() - {key.kid for key in after.keys_of(issuer)}
    for key in before.keys_of(issuer):
        allowed = (None,) if key.jwk.compromised else (key.jwk,) if key.live else (key.jwk, None)
        if key == after.keys.get(key.kid) and keys.get(key.kid) not in allowed:
            wrong.add(key.kid)
    for kid in sorted(wrong):
        text = f"The key set served for issuer {issuer} and the store disagree about key {kid}."
        yield Finding("published", text, _WRONG_SERVICE)
