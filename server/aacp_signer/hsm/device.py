"""A logged-in PKCS#11 token with a pool of sessions.

Nothing here reconnects: a handle from before a reconnection can sign with another key. After a `TokenError`
the process must end, and a new one starts afresh.
"""

import queue
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache, partial
from hashlib import sha256
from operator import sub
from pathlib import Path
from typing import Any

import pkcs11
from pkcs11 import ObjectClass

from aacp_protocol.keys import Algorithm, Jwk, verify_signature
from aacp_signer.config import TokenConfig
from aacp_signer.files import file_lock
from aacp_signer.hsm import objects
from aacp_signer.hsm.module import find_token, serial_of, signing_function
from aacp_signer.hsm.pin import pin_guard, read_pin
from aacp_signer.hsm.token import KeyMissingError, TokenError, TokenKey, TokenRefusedError, WrongPinError

_PIN_ERRORS = (
    pkcs11.PinIncorrect,
    pkcs11.PinInvalid,
    pkcs11.PinLenRange,
    pkcs11.PinLocked,
    pkcs11.PinExpired,
)
_REFUSALS = (
    pkcs11.AttributeReadOnly,
    pkcs11.AttributeTypeInvalid,
    pkcs11.AttributeValueInvalid,
    pkcs11.DeviceMemory,
    pkcs11.DomainParamsInvalid,
    pkcs11.MechanismInvalid,
    pkcs11.TemplateIncomplete,
    pkcs11.TemplateInconsistent,
    pkcs11.TokenWriteProtected,
)
# Below this time for a signature, threads lose more on the interpreter lock than they win on the token.
_SLOW_SIGNATURE = 0.0005
# Making a key may take this many call timeouts.
_GENERATION_PATIENCE = 6
_SIGNERS_PER_SESSION = 1024


class _Session:
    def __init__(self, session: pkcs11.Session) -> None:
        self.session = session
        self.signers: dict[str, Callable[[bytes], bytes]] = {}
        # When the call under way must have ended, by the monotonic clock.
        self.deadline: float | None = None


def _describe(error: pkcs11.PKCS11Error) -> str:
    # Most of these errors have no text.
    return f"{type(error).__name__} {error}".strip()


