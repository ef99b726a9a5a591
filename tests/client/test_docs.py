"""The documented examples run as written, and the documented errors are the real ones."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest

from aacp_client.profile import Profile, TrustedIssuer, load_profile
from aacp_client.signer import AsyncSignerClient
from aacp_protocol.reasons import Reason
from aacp_protocol.tokens import open_token

DOCS = Path(__file__).parents[2] / "docs"


def example(page, language):
    return re.search(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)[1]


def test_the_table_of_reasons_is_complete_and_right():
    rows = re.findall(
        r"^\| `(\w+)` \| `(\w+)` \| (yes|no) \| (.*) \|$", (DOCS / "integration.md").read_text(), re.M
    )
    assert rows == [(r.name, r.code.name, "yes" if r.retryable else "no", r.meaning) for r in Reason]


@pytest.mark.skipif(not shutil.which("grpcurl"), reason="grpcurl is not installed")
def test_grpcurl_signs_by_the_documented_example(service, tmp_path):
    (tmp_path / "dev").symlink_to(service.dir)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"SIGNER": service.address, "PATH": path}
    script = example("integration.md", "sh")
    done = subprocess.run(
        ["sh", "-ec", script], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert done.stdout.startswith("verified"), done.stderr


def test_the_python_example_signs(service):
    code = example("client.md", "python")
    done = subprocess.run([sys.executable, "-c", code], cwd=service.dir, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert open_token(done.stdout.splitlines()[-1]).evidence().decision == "confirmed"


def test_the_clients_page_names_every_method_and_profile_key(tmp_path):
    page = (DOCS / "client.md").read_text()
    names = [f"`{name}(" for name in vars(AsyncSignerClient) if not name.startswith("_")]
    names += [f"`{field.name}`" for field in msgspec.structs.fields(Profile) if field.name != "trust"]
    names += [f"`trust.{field.name}`" for field in msgspec.structs.fields(TrustedIssuer)]
    assert [name for name in names if name not in page] == []
    (tmp_path / "profile.toml").write_text(example("client.md", "toml"))
    assert len(load_profile(tmp_path / "profile.toml").addresses) == 2
