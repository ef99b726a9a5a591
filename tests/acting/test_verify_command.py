"""`aacp-signer verify`, offline, with a key history in a file."""

import json
import time
from pathlib import Path

import pytest
from click.testing import CliRunner

from aacp_protocol.descriptor import parse_descriptor
from aacp_protocol.request import new_request
from aacp_protocol.tokens import token_bytes
from aacp_signer.cli import main
from tests.acting.support import AUDIENCE, PAYMENT, SoftIssuer, write_profile

ACTION = parse_descriptor(PAYMENT)


@pytest.fixture
def sign(tmp_path, monkeypatch):
    """Write the files of one verification, and return a function that writes its evidence."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("AACP_SIGNER_PROFILE", "profile.toml")
    issuer = SoftIssuer(time.time)
    write_profile(tmp_path, issuer)
    request = new_request(ACTION, audience=AUDIENCE, subject="alice\x1b[2J")
    Path("request.json").write_bytes(request.canonical())
    Path("action.json").write_text(json.dumps(PAYMENT, indent=2), encoding="utf-8-sig", newline="\r\n")

    def write(**changes):
        token = issuer.sign(request, ACTION, **changes)
        Path("evidence").write_text(f"{token}\n", encoding="utf-8-sig", newline="\r\n")
        return token

    return write


def run(*options, evidence="evidence", input=None):
    arguments = ["--request", "request.json", "--descriptor", "action.json", "--audience", AUDIENCE]
    return CliRunner().invoke(
        main, ["verify", evidence, *arguments, *options], input=input, catch_exceptions=False
    )


def verify(*options, **inputs):
    result = run(*options, **inputs)
    outcome = result.stdout.partition("\n")[0]
    assert result.exit_code == (0 if outcome == "verified" else 1)
    assert "8841" not in result.output and "\x1b" not in result.output
    return outcome


@pytest.mark.parametrize(
    ("changes", "options", "expected"),
    [
        ({}, [], "verified"),
        ({"format": "cose"}, ["--min-loa", "3"], "verified"),
        ({}, ["--min-loa", "4"], "insufficient-assurance"),
        ({}, ["--audience", "other"], "diverted"),
        ({"subject": "mallory"}, [], "mismatched"),
        ({"decision": "denied"}, [], "denied"),
        ({"age": 400}, [], "stale"),
        ({"challenge": "A" * 43}, [], "replay"),
        ({"rendering_digest": None}, [], "unexercised"),
    ],
)
def test_the_outcome_comes_first_and_decides_the_status(sign, changes, options, expected):
    sign(**changes)
    assert verify(*options) == expected


def test_standard_input(sign):
    tokens = [b"", b"\r\n", b"\xff junk", token_bytes(sign(format="cose"))]
    assert [verify(evidence="-", input=token) for token in tokens] == [
        "absent",
        "absent",
        "invalid",
        "verified",
    ]


def test_the_action_is_printed_with_sensitive_values_masked(sign):
    sign()
    output = run().stdout
    assert '"412.00"' in output and "masked" in output


@pytest.mark.parametrize("options", [[], ["--replay-db", "new/closed.db"]])
def test_a_closed_id_never_reopens(sign, options):
    sign()
    assert verify(*options, "--min-loa", "5") == "insufficient-assurance"
    assert [verify(*options), verify(*options)] == ["verified", "replay"]
    request = json.loads(Path("request.json").read_text())
    Path("request.json").write_text(json.dumps(request | {"lifetime": 99999, "challenge": "A" * 43}))
    sign(challenge="A" * 43, age=9999)
    assert verify(*options) == "replay"


def test_a_denial_closes_the_request(sign):
    sign(decision="denied")
    assert verify() == "denied"
    sign()
    assert verify() == "replay"


def test_old_evidence_is_reviewed_as_of_a_time(sign):
    sign(age=10**7)
    assert verify("--at", "confirmed-at") == verify("--at", str(int(time.time()) - 10**7 + 100)) == "verified"
    assert verify() == verify("--at", str(int(time.time()))) == "stale"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--request", "action.json"], "action.json: "),
        (["--descriptor", "missing.json"], "missing.json: No such file"),
        (["--replay-db", "request.json"], "not a database"),
        (["--request", "-", "--descriptor", "-"], "Only one input"),
        (["--at", "yesterday"], "not a time"),
    ],
)
def test_bad_input_is_named_and_uses_nothing_up(sign, options, cause):
    sign()
    result = run(*options)
    assert (result.stdout, cause in result.stderr) == ("", True)
    assert result.exit_code != 0
    assert verify() == "verified"
