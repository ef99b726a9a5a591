"""`aacp-signer confirm`: run and administer the reference front-end."""

import functools
import importlib.util
import logging
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import click

from aacp_confirm.admin import DAY, Admin, Record
from aacp_confirm.config import Config, load_config
from aacp_confirm.errors import FrontEndError
from aacp_confirm.store.agents import ANY
from aacp_protocol.text import escape
from aacp_signer.cli.common import echo_json, friendly_errors, json_option

Command = Callable[..., None]

_EXTRA = ("jinja2", "webauthn")

_return_url_option = functools.partial(click.option, "--return-url", metavar="URL")


def _with_config(command: Command) -> Command:
    @click.option(
        "--config",
        "config_path",
        required=True,
        envvar="AACP_CONFIRM_CONFIG",
        show_envvar=True,
        type=click.Path(dir_okay=False, path_type=Path),
        help="The front-end's configuration.",
    )
    @friendly_errors
    @functools.wraps(command)
    def run(config_path: Path, **arguments: Any) -> None:
        config = load_config(config_path)
        try:
            command(config, **arguments)
        except FrontEndError as error:
            raise click.ClickException(str(error)) from None

    return run


def _with_admin(command: Command) -> Command:
    @functools.wraps(command)
    def run(config: Config, **arguments: Any) -> None:
        with closing(Admin(config)) as admin:
            command(admin, **arguments)

    return _with_config(run)


def _list(records: Sequence[Record], as_json: bool, lines: Callable[[Record], list[str]]) -> None:
    if as_json:
        echo_json(records)
        return
    if not records:
        click.echo("There are none.", err=True)
    for record in records:
        click.echo("\n".join(map(escape, lines(record))))


@click.group()
def confirm() -> None:
    """Run the reference confirmation front-end, and manage its users, agents and archive."""


@confirm.command()
@_with_config
def serve(config: Config) -> None:
    """Serve the agents' API and the users' pages."""
    if missing := [name for name in _EXTRA if importlib.util.find_spec(name) is None]:
        raise click.ClickException(
            f"the front-end needs the `confirm` extra ({' and '.join(missing)} not found);"
            " in the project's checkout, run: pip install '.[confirm]'"
        )
    from aacp_confirm import server
    from aacp_signer.logs import configure_logs

    configure_logs()
    logging.getLogger("aacp_confirm").setLevel(logging.INFO)
    server.serve(config)


@confirm.group()
def user() -> None:
    """Enrol and remove the people who confirm."""


@user.command()
@click.argument("subject")
@click.option(
    "--valid-for",
    type=click.IntRange(1, 30 * DAY),
    default=DAY,
    show_default=True,
    metavar="SECONDS",
    help="How long the link works.",
)
@_return_url_option(help="Where the browser goes after enrolling.")
@_with_admin
def enrol(admin: Admin, subject: str, valid_for: int, return_url: str | None) -> None:
    """Print a one-time link with which SUBJECT adds a passkey. It replaces any earlier link."""
    click.echo(admin.invite(subject, valid_for, return_url))
    click.echo("Whoever opens this link can confirm as the user. Send it over a channel you trust.", err=True)


@user.command("list")
@json_option
@_with_admin
def list_users(admin: Admin, as_json: bool) -> None:
    """List users with their passkeys and addresses."""
    _list(admin.users(), as_json, _user_lines)


def _user_lines(record: Record) -> list[str]:
    passkeys = [
        f"  passkey {key['id']}  loa {key['loa']}  made {key['created-at']}  used {key['used-at'] or 'never'}"
        for key in record["passkeys"]
    ]
    addresses = [f"  {mode} {address}" for mode, address in record["addresses"].items()]
    return [record["subject"], *(passkeys or ["  no passkey"]), *addresses]


