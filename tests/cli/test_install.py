"""The package works when it is installed outside the checkout."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PACKAGES = "aacp_protocol, aacp_signer, aacp_client, aacp_confirm"


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def pip(*arguments):
    return call(sys.executable, "-m", "pip", "--disable-pip-version-check", *arguments)


def copy_of_the_tree(directory):
    """A repository of what would be committed, so that the test also runs on unsaved work."""
    for name in ("proto", "server", "clients"):
        shutil.copytree(ROOT / name, directory / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, directory)
    git = (
        "git",
        "-C",
        directory,
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@localhost",
        "-c",
        "commit.gpgsign=false",
    )
    for arguments in (("init",), ("add", "."), ("commit", "--no-verify", "-m", "Copy")):
        call(*git, *arguments)
    return directory


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_dev_sign_and_verify_work_from_an_installation(tmp_path, source):
    tree, home = copy_of_the_tree(tmp_path / "tree"), tmp_path / "elsewhere"
    call(sys.executable, "-m", "venv", "--without-pip", home / ".venv")
    python = home / ".venv/bin/python"
    # The dependencies are borrowed, which needs no network. A directory named in a .pth file is not
    # searched for further .pth files, so the editable install of the checkout stays out of sight.
    site = Path(call(python, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))").strip())
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    offline = ("--no-deps", "--no-index", "--no-build-isolation")
    target = f"git+{tree.as_uri()}"
    if source == "wheel":
        pip("wheel", *offline, "--wheel-dir", tmp_path, tree)
        [target] = tmp_path.glob("*.whl")
    call(python, "-m", "pip", "install", *offline, "--ignore-installed", "--no-compile", target)
    shutil.rmtree(tree)

    places = call(python, "-c", f"import {PACKAGES}\nfor p in {PACKAGES}: print(p.__file__)", cwd=home)
    assert [Path(place).parents[1] for place in places.splitlines()] == [site] * 4
    # The demo runs dev, request, sign and verify from the .venv beside it, and checks each result.
    (home / "scripts").mkdir()
    demo = shutil.copy(ROOT / "scripts/demo.sh", home / "scripts")
    assert "Every result was as expected." in call(demo, cwd=home, env=os.environ | {"PYTHONPATH": ""})


def test_the_locks_name_no_host_or_path():
    for lock in ("build", "dev", "runtime"):
        text = (ROOT / "requirements" / f"{lock}.txt").read_text()
        assert "--hash=sha256:" in text and "/" not in text
