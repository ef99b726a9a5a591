import json
import random
import struct
from datetime import date
from types import MappingProxyType

import pytest
import rfc8785
from hypothesis import given
from hypothesis import strategies as st

from aacp_protocol import ijson
from aacp_protocol.canonical import canonical
from aacp_protocol.errors import InputError, LimitError
from tests.protocol.samples import FLIGHT, mutated, seeded

SAFE = 2**53 - 1
# Few characters, so that names collide and the awkward ones meet.
texts = st.text('a"\\[]{}:,0-\n\x7fé\ue000\ufb33\U0001f600\U00010000', max_size=5)
numbers = st.integers(-SAFE, SAFE) | st.floats(-SAFE, SAFE) | st.decimals(-1000, 1000, places=6).map(float)
values = st.recursive(
    st.none() | st.booleans() | numbers | texts,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(texts, inner, max_size=4),
    max_leaves=12,
)


@pytest.mark.parametrize("name", ["arrays", "french", "structures", "unicode", "values", "weird"])
def test_jcs_vectors(vectors, name):
    value = json.loads((vectors / "jcs/input" / f"{name}.json").read_bytes())
    assert canonical(value) == (vectors / "jcs/output" / f"{name}.json").read_bytes()


def test_jcs_number_vectors(vectors):
    lines = (vectors / "jcs/es6-numbers-10k.txt").read_text().split()
    assert len(lines) == 10_000
    for line in lines:
        bits, expected = line.split(",")
        (number,) = struct.unpack(">d", int(bits, 16).to_bytes(8))
        assert canonical(number) == expected.encode()
        if abs(number) <= SAFE:
            document = f'{{"n":{expected}}}'.encode()
            assert ijson.parse_canonical(document)[1] == document


@seeded
@given(values, st.booleans(), st.sampled_from([None, 2, "\t"]))
def test_every_reader_gives_the_form_of_rfc8785(value, ensure_ascii, indent):
    document = {"v": value}
    data = json.dumps(document, ensure_ascii=ensure_ascii, indent=indent).encode()
    expected = (document, rfc8785.dumps(document))
    assert canonical(document) == expected[1]
    assert ijson.read_carefully(data) == expected
    assert ijson.read_quickly(data) in (None, expected)
    assert ijson.parse_canonical(document) == expected


def test_fractions_of_every_size_are_quickly_read_as_rfc8785_writes_them():
    rng = random.Random(1)
    numbers = [
        float(f"{rng.uniform(1, 9):.{digits}f}e{exponent}")
        for digits in range(17)
        for exponent in range(-4, 15)
        for _ in range(30)
    ]
    document = {"v": [*numbers, 1e-4, -1e-4]}
    assert ijson.read_quickly(json.dumps(document).encode()) == (document, rfc8785.dumps(document))


def test_every_allowed_character_is_written_as_rfc8785_writes_it():
    allowed = (
        c
        for c in range(0x110000)
        if not (0xD800 <= c <= 0xDFFF or 0xFDD0 <= c <= 0xFDEF or c & 0xFFFE == 0xFFFE)
    )
    document = {"v": "".join(map(chr, allowed))}
    assert ijson.parse_canonical(document, 5_000_000)[1] == rfc8785.dumps(document)


def test_every_noncharacter_is_refused():
    for code in [
        *range(0xFDD0, 0xFDF0),
        *(plane << 16 | end for plane in range(17) for end in (0xFFFE, 0xFFFF)),
    ]:
        for document in ({"v": chr(code)}, {chr(code): 1}, json.dumps({"v": chr(code)})):
            with pytest.raises(InputError, match="noncharacter"):
                ijson.parse(document)


@pytest.mark.parametrize(
    "text",
    [
        FLIGHT,
        "\ufeff" + FLIGHT,
        '{"a": "Zürich 東京 ❤️ 😀", "b": "line\\nbreak \\"quoted\\" \\u00e9"}',
        '{"card": "4111111111111111", "ref": "ref-1234567890123456", "price": 412.50, "n": 1e2}',
        json.dumps({f"p{i}": {"value": ["[[["]} for i in range(100)}),
    ],
)
def test_everyday_documents_take_the_quick_path(text):
    assert ijson.read_quickly(text.encode()) == ijson.read_carefully(text.encode())


@pytest.mark.parametrize(
    ("literal", "expected"),
    [
        ("412.50", "412.5"),
        ("1e2", "100"),
        ("1E+2", "100"),
        ("-0.0", "0"),
        ("0e99999999999999999999999", "0"),
        ("0.1", "0.1"),
        ("1e-6", "0.000001"),
        ("0.00001", "0.00001"),
        ("0.0000001", "1e-7"),
        ("5e-324", "5e-324"),
        ("9007199254740991", "9007199254740991"),
        ("-9007199254740991.0", "-9007199254740991"),
    ],
)
def test_exact_numbers_pass(literal, expected):
    assert ijson.parse_canonical(f'{{"n": {literal}}}')[1] == f'{{"n":{expected}}}'.encode()


