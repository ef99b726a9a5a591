"""`store backup`, `restore`, `recover` and `move`."""

import signal
import sys
from contextlib import closing
from pathlib import Path

import click

from aacp_protocol.text import escape
from aacp_signer.cli.operating import config_option, operator_errors
from aacp_signer.config import Config, load_config
from aacp_signer.errors import SetupError
from aacp_signer.hsm.token import TokenError

_FILE = click.Path(dir_okay=False, path_type=Path)


def _say(message: str) -> None:
    click.echo(escape(message), err=True)


@click.group()
def store() -> None:
    """Back up, restore, recover and move the store. Run these as the service's user."""
    # As for Ctrl-C. Otherwise each job that timed out would leave a hidden copy of the store behind.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))


@store.command()
@click.option("--out", required=True, metavar="FILE", type=_FILE, help="A file that does not exist yet.")
@config_option
@operator_errors
def backup(out: Path, config_path: Path) -> None:
    """Write a consistent, checked copy of the store, while the service goes on signing."""
    from aacp_signer.recovery.backup import back_up

    _say(f"Backed up {back_up(load_config(config_path), out).entries:,} log entries to {out}.")


@store.command()
@click.argument("file", type=_FILE)
@click.option("--replace", is_flag=True, help="Set aside the store that is there. It is kept.")
@config_option
@operator_errors
def restore(file: Path, replace: bool, config_path: Path) -> None:
    """Put a backup in the store's place. It signs nothing until `store recover`.

    On SQLite, stop the service first. Replicas on PostgreSQL may keep running.
    """
    from aacp_signer.recovery import backup

    contents, kept = backup.restore(load_config(config_path), file, replace=replace)
    if kept:
        _say(f"The store that was there is kept in {kept}.")
    _say(f"Restored {contents.entries:,} log entries. Nothing is signed until `aacp-signer store recover`.")


@store.command()
@click.option(
    "--anchor",
    "anchors",
    multiple=True,
    metavar="DIR",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Another replica's anchor, or a copy of it. May repeat.",
)
@click.option(
    "--without-anchor",
    is_flag=True,
    help="Every anchor is lost, or was put back with the store. Starts a new log each time it is given.",
)
@config_option
@operator_errors
def recover(anchors: tuple[Path, ...], without_anchor: bool, config_path: Path) -> None:
    """Let a restored store sign again, with a new log origin and new evidence keys.

    Keys, revocations and suspensions that the anchors remember are brought back. Running replicas resume
    by themselves. It is safe to repeat.
    """
    from aacp_signer.offline import command_actor
    from aacp_signer.recovery import recover as recovery
    from aacp_signer.store.store import Store

    config = load_config(config_path)
    with closing(Store.open(config)) as opened:
        entry = recovery.recover(
            config, opened, anchors, without_anchor=without_anchor, actor=command_actor()
        )
    if entry is None:
        _say("The store extends the anchor, and needs no recovery.")
        _say("If the anchor was put back with the store, or made since, add --without-anchor.")
    else:
        _say(f"Recovered. The log goes on as {entry.origin}; tell auditors and witnesses.")
        _say("Request-ids that were closed after the backup are open again.")
        if without_anchor:
            _say("Repeat any revocation or suspension made since the backup that is not listed below.")
    _finish_recovery(config)


def _finish_recovery(config: Config) -> None:
    from aacp_signer.anchor import Anchor
    from aacp_signer.offline import initialize
    from aacp_signer.store.store import Store

    try:
        # Before the token is tried, so that a second run needs no --without-anchor.
        with closing(Store.open(config)) as opened:
            Anchor(config.anchor_path).record(opened)
        state = initialize(config)
    except (TokenError, SetupError) as error:
        raise type(error)(f"the store is recovered, but its keys are not ready: {error}") from error
    for name, issuer in config.issuers.items():
        if name in state.active:
            _say(f"Issuer {name} signs with {state.active[name].kid}.")
        elif issuer.rotation.policy == "manual":
            _say(f"Issuer {name} needs a new key; see `aacp-signer ceremony`.")
    if compromised := [key.kid for key in state.keys.values() if key.jwk.compromised]:
        _say(f"Revoked as compromised: {', '.join(compromised)}.")
    if state.suspensions:
        _say(f"Suspended: {', '.join(state.suspensions)}.")


@store.command()
@click.option("--to", "url", required=True, metavar="POSTGRES_URL", help="An empty database.")
@config_option
@operator_errors
def move(url: str, config_path: Path) -> None:
    """Move a stopped service's SQLite store to PostgreSQL, with its log, keys and outcomes.

    Every row is read back and compared. The SQLite file is kept, and never signs again. Give a password in
    PGPASSWORD or ~/.pgpass, since other users can see a command line.
    """
    from aacp_signer.recovery import move as moving

    if not url.startswith(("postgresql://", "postgres://")):
        raise click.BadParameter("it must begin with postgresql://", param_hint="--to")
    moving.move(load_config(config_path), url)
    _say(f"Moved and verified. In {config_path}, set store.url to that URL, and remove any store.path.")
