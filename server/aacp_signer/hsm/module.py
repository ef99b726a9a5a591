"""Loads a PKCS#11 module so that several threads may call it, and finds the token."""

import ctypes
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import pkcs11
from pkcs11 import _pkcs11

from aacp_signer.config import TokenConfig
from aacp_signer.errors import SetupError
from aacp_signer.hsm.token import KeyMissingError, TokenError

_CKF_OS_LOCKING_OK = 2
# CKR_KEY_HANDLE_INVALID and CKR_OBJECT_HANDLE_INVALID.
_INVALID_HANDLE = (0x60, 0x82)
# Positions in CK_FUNCTION_LIST, counting its version field as the first.
_C_INITIALIZE, _C_INIT_TOKEN, _C_SIGN_INIT, _C_SIGN = 1, 10, 43, 44
# Room for any signature that a token might return, so that no call is left waiting for a larger buffer.
_SIGNATURE_ROOM = 1024

# A module can be initialised once in a process, and unloads when its wrapper is collected.
_loaded: dict[Path, Any] = {}
# The function list of each module that we initialised ourselves.
_functions: dict[Path, int] = {}


class _InitArgs(ctypes.Structure):
    _fields_ = (
        ("mutex_functions", ctypes.c_void_p * 4),
        ("flags", ctypes.c_ulong),
        ("reserved", ctypes.c_char_p),
        # NSS reads its parameters from `reserved`, and expects this extra field to be null.
        ("nss_reserved", ctypes.c_void_p),
    )


def load_module(config: TokenConfig) -> Any:
    path = config.module.resolve()
    if path not in _loaded:
        if not path.is_file():
            raise SetupError(f"the PKCS#11 module {config.module} does not exist")
        os.environ.update(config.env)
        _loaded[path] = _initialize(path, config.init_string)
    return _loaded[path]


def _initialize(path: Path, init_string: str | None) -> Any:
    # pkcs11.lib() calls C_Initialize(NULL), which promises the module a single thread; SoftHSM then drops
    # its mutexes and crashes. __new__ loads the module without that call.
    try:
        library = _pkcs11.lib.__new__(_pkcs11.lib, str(path))  # type: ignore[call-arg]
    except pkcs11.PKCS11Error as error:
        raise SetupError(f"cannot load the PKCS#11 module: {error}") from error
    functions = _function_list(path)
    if functions != _function_list(path):
        # p11-kit's client hands out a new instance each time, with locks of its own.
        library.initialize()
        return library
    arguments = _InitArgs(flags=_CKF_OS_LOCKING_OK, reserved=init_string.encode() if init_string else None)
    if code := _function(functions, _C_INITIALIZE, ctypes.c_void_p)(ctypes.byref(arguments)):
        raise TokenError(f"C_Initialize failed with code {code:#x}; check the module's own configuration")
    _functions[path] = functions
    return library


def _function_list(path: Path) -> int:
    pointer = ctypes.c_void_p()
    ctypes.CDLL(str(path)).C_GetFunctionList(ctypes.byref(pointer))
    return pointer.value or 0


@cache
def _function(functions: int, position: int, *argument_types: Any) -> Any:
    address = ctypes.cast(functions, ctypes.POINTER(ctypes.c_void_p))[position]
    return ctypes.CFUNCTYPE(ctypes.c_ulong, *argument_types)(address)


def signing_function(
    config: TokenConfig, on: Any, key_handle: int, mechanism: pkcs11.Mechanism, find: Callable[[], Any]
) -> Callable[[bytes], bytes]:
    """Signs on a session that the caller must hold alone. `find` gives the key as an object of that session.

    python-pkcs11 makes three calls for a signature where two will do, and costs a fifth more than SoftHSM
    itself. So it is used only for modules whose functions we cannot reach, and to name an error.
    """
    functions = _functions.get(config.module.resolve())
    if functions is None:
        return partial(find().sign, mechanism=mechanism)
    number, pointer = ctypes.c_ulong, ctypes.c_void_p
    sign_init = _function(functions, _C_SIGN_INIT, number, pointer, number)
    sign = _function(functions, _C_SIGN, number, ctypes.c_char_p, number, pointer, pointer)
    session, handle = number(on.handle), number(key_handle)
    # CK_MECHANISM: its type, and no parameter.
    described = (number * 3)(mechanism, 0, 0)
    signature, length = ctypes.create_string_buffer(_SIGNATURE_ROOM), number()
    room, length_pointer = memoryview(signature), ctypes.byref(length)

    def directly(data: bytes) -> bytes:
        length.value = _SIGNATURE_ROOM
        failure = sign_init(session, described, handle) or sign(
            session, data, len(data), signature, length_pointer
        )
        return by_library(data, failure) if failure else room[: length.value].tobytes()

    def by_library(data: bytes, failure: int) -> bytes:
        with suppress(KeyMissingError):
            # Only the last of a run of signatures is checked, so all must come from one key.
            if (key := find()).handle == key_handle:
                return bytes(key.sign(data, mechanism=mechanism))
        # A lost login hides the key too, and only a new process mends that.
        raise pkcs11.KeyHandleInvalid if failure in _INVALID_HANDLE else pkcs11.PKCS11Error(hex(failure))

    return directly


def serial_of(token: pkcs11.Token) -> str:
    return token.serial.decode("ascii", "replace").strip()


def find_token(config: TokenConfig) -> pkcs11.Token:
    present: list[pkcs11.Token] = [token for token in load_module(config).get_tokens() if token.label]
    found = [
        token
        for token in present
        if config.label in (None, token.label) and config.serial in (None, serial_of(token))
    ]
    if len(found) == 1:
        return found[0]
    listing = ", ".join(f"{token.label!r} (serial {serial_of(token)})" for token in found or present)
    if found:
        raise SetupError(f"several tokens match; choose one by serial: {listing}")
    raise TokenError(f"no token matches {config.label or config.serial!r}; present: {listing or 'none'}")


def create_soft_token(config: TokenConfig, pin: str, so_pin: str) -> None:
    """Initialise SoftHSM's free slot, for development. python-pkcs11 does not wrap C_InitToken."""
    library = load_module(config)
    slot = library.get_slots(token_present=True)[-1]
    types = (ctypes.c_ulong, ctypes.c_char_p, ctypes.c_ulong, ctypes.c_char_p)
    init_token = _function(_functions[config.module.resolve()], _C_INIT_TOKEN, *types)
    if code := init_token(
        slot.slot_id, so_pin.encode(), len(so_pin), (config.label or "").encode().ljust(32)
    ):
        raise TokenError(f"C_InitToken failed with code {code:#x}")
    with find_token(config).open(rw=True, so_pin=so_pin) as session:
        session.init_pin(pin)
