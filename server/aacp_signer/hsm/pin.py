"""Reads the PIN, and remembers a refused one, since tokens lock after five to ten tries."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from aacp_signer.config import TokenConfig
from aacp_signer.errors import SetupError
from aacp_signer.files import rename_durably
from aacp_signer.hsm.token import WrongPinError


def read_pin(config: TokenConfig) -> str:
    if config.pin_file is None:
        source, pin = f"the environment variable {config.pin_env}", os.environ.get(config.pin_env or "", "")
    else:
        source = str(config.pin_file)
        try:
            pin = config.pin_file.read_bytes().decode("utf-8-sig")
        except OSError as error:
            raise SetupError(f"cannot read the PIN from {source}: {error.strerror}") from None
        except UnicodeDecodeError:
            raise SetupError(f"the PIN file {source} is not UTF-8; save it as UTF-8") from None
    pin = pin.rstrip("\r\n")
    if not pin or "\n" in pin or "\0" in pin:
        raise SetupError(f"{source} must hold the PIN, on one line")
    return pin


@contextmanager
def pin_guard(config: TokenConfig, pin: str, state_dir: Path) -> Iterator[None]:
    """Wrap a login, under the token lock. Lets each wrong PIN reach the token once, across restarts."""
    name = hashlib.sha256(f"{config.label}\n{config.serial}".encode()).hexdigest()[:12]
    prefix = f"refused-pins-{name}-"
    if any(state_dir.glob(f"{prefix}*")) and (path := state_dir / (prefix + _mark(pin, name))).exists():
        raise WrongPinError(
            f"the token refused this PIN before, so it was not tried again. Correct the PIN, or if it is "
            f"right by now, delete {path}"
        )
    # Made beforehand and left empty: no PIN is tried unless a refusal can be kept, on a full disk too.
    blank = state_dir / f"pin-trial-{name}"
    blank.touch(mode=0o600)
    try:
        yield
    except WrongPinError:
        rename_durably(blank, state_dir / (prefix + _mark(pin, name)))
        raise


def _mark(pin: str, salt: str) -> str:
    # A wrong PIN is often nearly the right one. Sixteen bits tell PINs apart without giving one away.
    return hashlib.scrypt(pin.encode(), salt=salt.encode(), n=2**14, r=8, p=1, dklen=2).hex()
