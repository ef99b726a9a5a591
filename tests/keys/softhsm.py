"""Work on a deployment's SoftHSM. These run through `elsewhere`, or in a process of their own."""

from contextlib import closing

from click.testing import CliRunner
from msgspec.structs import replace

from aacp_signer.cli import main
from aacp_signer.config import load_config
from aacp_signer.hsm.device import Pkcs11Token
from aacp_signer.hsm.module import create_soft_token
from aacp_signer.hsm.pin import read_pin
from aacp_signer.hsm.token import TokenRefusedError


def add_token(path, label):
    token = load_config(path).token
    create_soft_token(replace(token, label=label), read_pin(token), "officer pin")


def on_token(path, method, *arguments, **changes):
    config = load_config(path)
    with closing(Pkcs11Token(replace(config.token, **changes), config.state_dir)) as token:
        return getattr(token, method)(*arguments)


def make_unsafe_key(path, label, template):
    """Reading the attributes back refuses it, but by then it is on the token."""
    try:
        on_token(path, "generate", label, "ES256", private_template=template)
    except TokenRefusedError:
        return
    raise AssertionError(f"{template} made a safe key")


def command(env, *arguments):
    """The exit status, stdout and stderr."""
    done = CliRunner().invoke(main, list(map(str, arguments)), env=env, catch_exceptions=False)
    return done.exit_code, done.stdout, done.stderr


def labels(path, token):
    return on_token(path, "labels", label=token)
