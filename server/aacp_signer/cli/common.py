"""What the commands share: the profile option, reading input and reporting errors. It loads no gRPC."""

import functools
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec, TextIO, TypeVar

import click

from aacp_client.errors import SignerError
from aacp_client.profile import Profile, load_profile
from aacp_protocol.encoding import parse_time
from aacp_protocol.errors import InputError
from aacp_protocol.text import DEFAULT_COLUMNS, escape, escape_json
from aacp_signer.cli.profile import profile_option as profile_option

if TYPE_CHECKING:
    from aacp_client.signer import SignerClient

_P = ParamSpec("_P")
_T = TypeVar("_T")

MAX_INPUT_BYTES = 4 << 20

# gRPC's core logs each failed handshake to stderr, where the client's own explanation belongs.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")

issuer_option = click.option(
    "--issuer", metavar="NAME", help="The issuer. The default is the profile's, else the service's."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def require_profile(profile_path: Path | str | None) -> Profile:
    """Load the profile that `profile_option` named."""
    if profile_path is None:
        raise click.UsageError(
            "No profile: pass --profile FILE or set AACP_SIGNER_PROFILE."
            " `aacp-signer dev --dir D` writes one to D/profile.toml."
        )
    return load_profile(profile_path)


def connect(profile_path: Path | str | None) -> "SignerClient":
    """A client of the service that the profile names."""
    from aacp_client.signer import SignerClient

    return SignerClient(require_profile(profile_path))


def read_input(path: str | Path, max_bytes: int = MAX_INPUT_BYTES) -> bytes:
    """Read a file, or standard input for "-"."""
    with click.open_file(path, "rb") as file:
        data: bytes = file.read(max_bytes + 1)
    if len(data) > max_bytes:
        name = "standard input" if path == "-" else path
        raise click.ClickException(escape(f"{name} is larger than the limit of {max_bytes:,} bytes"))
    return data


def load_input(path: str, parse: Callable[[bytes], _T]) -> _T:
    """Read and parse one of a command's inputs. An error says which one."""
    try:
        return parse(read_input(path))
    except InputError as error:
        raise InputError(str(error), "standard input" if path == "-" else path) from None


def parse_cli_time(text: str) -> float:
    """Read RFC 3339, epoch seconds, or a date, which stands for its start in UTC."""
    if re.fullmatch(r"[0-9]{9,11}(\.[0-9]+)?", text):
        return float(text)
    try:
        return parse_time(f"{text}T00:00:00Z" if re.fullmatch(r"[0-9-]{10}", text) else text)
    except ValueError:
        raise click.BadParameter(
            f"'{escape(text)}' is not a time; give RFC 3339 with a zone (2030-01-31T09:00:00Z),"
            " a date (2030-01-31) or epoch seconds"
        ) from None


def columns_of(stream: TextIO) -> int:
    """The width of a terminal. A file or pipe has none, so that a script gets each value on one line."""
    if not stream.isatty():
        return sys.maxsize
    return os.get_terminal_size(stream.fileno()).columns or DEFAULT_COLUMNS


def echo_json(value: Any) -> None:
    """Print indented JSON. It is all ASCII, so that foreign text cannot act on a terminal."""
    import json

    click.echo(json.dumps(value, indent=2))


def friendly_errors(command: Callable[_P, _T]) -> Callable[_P, _T]:
    """Turn an expected failure into one line on stderr and exit status 1."""

    @functools.wraps(command)
    def run(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        try:
            return command(*args, **kwargs)
        except BrokenPipeError:
            raise  # Click ends quietly, as `| head` expects.
        except OSError as error:
            named = error.filename is not None and error.strerror
            message = f"{error.filename}: {error.strerror}" if named else str(error)
        except UnicodeEncodeError:
            message = "an argument is not valid UTF-8"
        except (InputError, SignerError) as error:
            message = str(error)
        # Backslashes are left alone: the names in a message are escaped already.
        raise click.ClickException(escape_json(message))

    return run