@pytest.mark.parametrize(
    "literal",
    ["9007199254740992", "-9007199254740992", "1e16", "1e400", "9" * 5000, "90071992547409.93", "1e-400",
     "1e-99999999999999999999999", "0.10000000000000001", "9007199254740991.4", "4e-324"],
    ids=lambda literal: literal[:30],
)  # fmt: skip
@pytest.mark.parametrize(
    ("template", "field"), [('{"n":%s}', "n"), ('{"n":[%s]}', "n[0]"), ('{"n":[1,%s]}', "n[1]")]
)
def test_numbers_that_would_round_are_refused(literal, template, field):
    with pytest.raises(InputError, match="send it as a string") as refusal:
        ijson.parse(template % literal)
    assert refusal.value.field == field
    assert literal not in str(refusal.value)


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        (b'{"a": 1, "a": 1}', "a: duplicate member"),
        (b'{"x": [{"a": 1, "\\u0061": 2}]}', r"x\[0\].a: duplicate member"),
        # The escapes give back the two quotation marks that the dropped member takes away.
        (b'{"a": 1, "a": "\\u0022\\u0022"}', "duplicate member"),
        (b'{"a": NaN}', "NaN"),
        (b'{"a": -Infinity}', "infinities"),
        (b'{"a": "\\ud800"}', "lone surrogates"),
        (b'{"\\udc00": 1}', "lone surrogates"),
        (b'{"a": "\xed\xa0\x80"}', "not UTF-8"),
        ('{"a": 1}'.encode("utf-16"), "not UTF-8"),
        (b'{"a": 1,\n}', "not JSON.* line"),
        (b'{"a": "\t"}', "control character at line 1, column 8"),
        (b"{} {}", "Extra data"),
        (b" \r\n", "empty"),
        ('{"a": "\ud800"}', "not UTF-8"),
        ({"a": float("nan")}, "NaN"),
        ({"a": 2**53}, "send it as a string"),
        ({"a": date(2030, 1, 1)}, "no date values"),
        ({"a": b"bytes"}, "no bytes values"),
        ({1: "a", "1": "b"}, "duplicate member"),
    ],
)
def test_refusals_name_their_cause(document, cause):
    with pytest.raises(InputError, match=cause):
        ijson.parse(document)


def test_any_mapping_is_read():
    assert ijson.parse(MappingProxyType({"a": MappingProxyType({"b": (1, 2.0)})})) == {"a": {"b": [1, 2]}}


@pytest.mark.parametrize("filler", ['"]]]"', '"\\"]"', '"\\\\"', "[], {}"])
def test_depth_is_limited_whatever_the_strings_hold(filler):
    def nested(depth):
        return '{"a": ' + f"[{filler}, " * (depth - 2) + "[]" + "]" * (depth - 2) + "}"

    assert ijson.read_quickly(nested(32).encode())
    for depth in (33, 2000, 20_000):
        with pytest.raises(LimitError, match="32 levels"):
            ijson.parse(nested(depth))


def test_size_is_limited():
    fitting = b'{"a":"' + b"x" * (256 * 1024 - 8) + b'"}'
    assert ijson.parse_canonical(fitting)[1] == fitting
    with pytest.raises(LimitError, match="262,144 bytes"):
        ijson.parse(fitting + b" ")


def test_names_in_errors_are_escaped_and_short():
    name = json.dumps("\x1b[2J" + "x" * 10_000)
    with pytest.raises(InputError) as refusal:
        ijson.parse(f"{{{name}: 1, {name}: 2}}")
    assert refusal.value.field == "\\u001b[2J" + "x" * 60 + "..."


def test_fuzzed_json_is_refused_by_name_or_read_alike():
    rng = random.Random(1)
    seed = '{"a":1,"b":[2.5,"\\"",{"a":"é😀"},-123456789012345],"\ufb33":{"a":null,"b":true}}'.encode()
    fragments = [
        b'"a":1,',
        b"\\u0022",
        b"\\",
        b'"',
        b"9",
        b"e9",
        b".",
        b"\\uffff",
        b"\\ud83d",
        b"\xef\xbb\xbf",
        b"[",
        "😀".encode(),
    ]
    read = 0
    for _ in range(20_000):
        data = mutated(rng, seed, fragments)
        quick = ijson.read_quickly(data)
        try:
            careful = ijson.read_carefully(data)
        except InputError:
            assert quick is None, data
        else:
            read += quick is not None
            assert quick in (None, careful), data
            assert careful[1] == rfc8785.dumps(careful[0]), data
    assert read > 1000