@user.command("set-address")
@click.argument("subject")
@click.argument("mode")
@click.argument("address")
@_with_admin
def set_address(admin: Admin, subject: str, mode: str, address: str) -> None:
    """Register where the gateway of channel MODE reaches SUBJECT."""
    admin.set_address(subject, mode, address)


@user.command("remove-address")
@click.argument("subject")
@click.argument("mode")
@_with_admin
def remove_address(admin: Admin, subject: str, mode: str) -> None:
    """Stop sending SUBJECT notices over channel MODE."""
    admin.remove_address(subject, mode)


# An id may begin with a dash.
@user.command("remove-passkey", context_settings={"ignore_unknown_options": True})
@click.argument("passkey_id", metavar="ID")
@_with_admin
def remove_passkey(admin: Admin, passkey_id: str) -> None:
    """Remove a passkey and end the sessions that it began."""
    admin.remove_passkey(passkey_id)


@user.command("remove")
@click.argument("subject")
@_with_admin
def remove_user(admin: Admin, subject: str) -> None:
    """Remove SUBJECT and end their open requests. Their decisions stay in the archive."""
    admin.remove_user(subject)


@confirm.group()
def agent() -> None:
    """Issue and withdraw agents' credentials."""


@agent.command("add")
@click.argument("name")
@click.option("--audience", "audiences", multiple=True, required=True, help="May be repeated; * is any.")
@click.option("--subject", "subjects", multiple=True, default=[ANY], help="May be repeated; by default any.")
@_return_url_option(help="Where a link leads the user after deciding.")
@_with_admin
def add_agent(
    admin: Admin, name: str, audiences: Sequence[str], subjects: Sequence[str], return_url: str | None
) -> None:
    """Register an agent and print its token, once. Users see NAME as who is asking."""
    click.echo(admin.add_agent(name, audiences, subjects, return_url))


@agent.command("list")
@json_option
@_with_admin
def list_agents(admin: Admin, as_json: bool) -> None:
    """List agents and what they may ask for."""
    _list(admin.agents(), as_json, _agent_lines)


def _agent_lines(record: Record) -> list[str]:
    return [
        record["name"],
        *(f"  {scope}: {', '.join(record[scope])}" for scope in ("audiences", "subjects")),
    ]


@agent.command("rotate")
@click.argument("name")
@_with_admin
def rotate_agent(admin: Admin, name: str) -> None:
    """Print a new token for NAME. The old one stops working; open requests go on."""
    click.echo(admin.rotate_agent(name))


@agent.command("remove")
@click.argument("name")
@_with_admin
def remove_agent(admin: Admin, name: str) -> None:
    """Remove NAME and end its open requests."""
    admin.remove_agent(name)


@confirm.group()
def archive() -> None:
    """Look up what was shown and decided."""


@archive.command("list")
@click.option("--subject", help="Only this user's requests.")
@click.option("--limit", type=click.IntRange(1, 1_000_000), default=50, show_default=True)
@json_option
@_with_admin
def list_archive(admin: Admin, subject: str | None, limit: int, as_json: bool) -> None:
    """List requests, newest first."""
    _list(admin.latest(subject, limit), as_json, _dialog_lines)


def _dialog_lines(record: Record) -> list[str]:
    outcome = f"{record['reason'] or record['state']:<19}"
    return [
        "  ".join([record["submitted-at"], record["request-id"], outcome, record["subject"], record["agent"]])
    ]


@archive.command("show")
@click.argument("request_id")
@_with_admin
def show(admin: Admin, request_id: str) -> None:
    """Print all that is kept about a request as JSON, sensitive values included."""
    echo_json(admin.archived(request_id))


@archive.command("export")
@click.argument("request_id")
@click.option("--out", required=True, type=click.Path(path_type=Path), metavar="DIR", help="A new directory.")
@_with_admin
def export(admin: Admin, request_id: str, out: Path) -> None:
    """Write a request's documents and evidence as files, for `verify` and `audit prove`."""
    admin.export(request_id, out)
