"""Writes the tables in docs/ that repeat the code: the commands, and the reasons for a refusal."""

import re
from collections.abc import Iterator
from pathlib import Path

import click

from aacp_protocol.reasons import Reason
from aacp_signer.cli import main

DOCS = Path(__file__).resolve().parent.parent / "docs"


def command_rows(context: click.Context) -> Iterator[list[str]]:
    command = context.command
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            if (child := command.get_command(context, name)) and not child.hidden:
                yield from command_rows(child.context_class(child, context, name))
        return
    arguments = [piece for parameter in command.params for piece in parameter.get_usage_pieces(context)]
    options = [
        f"**`{record[0]}`**" if parameter.required else f"`{record[0]}`"
        for parameter in command.params
        if isinstance(parameter, click.Option) and (record := parameter.get_help_record(context))
    ]
    usage = " ".join([context.command_path.strip(), *arguments])
    yield [f"`{usage}`", command.get_short_help_str(200), ", ".join(options)]


def reason_rows() -> Iterator[list[str]]:
    for reason in Reason:
        yield [
            f"`{reason.name}`",
            f"`{reason.code.name}`",
            "yes" if reason.retryable else "no",
            reason.meaning,
        ]


def with_table(page: str, heading: str, rows: Iterator[list[str]]) -> str:
    """The page, with these rows in the table that has this heading line."""
    body = "".join("| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |\n" for row in rows)
    table = rf"({re.escape(heading)}\n[-|]+\n)(?:\|.*\n)*"
    text, found = re.subn(table, lambda match: match[1] + body, (DOCS / page).read_text())
    assert found == 1, f"docs/{page} has no table headed {heading}"
    return text


def pages() -> dict[str, str]:
    tables = {
        "cli.md": ("| Command | Does | Options |", command_rows(click.Context(main, info_name=""))),
        "integration.md": ("| Reason | Code | Retry | Meaning |", reason_rows()),
    }
    return {page: with_table(page, *table) for page, table in tables.items()}


if __name__ == "__main__":
    for page, text in pages().items():
        (DOCS / page).write_text(text)
