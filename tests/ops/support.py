import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest
import tomli_w
import yaml

from aacp_protocol.v1.signer_pb2_grpc import SignerServiceStub
from aacp_signer.dev.directory import free_ports, softhsm_module
from tests.harness import merged
from tests.server.support import decision, open_channel

ROOT = Path(__file__).resolve().parents[2]
DEPLOY, DOCS = ROOT / "deploy", ROOT / "docs"
ALERTS = DEPLOY / "prometheus/alerts.yml"
DASHBOARD = DEPLOY / "grafana/dashboard.json"
# The one that the example configurations allow.
AUDIENCE = "https://payments.bank.example"


def tool(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed; `make test` installs it")


def run(name, *args, status=0, **options):
    done = subprocess.run([tool(name), *map(str, args)], capture_output=True, text=True, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def rules():
    return [rule for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]]


def write_for_loopback(path, text, changes):
    """Write a container's configuration with what must differ outside one: ports, module and `changes`."""
    ports = zip(("grpc", "http", "ops"), free_ports(3), strict=True)
    local = {section: {"listen": f"127.0.0.1:{port}"} for section, port in ports}
    settings = merged(tomllib.loads(text), local | {"token": {"module": softhsm_module()}})
    path.write_text(tomli_w.dumps(merged(settings, changes)))
    return path


def sign(profile):
    """Has a new decision signed, and returns the request sent and the response."""
    message = decision(asked={"audience": AUDIENCE})
    with open_channel(profile) as channel:
        return message, SignerServiceStub(channel).SignEvidence(message, timeout=30)
