import json
import re
import unicodedata
from itertools import dropwhile
from pathlib import Path

import pytest
import rfc8785
from hypothesis import given
from hypothesis import strategies as st

from aacp_client.conformance.actions import descriptor_cases
from aacp_protocol.descriptor import parse_descriptor
from aacp_protocol.rendering import render, rendering_text
from aacp_protocol.text import ESCAPED_RANGES, escape
from tests.protocol.samples import FLIGHT, seeded, showing

SPECIFICATION = (Path(__file__).parents[2] / "docs/rendering.md").read_text(encoding="utf-8")
TABLE = [
    (int(first, 16), int(last or first, 16))
    for first, last in re.findall(
        r"(\w{4,6})(?:\.\.(\w+))?", SPECIFICATION.split("```ranges")[1].split("```")[0]
    )
]


def specified_escape(text, backslash=True):
    def one(character):
        listed = any(first <= ord(character) <= last for first, last in TABLE)
        return json.dumps(character)[1:-1] if listed or (backslash and character == "\\") else character

    return None if text is None else "".join(map(one, text))


def in_jcs_order(members):
    return sorted(members.items(), key=lambda member: member[0].encode("utf-16-be"))


def specified_value(value):
    if isinstance(value, list):
        return "[" + ", ".join(map(specified_value, value)) + "]"
    if isinstance(value, dict):
        return (
            "{"
            + ", ".join(f"{specified_value(k)}: {specified_value(v)}" for k, v in in_jcs_order(value))
            + "}"
        )
    return specified_escape(rfc8785.dumps(value).decode(), backslash=False)


def specified_rendering(descriptor):
    """docs/rendering.md, written out a second time with none of the product's code."""
    defined = {"type", "actions", "locations", "effect", "reversible", "expires", "parameters"}
    return rfc8785.dumps(
        {
            "version": "1",
            "reversible": descriptor.get("reversible", False),
            **{name: specified_escape(descriptor.get(name)) for name in ("type", "effect", "expires")},
            **{name: [*map(specified_escape, descriptor.get(name, []))] for name in ("actions", "locations")},
            "details": [
                {"name": specified_escape(name), "value": specified_value(value)}
                for name, value in in_jcs_order(descriptor)
                if name not in defined
            ],
            "parameters": [
                {
                    "name": specified_escape(name),
                    "value": specified_value(parameter["value"]),
                    "sensitive": parameter["render"].get("sensitive", False),
                    **{
                        h: specified_escape(parameter["render"].get(h))
                        for h in ("label", "description", "value-label")
                    },
                }
                for name, parameter in in_jcs_order(descriptor.get("parameters", {}))
                if parameter.get("confirm")
            ],
        }
    )


def rendered(descriptor):
    return render(parse_descriptor(descriptor))


texts = st.text("ab,: é", max_size=4) | st.text('a"\\u\n\x7f\xa0\u202e\ufb33\U0001f600\U000e0041', max_size=4)
values = st.recursive(
    st.none() | st.booleans() | st.integers(-999, 999) | st.floats(-1e9, 1e9) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=5,
)
hints = st.fixed_dictionaries(
    {"label": texts.map("L".__add__)},
    optional={"description": texts, "value-label": texts, "sensitive": st.booleans()},
)
parameters = st.fixed_dictionaries({"value": values, "confirm": st.booleans(), "render": hints})
descriptors = st.fixed_dictionaries(
    {"type": texts.map("t".__add__)},
    optional={
        "actions": st.lists(texts, max_size=2),
        "locations": st.lists(texts, max_size=2),
        "effect": texts,
        "reversible": st.booleans(),
        "parameters": st.dictionaries(texts, parameters, max_size=3),
        "amount": values,
        "\u202ex": values,
    },
)


@seeded
@given(descriptors)
def test_the_rendering_is_what_its_page_specifies(descriptor):
    assert rendered(descriptor).canonical() == specified_rendering(descriptor)


def test_the_kits_renderings_are_what_the_page_specifies():
    valid = [case for case in descriptor_cases() if case["valid"]]
    assert len(valid) > 10
    for case in valid:
        descriptor = json.loads(case["json"].removeprefix("\ufeff"))
        assert case["canonical"].encode() == rfc8785.dumps(descriptor)
        assert case["rendering"].encode() == specified_rendering(descriptor)


def test_the_pages_example_holds():
    descriptor, rendering = re.findall(r"```json\n(.*?)```", SPECIFICATION, re.DOTALL)
    assert json.loads(rendered(descriptor).canonical()) == json.loads(rendering)
    assert f"`{rendered(descriptor).digest()}`" in SPECIFICATION


def test_version_1_never_changes():
    assert tuple(TABLE) == ESCAPED_RANGES
    assert rendered(FLIGHT).digest() == "KVI5qhlfEjALEnf-ytlYBo9scCBPMzINIeJsJwurUAg"


@seeded
@given(values)
def test_the_shown_value_reads_back_as_the_true_value(value):
    assert json.loads(rendered(showing(value)).parameters[0].value) == value


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        ("412", '"412"'),
        (412, "412"),
        (412.50, "412.5"),
        (None, "null"),
        ({"b": [1, {}], "a": "x,y"}, '{"a": "x,y", "b": [1, {}]}'),
        ('a", "b', r'"a\", \"b"'),
        ("\u202e214", r'"\u202e214"'),
        (r"\u202e214", r'"\\u202e214"'),
        ("\U000e0041\x7f", r'"\udb40\udc41\u007f"'),
        ("Zürich 東京 😀", '"Zürich 東京 😀"'),
    ],
)
def test_golden_values(value, shown):
    assert rendered(showing(value)).parameters[0].value == shown


def test_no_control_format_or_space_character_is_shown_raw():
    hidden = {"Cc", "Cf", "Cs", "Co", "Zl", "Zp", "Zs"}
    text = "".join(c for c in map(chr, range(0x110000)) if c != " " and unicodedata.category(c) in hidden)
    assert re.fullmatch(r"[\\0-9a-fnrtu]+", escape(text))


def test_terminal_text_shows_the_true_value_and_cannot_be_given_extra_lines():
    descriptor = showing(4120, label="Price\n  value: 412", description="\x1b[2J", **{"value-label": "412"})
    assert rendering_text(rendered(descriptor | {"account": "DE02"})).splitlines() == [
        "Type:            t",
        "Effect:          (not stated)",
        "Reversible:      no, this cannot be undone",
        "Detail:          account",
        '  value:         "DE02"',
        r"Confirm:         Price\n  value: 412 (v)",
        "  value:         4120",
        "  agent's words: 412",
        r"  description:   \u001b[2J",
    ]


@pytest.mark.parametrize("columns", [40, 80])
@pytest.mark.parametrize("filler", [" ", "x", "東"])
def test_terminal_text_leaves_no_wrapping_to_the_terminal(filler, columns):
    label = "Price" + filler * 200 + "  value:         412"
    lines = rendering_text(rendered(showing(4120, label=label)), columns).splitlines()
    assert max(len(line) + line.count("東") for line in lines) <= columns
    first, *rest = dropwhile(lambda line: not line.startswith("Confirm:"), lines[:-1])
    assert {line[:17] for line in rest} == {"               | "}
    assert "".join(line[17:] for line in [first, *rest]) == f"{label} (v)"
