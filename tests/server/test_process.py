"""The service as a process: `dev`, `init`, `serve`, health, reflection, logs and metrics."""

import json
import os
import signal
import socket
import subprocess
from pathlib import Path

import httpx
import psutil
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase
from prometheus_client.parser import text_string_to_metric_families

from aacp_protocol.v1 import signer_pb2 as pb
from aacp_protocol.v1.signer_pb2_grpc import SignerServiceStub
from tests.harness import EXECUTABLE, eventually
from tests.server.support import SUBJECT, changed, decision, open_channel, refusal


def test_health_and_reflection(service):
    with open_channel(service.profile) as channel:
        check = health_pb2_grpc.HealthStub(channel).Check
        for name in ("", "aacp_protocol.v1.SignerService"):
            request = health_pb2.HealthCheckRequest(service=name)
            eventually(
                lambda request=request: check(request).status == health_pb2.HealthCheckResponse.SERVING
            )
        names = set(ProtoReflectionDescriptorDatabase(channel).get_services())
    assert {f"aacp_protocol.v1.{name}Service" for name in ("Signer", "Key", "Caller", "Audit")} <= names


def test_only_workers_load_the_token_module(service):
    def loads_it(process):
        return any("libsofthsm2" in mapping.path for mapping in process.memory_maps())

    front = psutil.Process(service.process.pid)
    assert not loads_it(front)
    eventually(lambda: sum(map(loads_it, front.children())) == 2)


def test_logs_are_json_and_metrics_count_what_happened(deploy):
    deployment = deploy()
    message = decision()
    with open_channel(deployment.profile) as channel:
        signer = SignerServiceStub(channel)
        signer.SignEvidence(message)
        signer.BatchSignEvidence(pb.BatchSignEvidenceRequest(requests=[message, decision(decision=2)]))
        refusal(signer.SignEvidence, changed(message, decision=2))
    text = httpx.get(f"{deployment.ops_url}/metrics", trust_env=False).text
    samples = {
        (sample.name, *sorted(sample.labels.values())): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    assert samples["aacp_calls_total", "OK", "SignEvidence"] == 1
    assert samples["aacp_calls_total", "REQUEST_ID_CLOSED", "SignEvidence"] == 1
    for kind in ("confirmed", "denied", "repeated"):
        assert samples["aacp_evidence_total", *sorted([kind, "dev"])] == 1
    assert deployment.stop() == 0
    events = [json.loads(line)["event"] for line in deployment.log_text().splitlines()]
    assert "listening" in events and events[-1] == "stopped"
    for secret in (SUBJECT, "tok_8841", (deployment.dir / "pin").read_text()):
        assert secret not in text + deployment.log_text()


def dev_command(directory):
    return [EXECUTABLE, "dev", "--dir", directory, "--port", "0", "--http-port", "0", "--ops-port", "0"]


def run_dev(directory, cleanup, until="profile.toml", **options):
    (directory / "profile.toml").unlink(missing_ok=True)
    process = subprocess.Popen(dev_command(directory), **options)
    cleanup.callback(process.wait)
    cleanup.callback(process.kill)
    eventually(lambda: (directory / until).exists() or process.poll() is not None, interval=0.002)
    return process


def test_a_dev_directory_can_be_moved_and_used_again(tmp_path, cleanup):
    message, answers, directory = decision(), [], tmp_path / "dév one"
    for _ in range(2):
        process = run_dev(directory, cleanup)
        with open_channel(directory / "profile.toml") as channel:
            answers.append(SignerServiceStub(channel).SignEvidence(message))
        second = subprocess.run([EXECUTABLE, "dev", "--dir", directory], capture_output=True, text=True)
        assert second.returncode == 78 and "another `aacp-signer dev`" in second.stderr
        process.terminate()
        assert process.wait() == 0
        directory = Path(directory.rename(f"{directory} moved"))
    assert answers[0] == answers[1]


@pytest.mark.parametrize(
    ("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM), (os.killpg, signal.SIGKILL)]
)
def test_dev_interrupted_while_it_makes_the_token_starts_again(tmp_path, cleanup, send, number):
    first = run_dev(tmp_path, cleanup, until="tokens", stderr=subprocess.PIPE, start_new_session=True)
    send(first.pid, number)
    # The pipe stays open for as long as any child lives.
    assert b"Traceback" not in first.communicate(timeout=60)[1]
    run_dev(tmp_path, cleanup)
    with open_channel(tmp_path / "profile.toml") as channel:
        assert SignerServiceStub(channel).SignEvidence(decision()).jws


def test_dev_replaces_nobodys_files(tmp_path):
    (tmp_path / "tls").mkdir()
    theirs = dict.fromkeys([tmp_path / "tls/ca-key.pem", tmp_path / "profile.toml"], "the only copy")
    for path, text in theirs.items():
        path.write_text(text)
    for directory, cause in {tmp_path: "already holds profile.toml, tls", tmp_path / "C#": "SoftHSM"}.items():
        result = subprocess.run(dev_command(directory), capture_output=True, text=True, timeout=60)
        assert result.returncode == 78 and cause in result.stderr, result.stderr
    assert {path: path.read_text() for path in tmp_path.rglob("*") if path.is_file()} == theirs


def test_init_can_be_repeated_and_prints_the_key_to_pin(deploy):
    deployment = deploy(start=False)
    result = deployment.cli("init")
    assert (result.returncode, result.stdout) == (0, (deployment.dir / "trust-key.jwk").read_text())


def test_a_wrong_set_up_ends_serve_with_its_cause(deploy):
    deployment = deploy(start=False)
    original = deployment.config.read_bytes()
    (deployment.dir / "wrong-pin").write_text("0000")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        mistakes = {
            "cannot listen": {"grpc": {"listen": f"127.0.0.1:{taken.getsockname()[1]}"}},
            "run `aacp-signer init`": {"store": {"path": "elsewhere.db"}},
            "is not the key of": {"grpc": {"key": "tls/client-key.pem"}},
            "refused the PIN": {"token": {"pin_file": "wrong-pin"}},
        }
        for cause, changes in mistakes.items():
            deployment.config.write_bytes(original)
            deployment.configure(changes)
            result = deployment.cli("serve")
            assert result.returncode == 78 and cause in result.stderr, result.stderr
            assert "Traceback" not in result.stderr
