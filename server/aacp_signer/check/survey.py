"""Looks at a token, in a process of its own, because a call to a hung token cannot be cancelled."""

import multiprocessing
import secrets
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from aacp_protocol.keys import Algorithm, Jwk
from aacp_signer.check.findings import Finding
from aacp_signer.config import TokenConfig
from aacp_signer.errors import SetupError
from aacp_signer.hsm.token import PROBE, TokenError, TokenRefusedError

if TYPE_CHECKING:
    from aacp_signer.hsm.device import Pkcs11Token

TRIAL_PREFIX = "aacp-check-"

_START_SECONDS = 15
# For the login and the listing, and again for each trial key.
_CALL_TIMEOUTS = 3


class Order(NamedTuple):
    # The configuration's name for the token.
    section: str
    token: TokenConfig
    state_dir: Path
    sessions: int
    # The keys that must be usable, by label.
    keys: dict[str, Jwk]
    algorithms: set[Algorithm]
    # Those of the algorithms for which the service makes keys itself.
    generated: set[Algorithm]


class Survey(NamedTuple):
    serial: str
    labels: list[str]
    # Why a wanted key cannot be used, by label.
    unusable: dict[str, str]
    findings: list[Finding]


def survey(order: Order) -> Survey | Finding:
    """A finding alone says why the token could not be looked at."""
    patience = _patience(order)
    with multiprocessing.get_context("spawn").Pool(1) as process:
        try:
            return process.apply_async(_survey, (order,)).get(patience)
        except multiprocessing.TimeoutError:
            cause = f"no answer within {patience:.0f} s"
        except (TokenError, SetupError, OSError) as error:
            cause = str(error)
    return Finding(
        "token",
        f"The token of [{order.section}] cannot be used: {cause}.",
        f"Check the device, and the module, label, PIN and sessions ({order.token.sessions}) of that table.",
    )


def _patience(order: Order) -> float:
    calls = _CALL_TIMEOUTS * (1 + len(order.generated)) + len(order.keys)
    return _START_SECONDS + calls * order.token.call_timeout


def _survey(order: Order) -> Survey:
    from aacp_signer.hsm.device import Pkcs11Token

    with closing(Pkcs11Token(order.token, order.state_dir, sessions=order.sessions)) as token:
        labels = token.labels()
        unusable = {label: why for label, jwk in order.keys.items() if (why := _fault(token, label, jwk))}
        return Survey(token.serial, labels, unusable, list(_abilities(token, order)))


def _fault(token: "Pkcs11Token", label: str, jwk: Jwk) -> str | None:
    try:
        token.sign(label, jwk, [PROBE])
        if token.inspect(label).jwk.kid != jwk.kid:
            return f"the public key labelled {label!r} is another key's"
    except TokenRefusedError as error:
        return str(error)
    return None


def _abilities(token: "Pkcs11Token", order: Order) -> Iterator[Finding]:
    for algorithm in sorted(order.algorithms):
        if not token.supports(algorithm):
            text = f"The token of [{order.section}] lacks the mechanisms for {algorithm}."
            yield Finding("token", text, "Configure another algorithm. ES256 is the most portable.")
        elif algorithm in order.generated and (why := _try_generating(token, algorithm)):
            yield Finding(
                "token",
                f"The token of [{order.section}] cannot make a safe {algorithm} key: {why}.",
                "If it is full, make room for one key pair. Otherwise adjust private_template and "
                "public_template, or use a PIN that may create keys.",
            )


def _try_generating(token: "Pkcs11Token", algorithm: Algorithm) -> str | None:
    """Do what a rotation does, which shows that there is room and that the attributes read back."""
    label = TRIAL_PREFIX + secrets.token_hex(8)
    try:
        try:
            token.sign(label, token.generate(label, algorithm).jwk, [PROBE])
        finally:
            token.destroy(label, token.serial)
    except TokenRefusedError as error:
        # Without the random label, so that a second look finds the same.
        return str(error).replace(repr(label), "made as a trial")
    return None
