import re
import runpy
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_table_of_commands_matches_their_help():
    page = runpy.run_path(str(ROOT / "scripts/doc_tables.py"))["pages"]()["cli.md"]
    assert (ROOT / "docs/cli.md").read_text() == page, "run `make docs`"


def test_each_example_uses_options_that_its_command_has(run):
    prose = (ROOT / "docs/cli.md").read_text().partition("## Every command")[0]
    examples = re.findall(r"^aacp-signer (\w+) (.*)", prose, re.M) + re.findall(
        r"`((?:keys|trust|callers) \w+)(.*?)`", prose
    )
    assert len(examples) > 10
    for command, rest in examples:
        done = run(None, *command.split(), "--help")
        assert done.exit_code == 0 and all(
            option in done.stdout for option in re.findall(r"--[\w-]+", rest)
        ), command
