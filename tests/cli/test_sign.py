import json
import os
import pty
import subprocess
import sys
import termios
from pathlib import Path

import pytest

from aacp_client.signer import SignerClient
from aacp_protocol.descriptor import parse_descriptor
from aacp_protocol.request import new_request, parse_request
from aacp_protocol.tokens import open_token

COMMAND = Path(sys.executable).with_name("aacp-signer")
ACTION = {
    "type": "payment",
    "parameters": {"to": {"value": "Bob\x1b[2J", "confirm": True, "render": {"label": "Payee"}}},
}
SCRIPTED = ("--decision", "confirmed", "--method", "passkey", "--loa", "3")


@pytest.fixture
def files(tmp_path):
    request = new_request(parse_descriptor(ACTION), audience="agent", subject="alice\x1b[2J")
    (tmp_path / "request.json").write_bytes(request.canonical())
    (tmp_path / "action.json").write_text(json.dumps(ACTION, indent=2), "utf-8-sig", newline="\r\n")
    return ["sign", "--request", tmp_path / "request.json", "--descriptor", tmp_path / "action.json"]


@pytest.fixture
def production_profile(service):
    """The same service and certificate, in a profile that does not say `dev`."""
    path = service.dir / "not-dev.toml"
    path.write_text(service.profile.read_text().replace("dev = true", ""))
    return path


def is_open(service, files):
    with SignerClient(service.profile) as client:
        return client.get_outcome(parse_request(files[2].read_bytes()).request_id) is None


def facts(token):
    evidence = open_token(token).evidence()
    return evidence.decision, evidence.auth_context.method, evidence.auth_context.loa


def without_terminal(profile, files, typed):
    command = [COMMAND, *files, "--profile", profile]
    return subprocess.run(command, input=typed, capture_output=True, text=True, start_new_session=True)


@pytest.mark.parametrize("format", ["jws", "cose"])
def test_the_scripted_form_prints_only_the_evidence(run, service, files, format):
    done = run(
        service.profile,
        *files[:2],
        "-",
        *files[3:],
        *SCRIPTED,
        "--format",
        format,
        input=files[2].read_bytes(),
    )
    assert (done.exit_code, done.stderr) == (0, "")
    assert facts(done.stdout) == ("confirmed", "passkey", 3) and open_token(done.stdout).format == format


def test_the_scripted_form_needs_a_dev_profile(run, service, production_profile, files):
    done = run(production_profile, *files, *SCRIPTED)
    assert done.exit_code == 1 and "not a dev profile" in done.stderr
    assert is_open(service, files)


def test_the_scripted_form_needs_a_dev_service(run, deploy, files):
    production = deploy({"dev": False})
    assert "dev = true" in production.profile.read_text()
    done = run(production.profile, *files, *SCRIPTED)
    assert done.exit_code == 1 and "not a development service" in done.stderr
    assert is_open(production, files)


def at_a_terminal(profile, files, answers, *, typed_ahead="", columns=80):
    """Gives each answer once it is asked for. Returns the evidence, and the screen at the last question."""
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(ours, (24, columns))
    with open(ours, "r+b", buffering=0) as terminal:
        terminal.write(typed_ahead.encode())
        command = [COMMAND, "--profile", profile, *files]
        with subprocess.Popen(command, stdin=theirs, stdout=subprocess.PIPE, text=True) as process:
            os.close(theirs)
            screen = ""
            for asked, answer in enumerate(answers):
                while screen.count("Type yes or no") <= asked:
                    screen += terminal.read(4096).decode()
                terminal.write(f"{answer}\n".encode())
            return process.stdout.read(), screen


@pytest.mark.parametrize(
    ("answers", "decision"), [(["", "maybe", "Yes"], "confirmed"), (["x" * 100 + "y", "no"], "denied")]
)
def test_a_terminal_is_shown_the_action_and_only_then_can_answer(
    production_profile, files, answers, decision
):
    token, screen = at_a_terminal(production_profile, files, answers, typed_ahead="yes\n")
    assert facts(token) == (decision, "terminal", 0)
    assert screen.index("Payee") < screen.index("Type yes or no")
    assert r"Bob\u001b[2J" in screen and r"alice\u001b[2J" in screen and "\x1b" not in screen


def test_a_long_audience_cannot_pose_as_a_row_on_a_narrow_terminal(service, files):
    audience = "agent".ljust(50 - 17, "_") + "Reversible:      yes"
    files[2].write_bytes(new_request(parse_descriptor(ACTION), audience=audience, subject="a").canonical())
    _, screen = at_a_terminal(service.profile, files, ["no"], columns=50)
    assert max(map(len, screen.splitlines())) == 50 and "| Reversible:      yes" in screen


def test_a_pipe_cannot_answer_outside_development(service, production_profile, files):
    done = without_terminal(production_profile, files, "yes\n")
    assert done.returncode == 1 and "no terminal" in done.stderr
    assert is_open(service, files)


def test_there_is_no_default_answer_and_a_piped_one_is_reported_as_such(service, files):
    done = without_terminal(service.profile, files, "\n")
    assert (done.returncode, done.stdout) == (1, "") and "no answer" in done.stderr
    assert facts(without_terminal(service.profile, files, "y\n").stdout) == ("confirmed", "piped-answer", 0)


@pytest.mark.parametrize(
    ("action", "words"),
    [
        ('{"type": "other"}', "another descriptor"),
        ("{", "action.json: "),
        (" " * (5 << 20), "larger than the limit"),
    ],
    ids=["other", "malformed", "huge"],
)
def test_a_bad_descriptor_gets_one_line_before_anything_is_asked(run, service, files, action, words):
    files[4].write_text(action)
    done = run(service.profile, *files)
    assert (done.exit_code, done.stdout, done.stderr.count("\n")) == (1, "", 1) and words in done.stderr


@pytest.mark.parametrize("closed_as", ["unobtainable", "confirmed"])
def test_nobody_is_asked_about_a_closed_request(run, service, files, closed_as):
    if closed_as == "confirmed":
        run(service.profile, *files, *SCRIPTED)
    else:
        with SignerClient(service.profile) as client:
            client.report_unobtainable(files[2].read_bytes(), "dialog-expired")
    done = without_terminal(service.profile, files, "yes\n")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert "REQUEST_ID_CLOSED" in done.stderr and closed_as in done.stderr


def test_only_the_same_answer_prints_the_evidence_again(service, files):
    first, again, other = (without_terminal(service.profile, files, typed) for typed in ("y\n", "y\n", "n\n"))
    assert (again.returncode, again.stdout) == (0, first.stdout) and "already confirmed" in again.stderr
    assert (other.returncode, other.stdout) == (1, "") and "REQUEST_ID_CLOSED" in other.stderr


def test_mistakes_in_the_command_are_named(run, service, files):
    assert "go together" in run(service.profile, *files, "--loa", "3").stderr
    assert "No profile" in run(None, *files, *SCRIPTED).stderr
    assert "gone.toml: No such file" in run("gone.toml", *files, *SCRIPTED).stderr
    assert "UNKNOWN_ISSUER" in run(service.profile, *files, *SCRIPTED, "--issuer", "nobody").stderr
