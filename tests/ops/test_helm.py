import json
import os
import shutil
import subprocess
from pathlib import Path

import httpx
import pytest
import yaml

from aacp_signer.config import load_config
from tests.harness import EXECUTABLE, Deployment
from tests.ops.support import ALERTS, DASHBOARD, DEPLOY, run, sign, write_for_loopback

CHART = [DEPLOY / "helm/aacp-signer", "--values", DEPLOY / "helm/example-values.yaml"]
EVERYTHING = [
    *("--set", "secrets.crl=crl,secrets.httpTls=public,monitoring.podMonitor=true,storage.className=fast"),
    *("--set", "sidecars[0].name=daemon,sidecars[0].image=vendor,extraEnv[0].name=A,extraEnv[0].value=b"),
    *("--set", "extraVolumes[0].name=vendor,extraVolumes[0].configMap.name=vendor,podAnnotations.a=b"),
    *("--set", "extraVolumeMounts[0].name=vendor,extraVolumeMounts[0].mountPath=/etc/vendor"),
    *("--set-file", f"monitoring.rules={ALERTS},monitoring.dashboard={DASHBOARD}"),
]
SQLITE = ["--set", "replicas=1,database.url=,database.passwordSecret="]


def render(*options):
    """The objects, by kind and name."""
    documents = yaml.safe_load_all(run("helm", "template", "aacp-signer", *CHART, *options).stdout)
    return {(found["kind"], found["metadata"]["name"]): found for found in documents}


def pod(objects):
    return objects["StatefulSet", "aacp-signer"]["spec"]["template"]


def config_text(objects):
    return objects["ConfigMap", "aacp-signer"]["data"]["signer.toml"]


def projected_secrets(objects):
    """Each file of the configuration's volume that comes from a Secret: its path, and the Secret's key."""
    (volume,) = (volume for volume in pod(objects)["spec"]["volumes"] if volume["name"] == "config")
    secrets = [source["secret"] for source in volume["projected"]["sources"] if "secret" in source]
    return {item["path"]: item["key"] for secret in secrets for item in secret["items"]}


@pytest.mark.parametrize("options", [[], SQLITE, EVERYTHING], ids=["example", "sqlite", "everything"])
def test_the_chart_renders_a_configuration_that_loads(options, tmp_path):
    run("helm", "lint", "--strict", *CHART, *options)
    objects = render(*options)
    (tmp_path / "signer.toml").write_text(config_text(objects))
    config = load_config(tmp_path / "signer.toml")
    grpc, http, spec = config.grpc, config.http, pod(objects)["spec"]
    named = {grpc.certificate, grpc.key, grpc.client_ca, grpc.crl, http.certificate, http.key} - {None}
    assert named == {tmp_path / path for path in projected_secrets(objects)}

    (signer,) = spec["containers"]
    listeners = {"grpc": grpc.listen, "keys": http.listen, "ops": config.ops.listen}
    assert {port["name"]: f"0.0.0.0:{port['containerPort']}" for port in signer["ports"]} == listeners
    mounts = {mount["name"]: Path(mount["mountPath"]) for mount in signer["volumeMounts"]}
    (claim,) = objects["StatefulSet", "aacp-signer"]["spec"]["volumeClaimTemplates"]
    assert mounts.keys() == {claim["metadata"]["name"], *(volume["name"] for volume in spec["volumes"])}
    assert mounts[claim["metadata"]["name"]] == config.state_dir == config.anchor_path.parent
    assert mounts["token"] == config.token.pin_file.parent
    assert spec["terminationGracePeriodSeconds"] > config.service.drain_time + 5
    assert (("PodDisruptionBudget", "aacp-signer") in objects) == (config.store.url is not None)


def test_every_selector_finds_the_pods_and_they_are_confined():
    objects = render(*EVERYTHING)
    selectors = [
        found["spec"]["selector"] for found in objects.values() if "selector" in found.get("spec", {})
    ]
    assert len(selectors) == 6
    for selector in selectors:
        assert selector.get("matchLabels", selector).items() <= pod(objects)["metadata"]["labels"].items()
    spec = pod(objects)["spec"]
    assert spec["securityContext"]["runAsNonRoot"] and not spec["automountServiceAccountToken"]
    daemon, init = spec["initContainers"]
    assert daemon == {"name": "daemon", "image": "vendor", "restartPolicy": "Always"}
    for container in (init, *spec["containers"]):
        context = container["securityContext"]
        assert context["readOnlyRootFilesystem"] and context["capabilities"] == {"drop": ["ALL"]}
    assert objects["PrometheusRule", "aacp-signer"]["spec"] == yaml.safe_load(ALERTS.read_text())
    assert objects["ConfigMap", "aacp-signer-dashboard"]["data"]["aacp-signer.json"] == DASHBOARD.read_text()


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("database.url=", "several replicas need database.url"),
        ("database.url=postgresql://aacp:hunter2@db/aacp", "database.passwordSecret"),
        ("database.url=postgresql://db/aacp?password=hunter2", "database.passwordSecret"),
        ("secrets.token=", "secrets.token"),
        ("policy=", "policy must hold"),
        ("image=", "image must name"),
        ("replicaCount=3", "replicaCount"),
    ],
)
def test_a_mistake_is_refused_by_name(setting, cause):
    assert cause in run("helm", "template", *CHART, "--set", setting, status=1).stderr


def test_only_what_cannot_be_reloaded_restarts_the_pods():
    before = pod(render())
    assert pod(render("--set-json", f"policy={json.dumps('[issuers.shop]')}")) == before
    assert pod(render("--set-json", f"settings={json.dumps('[token]')}")) != before


def test_a_pod_starts_and_signs_as_plain_processes(deploy, postgres_url, tmp_path, cleanup):
    objects, lender = render(), deploy(start=False)
    (init,), (signer,) = pod(objects)["spec"]["initContainers"], pod(objects)["spec"]["containers"]
    secret = {"tls.crt": "server.pem", "tls.key": "server-key.pem", "ca.crt": "ca.pem"}
    for path, key in projected_secrets(objects).items():
        (tmp_path / path).parent.mkdir(exist_ok=True)
        shutil.copy(lender.dir / "tls" / secret[key], tmp_path / path)
    token = lender.settings["token"] | {"pin_file": str(lender.dir / "pin")}
    local = {"state_dir": "state", "store": {"url": postgres_url}, "token": token}
    config = write_for_loopback(tmp_path / "signer.toml", config_text(objects), local)

    def initialize(name):
        path = f"{Path(EXECUTABLE).parent}:{os.environ['PATH']}"
        env = os.environ | {"POD_NAME": name, "AACP_SIGNER_CONFIG": str(config), "PATH": path}
        command = [part.replace("/var/lib/aacp-signer", str(tmp_path / "state")) for part in init["command"]]
        return subprocess.run(command, env=env, check=True, capture_output=True, text=True).stdout

    assert initialize("aacp-signer-10") == ""
    assert json.loads(initialize("aacp-signer-0"))["kid"]
    assert initialize("aacp-signer-0") == ""

    replica = Deployment(tmp_path, config=config)
    cleanup.callback(replica.stop)
    replica.start()
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        assert httpx.get(replica.ops_url + signer[probe]["httpGet"]["path"], trust_env=False).is_success
    lender.profile = lender.profile_for("page", "spiffe://bank.example/confirmation-page")
    assert sign(lender.write_profile("pod", {"addresses": [replica.address]}))[1].jws
