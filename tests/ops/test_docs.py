import re
import tomllib

import click
import msgspec
import pytest
from msgspec import inspect

from aacp_signer.cli import main
from aacp_signer.config import Config, TokenConfig, convert, load_config
from aacp_signer.hsm.objects import templates
from aacp_signer.settings import Seconds
from tests.ops.support import DEPLOY, DOCS, rules

PAGES = ["configuration", "deployment", "hsm", "monitoring", "runbooks", "threat-model"]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", re.sub(r"(?s)```.*?```", "", page.read_text()), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def table_of(kind, name):
    """The table's name and type, if a key of this type is one."""
    match kind:
        case inspect.StructType():
            return name, kind
        case inspect.DictType():
            return table_of(kind.value_type, f"{name}.NAME")
        case inspect.VarTupleType():
            return table_of(kind.item_type, name)
    return None


def keys(struct, table=""):
    """Each key's table, name and default, as the page spells them."""
    for field in struct.fields:
        if inner := table_of(field.type, f"{table}.{field.name}".lstrip(".")):
            yield from keys(inner[1], inner[0])
        else:
            yield table, field.name, "required" if field.required else spelt(field)


def spelt(field):
    value = field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()
    if value is None or value in ({}, frozenset()):
        return "none"
    return f'`"{value}"`' if isinstance(value, str | Seconds) else f"`{str(value).lower()}`"


def test_every_key_is_on_the_page_with_its_default():
    listed, table = set(), ""
    for line in (DOCS / "configuration.md").read_text().splitlines():
        if line.startswith("## "):
            table = "".join(re.findall(r"\[([\w.]+)\]", line))
        elif row := re.match(r"\| `([a-z_]+)` \| (.*?) \| .* \|$", line):
            listed.add((table, *row.groups()))
    assert listed == set(keys(inspect.type_info(Config)))


def test_the_example_loads_with_its_comments_switched_on(tmp_path):
    example = DEPLOY / "signer.example.toml"
    (tmp_path / "all.toml").write_text(re.sub(r"^# (\w+ = )", r"\1", example.read_text(), flags=re.M))
    plain, full = load_config(example), load_config(tmp_path / "all.toml")
    assert full.store.url and full.grpc.crl
    # These show defaults.
    for name in ("issuers", "trust", "ops", "anchor_path"):
        assert getattr(plain, name) == getattr(full, name)


def test_the_vendors_settings_load():
    blocks = re.findall(r"(?s)```toml\n(.*?)```", (DOCS / "hsm.md").read_text())
    assert len(blocks) >= 4
    for block in blocks:
        templates(convert(tomllib.loads(block)["token"], TokenConfig))


def test_each_alert_has_its_runbook_and_no_runbook_is_left_over():
    written = {
        f"docs/runbooks.md#{name}" for name in anchors(DOCS / "runbooks.md") if name.startswith("aacp")
    }
    linked = {rule["alert"]: rule["annotations"]["runbook_url"] for rule in rules()}
    assert set(linked.values()) == written
    assert all(url.endswith(f"#{alert.lower()}") for alert, url in linked.items())


@pytest.mark.parametrize("name", PAGES)
def test_links_lead_somewhere(name):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", (DOCS / f"{name}.md").read_text()):
        target = DOCS / (path or f"{name}.md")
        assert target.exists() and (not anchor or anchor in anchors(target)), (path, anchor)


@pytest.mark.parametrize("name", PAGES)
def test_commands_exist_with_their_options(name):
    for line in re.findall(
        r"(?:^ *|`|-- |bin/)aacp-signer ([a-z][^`\n>]*)", (DOCS / f"{name}.md").read_text(), re.M
    ):
        command, words = main, line.split()
        while isinstance(command, click.Group):
            command = command.get_command(None, words.pop(0)) if words else click.Command("")
            assert command, line
        known = {option for parameter in command.params for option in parameter.opts}
        assert {word for word in words if word.startswith("--")} <= known, line
