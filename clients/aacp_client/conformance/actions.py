"""Descriptor cases: JSON texts that must be accepted, and texts that must be refused."""

from typing import Any

from aacp_protocol.descriptor import parse_descriptor
from aacp_protocol.rendering import render

FLIGHT = """{"type": "flight_booking", "actions": ["book"], "locations": ["https://air.example/bookings"],
 "effect": "financial", "reversible": false, "expires": "2030-01-02T00:00:00Z",
 "parameters": {
  "flight": {"value": "XY42", "confirm": true, "render": {"label": "Flight"}},
  "price": {"value": {"amount": "412.00", "currency": "USD"}, "confirm": true,
            "render": {"label": "Total price", "value-label": "USD 412.00", "format": "currency"}},
  "card": {"value": "tok_8841", "confirm": true, "render": {"label": "Card", "sensitive": true}},
  "seat": {"value": "window"}}}"""


def _showing(value: str, hints: str = '"label": "V"') -> str:
    parameter = f'{{"value": {value}, "confirm": true, "render": {{{hints}}}}}'
    return f'{{"type": "t", "parameters": {{"v": {parameter}}}}}'


def _nested(depth: int) -> str:
    return f'{{"type": "t", "deep": {"[" * (depth - 1)}{"]" * (depth - 1)}}}'


_ACCEPTED = {
    "smallest": '{"type": "t"}',
    "flight": FLIGHT,
    "flight-with-bom-and-crlf": "\ufeff" + FLIGHT.replace("\n", "\r\n"),
    "type-specific-members": (
        '{"type": "payment_initiation", "instructedAmount": {"currency": "EUR", "amount": "123.50"},'
        ' "creditorAccount": {"iban": "DE02100100109307118603"}, "reversible": true}'
    ),
    "string-412": _showing('"412"'),
    "number-412": _showing("412"),
    "numbers": _showing("[412.50, 1e2, -0, 0.000001, 1e-7, 0.1, 9007199254740991, -9007199254740991]"),
    "nested-value": _showing('{"b": [1, {"c": null}, [], {}], "a": "x, y: z", "": false}'),
    "lying-value-label": _showing("4120", '"label": "Price", "value-label": "412", "description": "In USD"'),
    "markup": _showing('"<a href=\\"https://x.example\\">pay</a>"', '"label": "<b>To</b> & \\"from\\""'),
    "controls": _showing(r'"a\nb\tc\u0000\u001b[2J\u007f\u0085"', r'"label": "one\r\ntwo"'),
    "bidirectional-override": _showing(r'"\u202e214"', r'"label": "\u2066L\u2069"'),
    "typed-escape": _showing(r'"\\u202e214"', r'"label": "\\n"'),
    "invisible": _showing(r'"a\u200bb\u00a0c\ufe0f\udb40\udc41"'),
    "not-normalized": _showing(r'["Z\u00fcrich", "Zu\u0308rich", "\u6771\u4eac", "\ud83d\ude00"]'),
    "utf-16-member-order": r'{"type": "t", "\ufb33": 1, "\ud83d\ude00": {"\ufb33": 2, "\ud83d\ude00": 3}}',
    "deepest": _nested(32),
}

_REFUSED = {
    "not-an-object": '["type"]',
    "no-type": '{"actions": ["book"]}',
    "duplicate-member": '{"type": "t", "amount": 1, "amount": 2}',
    "duplicate-member-escaped": r'{"type": "t", "a": 1, "\u0061": 1}',
    "lone-surrogate": _showing(r'"\ud800"'),
    "noncharacter": _showing(r'"\uffff"'),
    "not-a-number": _showing("NaN"),
    "integer-too-large": _showing("9007199254740992"),
    "exponent-too-large": _showing("1e16"),
    "fraction-that-rounds": _showing("90071992547409.93"),
    "fraction-that-vanishes": _showing("1e-400"),
    "parameter-without-value": '{"type": "t", "parameters": {"v": {"confirm": false}}}',
    "confirm-without-label": _showing("1", ""),
    "reversible-not-boolean": '{"type": "t", "reversible": 0}',
    "expires-without-zone": '{"type": "t", "expires": "2030-01-01T00:00:00"}',
    "trailing-text": '{"type": "t"} {}',
    "too-deep": _nested(33),
}


def descriptor_cases() -> list[dict[str, Any]]:
    accepted = [
        {"name": name, "json": text, "valid": True} | _derived(text) for name, text in _ACCEPTED.items()
    ]
    return accepted + [{"name": name, "json": text, "valid": False} for name, text in _REFUSED.items()]


def _derived(text: str) -> dict[str, Any]:
    descriptor = parse_descriptor(text)
    rendering = render(descriptor)
    return {
        "canonical": descriptor.canonical.decode(),
        "action-digest": descriptor.digest,
        "rendering": rendering.canonical().decode(),
        "rendering-digest": rendering.digest(),
    }
