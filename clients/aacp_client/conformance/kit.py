"""Builds the cases and writes the kit's files."""

import json
from pathlib import Path
from typing import Any, get_args

import msgspec

from aacp_client.conformance.actions import FLIGHT, descriptor_cases
from aacp_client.conformance.forgery import make_token
from aacp_client.conformance.scenarios import DIALOG_TIME, LIFETIME, SCENARIOS, SKEW, KeyName, Scenario
from aacp_client.conformance.throwaway import ThrowawayKey
from aacp_protocol.descriptor import parse_descriptor
from aacp_protocol.encoding import format_time, parse_time
from aacp_protocol.errors import InputError
from aacp_protocol.evidence import AuthContext, Evidence, Format
from aacp_protocol.history import sign_history
from aacp_protocol.keys import Revocation
from aacp_protocol.names import RENDERING_VERSION, VERSION
from aacp_protocol.rendering import render
from aacp_protocol.request import new_request
from aacp_protocol.tokens import open_token, token_text

_MANIFEST = "aacp-conformance.json"
_ISSUER_URL = "https://signer.example/issuers/conformance"
_AUDIENCE = "https://air.example"
_SUBJECT = "user:zo\u00eb"
_CONFIRMED_AT = int(parse_time("2030-01-01T12:00:00Z"))
_DAY = 24 * 3600
_POLICY = {"min-loa": 0, "methods": None, "require-rendering-digest": True}

_Keys = dict[KeyName, ThrowawayKey]


def write_kit(directory: Path) -> dict[str, int]:
    """Write the kit, replacing an earlier one but no other files. Return the number of cases by file."""
    keys = _make_keys()
    cases = {
        "descriptors.json": descriptor_cases(),
        "verification.json": [_case(each, format, keys) for each in SCENARIOS for format in get_args(Format)],
    }
    counts = {name: len(listed) for name, listed in cases.items()}
    manifest = {
        "version": VERSION,
        "rendering-version": RENDERING_VERSION,
        "issuer": _ISSUER_URL,
        "cases": counts,
    }
    files = {name: _json(value) for name, value in {_MANIFEST: manifest, **cases}.items()} | _key_files(keys)
    if not (directory / _MANIFEST).exists():
        for name in files:
            if (directory / name).exists():
                raise InputError(f"{directory / name} is not part of a kit; choose another directory")
    directory.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (directory / name).write_text(text + "\n", encoding="ascii")
    return counts


def _make_keys() -> _Keys:
    at, born = _CONFIRMED_AT, _CONFIRMED_AT - _DAY
    return {
        "ES256": ThrowawayKey("ES256", nbf=born),
        "EdDSA": ThrowawayKey("EdDSA", nbf=born),
        "retired": ThrowawayKey(nbf=born, exp=at + 5, revoked=Revocation(at + 5, "superseded")),
        "closing": ThrowawayKey(nbf=born, exp=at),
        "ended": ThrowawayKey(nbf=born, exp=at - 1),
        "future": ThrowawayKey(nbf=at + 1),
        "compromised": ThrowawayKey(nbf=born, revoked=Revocation(at + 5, "compromised", since=at + 1)),
        "stranger": ThrowawayKey(),
    }


def _key_files(keys: _Keys) -> dict[str, str]:
    listed = [key.jwk for name, key in keys.items() if name != "stranger"]
    trust = ThrowawayKey()
    history = sign_history(
        issuer_url=_ISSUER_URL,
        keys=listed,
        sequence=(1, 1),
        endorsements=[],
        trust_key=trust.jwk,
        now=_CONFIRMED_AT + 5,
        lifetime=_DAY,
        sign=trust.sign,
    )
    return {
        "keys.json": _json({"keys": listed}),
        "trust-key.jwk": _json(trust.jwk),
        "key-history.jwt": history,
    }


def _case(scenario: Scenario, format: Format, keys: _Keys) -> dict[str, Any]:
    descriptor = parse_descriptor(json.loads(FLIGHT) | dict(scenario.descriptor))
    request = new_request(
        descriptor, audience=_AUDIENCE, subject=_SUBJECT, lifetime=LIFETIME, **scenario.request
    )
    good = Evidence.for_request(
        request,
        decision="confirmed",
        confirmed_at=format_time(_CONFIRMED_AT),
        auth_context=AuthContext("passkey", 3),
        rendering_digest=render(descriptor).digest(),
    )
    evidence = msgspec.structs.replace(good, **scenario.evidence)
    token = make_token(evidence, keys[scenario.key], format, scenario.flaw)
    return {
        "name": f"{scenario.name}.{format}",
        "description": scenario.description,
        "format": format,
        "now": format_time(_CONFIRMED_AT + scenario.now),
        "verifier": {"audience": _AUDIENCE, "skew": SKEW, "dialog-time": DIALOG_TIME, "lifetime": LIFETIME},
        "policy": _POLICY | dict(scenario.policy),
        "issued": {
            "request": request,
            "at": format_time(_CONFIRMED_AT + scenario.issued_at),
            "closed": scenario.closed,
        },
        "operation": {"descriptor": descriptor.value | dict(scenario.operation), "subject": _SUBJECT},
        "evidence": None if scenario.flaw == "missing" else token_text(token),
        "evidence-digest": None if scenario.flaw else open_token(token).digest,
        "outcome": scenario.outcome,
        "step": scenario.step,
    }


def _json(value: Any) -> str:
    return json.dumps(msgspec.to_builtins(value), indent=2)
