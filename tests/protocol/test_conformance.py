import json

import msgspec
import pytest
from click.testing import CliRunner

from aacp_client.keysource import HistoryKeySource
from aacp_client.profile import TrustedIssuer
from aacp_client.verifier import (
    IssuedRequest,
    MemoryState,
    PendingLimits,
    Policy,
    Rule,
    VerificationError,
    Verifier,
)
from aacp_protocol.descriptor import parse_descriptor
from aacp_protocol.encoding import parse_time
from aacp_protocol.errors import InputError
from aacp_protocol.history import verify_history
from aacp_protocol.keys import parse_jwk
from aacp_protocol.request import parse_request
from aacp_signer.cli import main

OUTCOMES = {"verified", "absent", "invalid", "unverifiable", "mismatched", "diverted", "denied", "stale",
            "replay", "insufficient-assurance", "unexercised"}  # fmt: skip


def write(directory):
    return CliRunner().invoke(main, ["conformance", "--out", str(directory)])


@pytest.fixture(scope="module")
def kit(tmp_path_factory):
    directory = tmp_path_factory.mktemp("conformance") / "kit"
    assert write(directory).exit_code == 0
    return directory


def read(path):
    return json.loads(path.read_bytes())


def run_case(kit, case):
    """What another implementer would write, using the kit's files alone."""
    now, settings, policy, issued = parse_time(case["now"]), case["verifier"], case["policy"], case["issued"]
    issuer = TrustedIssuer(
        read(kit / "aacp-conformance.json")["issuer"], kit / "trust-key.jwk", str(kit / "key-history.jwt")
    )
    request, state = parse_request(issued["request"]), MemoryState()
    open_until = parse_time(issued["at"]) + settings["dialog-time"] + request.lifetime
    state.add(
        IssuedRequest(request, open_until, now + 3600), now=parse_time(issued["at"]), limits=PendingLimits()
    )
    if issued["closed"]:
        state.close(request.request_id)
    rule = Rule(
        min_loa=policy["min-loa"],
        methods=policy["methods"],
        require_rendering_digest=policy["require-rendering-digest"],
    )
    verifier = Verifier(
        audience=settings["audience"],
        skew=settings["skew"],
        lifetime=settings["lifetime"],
        keys=HistoryKeySource([issuer], state_dir=None, clock=lambda: now),
        state=state,
        policy=Policy(default=rule),
        clock=lambda: now,
    )
    try:
        proven = verifier.verify(
            case["evidence"], case["operation"]["descriptor"], subject=case["operation"]["subject"]
        )
    except VerificationError as error:
        return error.outcome
    assert proven.digest == case["evidence-digest"]
    return "verified"


def test_our_verifier_gives_every_stated_outcome(kit):
    cases = read(kit / "verification.json")
    assert {case["name"]: run_case(kit, case) for case in cases} == {
        case["name"]: case["outcome"] for case in cases
    }
    assert len({case["name"] for case in cases}) == len(cases)
    for format in ("jws", "cose"):
        assert {case["outcome"] for case in cases if case["format"] == format} == OUTCOMES


def test_our_parser_agrees_with_every_descriptor_case(kit):
    for case in read(kit / "descriptors.json"):
        if case["valid"]:
            assert parse_descriptor(case["json"].encode()).digest == case["action-digest"]
        else:
            with pytest.raises(InputError):
                parse_descriptor(case["json"].encode())


def test_the_plain_keys_are_those_of_the_history_and_all_public(kit):
    pinned = parse_jwk((kit / "trust-key.jwk").read_bytes())
    history = verify_history((kit / "key-history.jwt").read_bytes(), issuer_url=None, pinned=pinned)
    assert read(kit / "keys.json")["keys"] == msgspec.to_builtins(history.keys)
    assert not any('"d"' in path.read_text() for path in kit.iterdir())


def test_a_kit_replaces_a_kit_but_no_other_file(tmp_path):
    assert [write(tmp_path / "kit").exit_code for _ in range(2)] == [0, 0]
    (tmp_path / "keys.json").write_text("mine")
    result = write(tmp_path)
    assert result.exit_code == 1 and "keys.json is not part of a kit" in result.stderr
    assert (tmp_path / "keys.json").read_text() == "mine"
