import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import tomli_w
import yaml

from aacp_signer.config import load_config
from tests.harness import Deployment
from tests.ops.support import AUDIENCE, DEPLOY, ROOT, run, sign, write_for_loopback
from tests.server.support import request_id

COMPOSE = DEPLOY / "compose"
DOCKERFILE = (DEPLOY / "Dockerfile").read_text().replace("\\\n", "")


@pytest.fixture(scope="module")
def services():
    done = run("docker-compose", "-f", COMPOSE / "compose.yaml", "config", "--format", "json")
    assert done.stderr == ""
    return json.loads(done.stdout)["services"]


def mount(service, root, volumes):
    """Lay out a container's mounts under `root`: a copy for a bind, and a link for a named volume."""
    for volume in service["volumes"]:
        target = root / volume["target"].lstrip("/")
        target.parent.mkdir(parents=True, exist_ok=True)
        if volume["type"] == "bind":
            (shutil.copytree if Path(volume["source"]).is_dir() else shutil.copy)(volume["source"], target)
        else:
            (volumes / volume["source"]).mkdir(parents=True, exist_ok=True)
            target.symlink_to(volumes / volume["source"])


def as_process(service, root, volumes, database):
    mount(service, root, volumes)
    env = {name: f"{root}{path}" for name, path in service["environment"].items()}
    config = Path(env["AACP_SIGNER_CONFIG"])
    write_for_loopback(config, config.read_text(), {"store": {"url": database}})
    deployment = Deployment(root, config=config)
    deployment.env = env
    return deployment


def test_the_set_up_and_both_replicas_work_as_plain_processes(services, tmp_path, postgres_url, cleanup):
    volumes = tmp_path / "volumes"
    setup, first, second = (
        as_process(services[name], tmp_path / name, volumes, postgres_url)
        for name in ("setup", "signer-1", "signer-2")
    )
    client = volumes / "client"

    def set_up():
        command = [sys.executable, f"{setup.dir}{services['setup']['entrypoint'][1]}"]
        subprocess.run(command, env=os.environ | setup.env, check=True)
        return {path.name: path.read_bytes() for path in [*client.iterdir(), volumes / "shared/pin"]}

    made = set_up()
    for replica in (first, second):
        cleanup.callback(replica.stop)
        replica.start(wait=False)
    assert set_up() == made
    assert not list((volumes / "shared").rglob("ca-key.pem"))

    # The profiles name published ports. Each stands for the process that listens in that container's place.
    published = {}
    for name, replica in (("signer-1", first), ("signer-2", second)):
        replica.wait_until_ready()
        local = {7443: replica.address, 7480: replica.settings["http"]["listen"]}
        published |= {f"127.0.0.1:{p['published']}": local[p["target"]] for p in services[name]["ports"]}
    for path in client.glob("*.toml"):
        profile = tomllib.loads(path.read_text())
        profile["addresses"] = [published[address] for address in profile["addresses"]]
        for trusted in profile["trust"]:
            url = urlsplit(trusted["issuer_url"])
            trusted["history"] = f"http://{published[url.netloc]}{url.path}/key-history.jwt"
        path.write_text(tomli_w.dumps(profile))

    message, signed = sign(client / "front-end.toml")
    (tmp_path / "request").write_bytes(message.request_json)
    (tmp_path / "action").write_bytes(message.descriptor_json)
    first.profile = client / "front-end.toml"
    inputs = ["--request", tmp_path / "request", "--descriptor", tmp_path / "action"]
    verified = first.cli("verify", "-", *inputs, "--audience", AUDIENCE, "--min-loa", 3, input=signed.jws)
    assert verified.stdout.startswith("verified"), verified.stderr

    assert first.stop() == 0
    with first.client() as front_end:
        assert front_end.get_outcome(request_id(message)).token == signed.jws
    first.profile = client / "auditor.toml"
    for command in (["export", "--out", tmp_path / "log"], ["verify", tmp_path / "log"]):
        done = first.cli("audit", *command)
        assert done.returncode == 0, done.stderr
    assert all((volumes / anchor / "position.json").exists() for anchor in ("anchor-1", "anchor-2"))


def test_the_ports_and_paths_are_the_configurations(services):
    config = load_config(COMPOSE / "config/signer.toml")
    (job,) = yaml.safe_load((COMPOSE / "prometheus.yml").read_text())["scrape_configs"]
    replicas = [name for name in services if name.startswith("signer")]
    assert job["static_configs"] == [{"targets": [f"{name}:{config.ops.listen.port}" for name in replicas]}]
    assert config.ops.listen.host == "0.0.0.0"
    for name in replicas:
        service = services[name]
        assert {port["target"] for port in service["ports"]} == {
            config.grpc.listen.port,
            config.http.listen.port,
        }
        assert f":{config.ops.listen.port}/readyz" in service["healthcheck"]["test"][-1]
        assert config.store.url.partition("host=")[2] in [volume["target"] for volume in service["volumes"]]


def test_nothing_is_published_beyond_loopback_and_every_bound_file_exists(services):
    for service in services.values():
        assert all(port["host_ip"] == "127.0.0.1" for port in service.get("ports", ()))
        assert all(Path(v["source"]).exists() for v in service["volumes"] if v["type"] == "bind")


def test_prometheus_takes_its_configuration(services, tmp_path):
    mount(services["prometheus"], tmp_path, tmp_path / "volumes")
    checked = run("promtool", "check", "config", tmp_path / "etc/prometheus/prometheus.yml")
    assert "1 rule files found" in checked.stdout


def test_the_image_gets_what_the_wheel_needs_and_nothing_else():
    copied = {
        name for line in re.findall(r"^COPY (?!--)(.*) \S+$", DOCKERFILE, re.M) for name in line.split()
    }
    assert all((ROOT / name).exists() for name in copied)
    sent = re.findall(r"^!(.*)", (DEPLOY / "Dockerfile.dockerignore").read_text(), re.M)
    assert {name.split("/")[0] for name in copied} == set(sent)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    packages = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
    assert {project["project"]["readme"], *(package.split("/")[0] for package in packages)} <= copied


def test_the_image_is_not_root_and_installs_from_the_lock_only():
    installs = re.findall(r"pip[^&\n]* install [^&\n]*", DOCKERFILE)
    assert len(installs) == 3
    assert all("--require-hashes" in install or "--no-index" in install for install in installs)
    targets = re.split(r"^FROM base .*$", DOCKERFILE, flags=re.M)[1:]
    assert [re.findall(r"^USER (.*)", target, re.M) for target in targets] == [["10001:10001"]] * 2
