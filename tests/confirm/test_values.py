"""The page's layout of a value loses nothing, adds nothing and hides nothing."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from aacp_confirm.web.values import lay_out, value_html
from aacp_protocol.descriptor import parse_descriptor
from aacp_protocol.rendering import render
from aacp_protocol.text import escape_json

texts = st.text('a"\\{[,: \u202e\n\u05d0\U000e0041', max_size=5)
values = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 9) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=12,
)


def read(layout):
    """What a reader would take the layout to mean."""
    if not layout.members:
        shown = '"'.join(layout.pieces)
        assert shown == escape_json(shown)
        return json.loads(shown)
    names = [name for name, _ in layout.members]
    assert names == list(map(escape_json, names))
    if names[0] == "[1]":
        return [read(member) for _, member in layout.members]
    return {json.loads('"' + name.replace('"', '\\"') + '"'): read(member) for name, member in layout.members}


@given(values)
@settings(derandomize=True, deadline=None, database=None)
def test_a_layout_reads_back_as_the_value(value):
    [detail] = render(parse_descriptor({"type": "t", "detail": value})).details
    assert read(lay_out(detail.value)) == value


def test_names_and_strings_are_escaped_and_isolated_in_html():
    quote = '<span class="quote">"</span>'
    assert value_html('{"<a>": {"&": ["</bdi>", 1]}}').replace("\n", "") == (
        '<dl class="members"><div class="nested"><dt><bdi class="text" dir="ltr">&lt;a&gt;</bdi></dt><dd>'
        '<dl class="members"><div><dt><bdi class="text" dir="ltr">&amp;</bdi></dt><dd>'
        f'<span class="text value">[{quote}<bdi>&lt;/bdi&gt;</bdi>{quote}, 1]</span>'
        "</dd></div></dl></dd></div></dl>"
    )
