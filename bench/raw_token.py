"""The token's own rate: one session signing prepared digests, and nothing else."""

import functools
import multiprocessing
import os
import secrets
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pkcs11 import ObjectClass

from aacp_protocol.keys import Algorithm
from aacp_signer.config import TokenConfig
from aacp_signer.hsm import objects
from aacp_signer.hsm.module import create_soft_token, find_token, signing_function
from bench.measure import Load, Sample, one_by_one


@contextmanager
def raw_session(directory: Path, module: Path, algorithm: Algorithm = "ES256") -> Iterator[tuple[Load, Load]]:
    """With the two calls that the service makes for a signature, and with python-pkcs11's three."""
    # In a process of its own: SoftHSM leaves errors in OpenSSL's queue, which break this one's TLS.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:

        def load(by_library: bool, count: int) -> Sample:
            return process.submit(_sign, directory, module, algorithm, by_library, count).result()

        yield functools.partial(load, False), functools.partial(load, True)


def _sign(directory: Path, module: Path, algorithm: Algorithm, by_library: bool, count: int) -> Sample:
    (config, key), mechanism = _key(directory, module, algorithm), objects.CURVES[algorithm].signing
    sign = signing_function(config, key.session, key.handle, mechanism, lambda: key)
    if by_library:
        sign = functools.partial(key.sign, mechanism=mechanism)
    return Sample(one_by_one(sign, (os.urandom(32) for _ in range(count))).seconds)


@functools.cache
def _key(directory: Path, module: Path, algorithm: Algorithm) -> tuple[TokenConfig, Any]:
    """A key like the service's, in a new token."""
    directory.mkdir()
    settings = directory.with_suffix(".conf")
    settings.write_text(f"directories.tokendir = {directory}\nlog.level = ERROR\n")
    config = TokenConfig(module, label="raw", pin_env="UNUSED", env={"SOFTHSM2_CONF": str(settings)})
    pin = secrets.token_hex(8)
    create_soft_token(config, pin, secrets.token_hex(8))
    session = find_token(config).open(rw=True, user_pin=pin)
    objects.generate_pair(session, config, "raw", algorithm)
    return config, objects.find_one(session, ObjectClass.PRIVATE_KEY, "raw")