class Pkcs11Token:
    def __init__(self, config: TokenConfig, state_dir: Path, *, sessions: int = 1) -> None:
        objects.templates(config)
        self._config = config
        # SoftHSM's logins, searches and writes race with each other between processes.
        self._lock = partial(file_lock, state_dir / "token.lock")
        pin = read_pin(config)
        with self._lock(), pin_guard(config, pin, state_dir):
            try:
                self._token = find_token(config)
                # The login belongs to the process and lasts as long as this first session.
                opened = [self._token.open(rw=True, user_pin=pin)]
                opened += [self._token.open(rw=True) for _ in range(sessions - 1)]
            except _PIN_ERRORS as error:
                raise WrongPinError(f"the token refused the PIN ({type(error).__name__})") from None
            except pkcs11.PKCS11Error as error:
                raise TokenError(f"cannot open the token: {_describe(error)}") from error
        self.serial = serial_of(self._token)
        self._sessions = [_Session(session) for session in opened]
        # First in, first out, so that keep-alives reach every session.
        self._idle: queue.SimpleQueue[_Session] = queue.SimpleQueue()
        for session in self._sessions:
            self._idle.put(session)
        self._threads = ThreadPoolExecutor(sessions, thread_name_prefix="session")
        self._signature_time = 0.0
        self._lost: set[str] = set()
        # By label. A handle serves all of a process's sessions, and a search can cost a hundred signatures.
        self._handles: dict[str, int] = {}

    def close(self) -> None:
        self._threads.shutdown()
        for held in reversed(self._sessions):
            with suppress(pkcs11.PKCS11Error):
                held.session.close()

    @property
    def stuck(self) -> bool:
        """Whether a call is past its deadline. Such a call cannot be cancelled."""
        now = time.monotonic()
        return any((deadline := held.deadline) and now > deadline for held in self._sessions)

    @property
    def slow(self) -> bool:
        """Whether signing mostly waits for the token, so that more calls at once would help."""
        return self._signature_time > _SLOW_SIGNATURE

    def take_lost(self) -> set[str]:
        """The labels that signing found missing since this was last called."""
        lost, self._lost = self._lost, set()
        return lost

    def sign(self, label: str, jwk: Jwk, messages: Sequence[bytes]) -> list[bytes]:
        # CKM_ECDSA takes a digest, and would silently sign the first 32 bytes of anything longer.
        inputs = [sha256(message).digest() for message in messages] if jwk.alg == "ES256" else messages
        size = -(-len(inputs) // len(self._sessions)) if self.slow else len(inputs)
        shares = [inputs[start : start + size] for start in range(0, len(inputs), size)]
        each = self._threads.map if len(shares) > 1 else map
        signatures: list[bytes] = []
        try:
            # Checked here, so that a session goes straight on to the next share that is waiting.
            for signed in each(partial(self._sign_on_one_session, label, jwk), shares):
                signatures += signed
                if not verify_signature(jwk, messages[len(signatures) - 1], signed[-1]):
                    raise KeyMissingError(f"the key labelled {label!r} is not the registered key {jwk.kid}")
        except KeyMissingError:
            self._lost.add(label)
            self._handles.pop(label, None)
            for held in self._sessions:
                held.signers.pop(label, None)
            raise
        return signatures

    def _sign_on_one_session(self, label: str, jwk: Jwk, inputs: Sequence[bytes]) -> list[bytes]:
        timeout = self._config.call_timeout
        with self._session() as held:
            sign = held.signers.get(label) or self._new_signer(held, label, jwk.alg)
            signatures, times = [], [time.monotonic()]
            try:
                for data in inputs:
                    held.deadline = times[-1] + timeout
                    signatures.append(sign(data))
                    times.append(time.monotonic())
            except (pkcs11.ObjectHandleInvalid, pkcs11.KeyHandleInvalid):
                raise KeyMissingError(f"the key {label!r} has gone from the token") from None
        # A busy machine only ever adds time, so the estimate falls at once and rises gradually.
        quickest = min(map(sub, times[1:], times))
        self._signature_time = min(quickest, self._signature_time + quickest / 16)
        return signatures

    def _new_signer(self, held: _Session, label: str, algorithm: Algorithm) -> Callable[[bytes], bytes]:
        find = cache(partial(self._find_key, held, label))
        handle = self._handles[label] = self._handles.get(label) or find().handle
        if len(held.signers) >= _SIGNERS_PER_SESSION:
            held.signers.clear()
        mechanism = objects.CURVES[algorithm].signing
        sign = held.signers[label] = signing_function(self._config, held.session, handle, mechanism, find)
        return sign

    def _find_key(self, held: _Session, label: str) -> Any:
        with self._exclusive(held):
            key = objects.find_one(held.session, ObjectClass.PRIVATE_KEY, label)
        if not isinstance(key, pkcs11.SignMixin):
            raise KeyMissingError(f"the key {label!r} may not sign")
        return key

    def generate(self, label: str, algorithm: Algorithm) -> TokenKey:
        with self._session() as held, self._exclusive(held, _GENERATION_PATIENCE):
            if objects.find(held.session, ObjectClass.PRIVATE_KEY, label):
                raise TokenRefusedError(f"the token already has a key labelled {label!r}")
            objects.generate_pair(held.session, self._config, label, algorithm)
            return TokenKey(label, objects.read_safe_key(held.session, label), self.serial)

    def inspect(self, label: str) -> TokenKey:
        """An existing key pair, if its private half can only sign and was never extractable."""
        with self._session() as held, self._exclusive(held):
            return TokenKey(label, objects.read_safe_key(held.session, label), self.serial)

    def destroy(self, label: str, serial: str) -> bool:
        with self._session() as held, self._exclusive(held, _GENERATION_PATIENCE):
            private = objects.find(held.session, ObjectClass.PRIVATE_KEY, label)
            # A lost login hides every private key, so seeing none proves nothing.
            gone = bool(private) or (
                serial == self.serial and bool(objects.find(held.session, ObjectClass.PRIVATE_KEY))
            )
            for key in private:
                key.destroy()
            # Searched for afterwards: some tokens remove both halves together.
            for key in objects.find(held.session, ObjectClass.PUBLIC_KEY, label):
                key.destroy()
            return gone

    def labels(self) -> list[str]:
        """The label of every private key on the token, repeats included."""
        with self._session() as held, self._exclusive(held, _GENERATION_PATIENCE):
            return [key.label for key in objects.find(held.session, ObjectClass.PRIVATE_KEY)]

    def supports(self, algorithm: Algorithm) -> bool:
        curve = objects.CURVES[algorithm]
        with self._session():
            return {curve.generation, curve.signing} <= set(self._token.slot.get_mechanisms())

    def keep_alive(self) -> None:
        """Touch the session that has been idle for longest. Tokens drop idle sessions."""
        if not self._idle.empty():
            with self._session() as held:
                held.deadline = time.monotonic() + self._config.call_timeout
                held.session.generate_random(64)

    @contextmanager
    def _session(self) -> Iterator[_Session]:
        held = self._idle.get()
        try:
            yield held
        except _REFUSALS as error:
            raise TokenRefusedError(f"the token refused: {_describe(error)}") from error
        except pkcs11.PKCS11Error as error:
            raise TokenError(f"the token failed: {_describe(error)}") from error
        finally:
            held.deadline = None
            self._idle.put(held)

    @contextmanager
    def _exclusive(self, held: _Session, patience: int = 1) -> Iterator[None]:
        # Waiting for another process is no call to the token.
        held.deadline = None
        with self._lock():
            held.deadline = time.monotonic() + patience * self._config.call_timeout
            yield
