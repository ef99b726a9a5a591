import pytest
from click.testing import CliRunner

from aacp_protocol.descriptor import parse_descriptor
from aacp_protocol.request import parse_request
from aacp_signer.cli import main
from tests.protocol.samples import FLIGHT

DIGEST = parse_descriptor(FLIGHT).digest


def run(*args, input=FLIGHT):
    return CliRunner().invoke(main, args, input=input, catch_exceptions=False)


def test_digest_reads_a_file_or_standard_input(tmp_path):
    path = tmp_path / "flight.json"
    path.write_text(FLIGHT, encoding="utf-8-sig", newline="\r\n")
    assert run("digest", str(path), input="").stdout == run("digest", "-").stdout == DIGEST + "\n"


def test_request_prints_a_request_that_is_safe_on_a_terminal():
    options = ["--lifetime", "60", "--min-loa", "2", "--mode", "push", "--handoff-digest", DIGEST]
    result = run("request", "-", "--audience", "https://air.example", "--subject", "zoë\u202e", *options)
    request = parse_request(result.stdout_bytes)
    assert (request.action_digest, request.lifetime, request.subject) == (DIGEST, 60, "zoë\u202e")
    assert (request.min_loa, request.channel.modes, request.handoff_digests) == (2, ["push"], [DIGEST])
    assert "\u202e" not in result.stdout


@pytest.mark.parametrize(
    ("args", "input", "cause"),
    [
        (["digest", "-"], '{"type": "t", "n": 1e400}', "n: a number beyond"),
        (["digest", "-"], "", "empty"),
        (["digest", "no-such-file.json"], "", "No such file"),
        (["request", "-", "--audience", "", "--subject", "s"], FLIGHT, "audience: must not be empty"),
        (["request", "-", "--audience", "a", "--subject", "\udcff"], FLIGHT, "UTF-8"),
    ],
)
def test_bad_input_gets_one_line(args, input, cause):
    result = run(*args, input=input)
    assert (result.exit_code, result.stdout) == (1, "")
    assert cause in result.stderr and result.stderr.count("\n") == 1
