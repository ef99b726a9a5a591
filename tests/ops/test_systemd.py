import re
import shlex
import subprocess
from pathlib import Path

from aacp_signer.config import load_config
from tests.harness import EXECUTABLE
from tests.ops.support import DEPLOY, run

UNIT = DEPLOY / "systemd/aacp-signer.service"
SETTINGS = dict(re.findall(r"^(\w+)=(.*)", UNIT.read_text(), re.M))
PROGRAM, *ARGUMENTS = shlex.split(SETTINGS["ExecStart"])


def test_systemd_has_nothing_to_say_about_the_unit(tmp_path):
    # It insists that the program exists, and only warns of a setting that it does not know.
    (tmp_path / UNIT.name).write_text(UNIT.read_text().replace(PROGRAM, EXECUTABLE))
    said = run("systemd-analyze", "verify", tmp_path / UNIT.name).stderr
    assert UNIT.name not in said


def test_the_unit_stays_confined():
    run("systemd-analyze", "security", "--offline=true", "--threshold=15", UNIT)


def test_the_unit_fits_the_example_configuration():
    config = load_config(DEPLOY / "signer.example.toml")
    assert config.state_dir == Path("/var/lib", SETTINGS["StateDirectory"])
    assert int(SETTINGS["TimeoutStopSec"]) >= 2 * config.service.drain_time
    assert UNIT.with_suffix(".sysusers").read_text().split()[1] == SETTINGS["User"]


def test_a_wrong_pin_ends_the_units_command_with_the_status_that_is_not_restarted(deploy):
    deployment = deploy(start=False)
    (deployment.dir / "pin").write_text("not-the-pin")
    done = subprocess.run([EXECUTABLE, *ARGUMENTS[:-1], deployment.config], capture_output=True, timeout=120)
    assert b"refused the PIN" in done.stderr
    assert str(done.returncode) == SETTINGS["RestartPreventExitStatus"]
