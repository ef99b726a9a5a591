"""The `aacp-signer` command. A subcommand's module is imported only when it runs."""

import importlib

import click

from aacp_signer.cli.profile import group_profile_option

# Name: (module in this package, summary). The module's attribute has the command's name.
_COMMANDS = {
    "dev": ("service", "Run a development service with its own token, CA and store."),
    "init": ("service", "Create or upgrade the store, and make the first keys."),
    "serve": ("service", "Run the service."),
    "check": ("check", "Compare the token, the store and the published keys."),
    "digest": ("actions", "Print a descriptor's action digest."),
    "request": ("actions", "Print a new confirmation request for a descriptor."),
    "sign": ("sign", "Show an action, ask for a decision and print the evidence."),
    "verify": ("verify", "Verify evidence and print the outcome."),
    "whoami": ("callers", "Show the identity and scope that the service sees."),
    "keys": ("keys", "List, rotate and revoke evidence keys."),
    "ceremony": ("ceremony", "Prepare, adopt, activate and destroy keys by hand."),
    "trust": ("trust", "Show or roll over the trust key."),
    "callers": ("callers", "Suspend and resume callers."),
    "audit": ("audit", "Export, verify, prove, search and witness the audit log."),
    "store": ("store", "Back up, restore, recover and move the store."),
    "conformance": ("conformance", "Write test cases for other implementations."),
    "confirm": ("confirm", "Run the reference confirmation front-end."),
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module = importlib.import_module(f"{__name__}.{_COMMANDS[cmd_name][0]}")
        command: click.Command = getattr(module, cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in _COMMANDS.items()])


@click.group(cls=_LazyGroup)
@group_profile_option
@click.version_option(package_name="aacp-signer")
def main() -> None:
    """Sign and verify AACP confirmation evidence with keys held in an HSM."""
