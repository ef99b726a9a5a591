import json
import re
import subprocess
from contextlib import contextmanager, suppress

import httpx
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from aacp_protocol.reasons import Reason
from aacp_protocol.v1 import signer_pb2 as pb
from aacp_protocol.v1.signer_pb2_grpc import SignerServiceStub
from aacp_signer.dev.directory import free_ports
from tests.harness import Deployment, eventually
from tests.ops.support import ALERTS, DASHBOARD, DOCS, rules, run, sign, tool
from tests.server.support import SUBJECT, decision, open_channel, refusal

WITNESS_KEY = "witness.example+cce9f7a8+BCqJoipZIY9os9gx4+xrIAt6ZIkJ5ynBLZeTjTa/9TlF"


def scrape(deployment):
    return httpx.get(f"{deployment.ops_url}/metrics", timeout=60, trust_env=False, verify=False).text


def series(deployment):
    families = text_string_to_metric_families(scrape(deployment))
    return {(s.name, *(s.labels[k] for k in sorted(s.labels))): s.value for f in families for s in f.samples}


def dashboard_expressions():
    panels = json.loads(DASHBOARD.read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel.get("targets", ())]
    return [
        query.replace("$job", "aacp-signer").replace("$instance", ".*").replace("$__rate_interval", "1m")
        for query in queries
    ]


def selectors(expression):
    return re.findall(r"\b(?:up|(?:aacp|process)_\w+)\b(?:{[^}]*})?", expression)


@contextmanager
def prometheus(directory, deployment):
    """Yields a function that evaluates an expression, once the deployment has been scraped."""
    target = {"job_name": "aacp-signer", "static_configs": [{"targets": [deployment.ops_url[7:]]}]}
    config = {"global": {"scrape_interval": "200ms"}, "rule_files": [str(ALERTS)], "scrape_configs": [target]}
    (directory / "prometheus.yml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{free_ports(1)[0]}"
    options = [f"--web.listen-address={address}", "--config.file=prometheus.yml", "--storage.tsdb.path=data"]

    def query(expression):
        answer = api.post("/api/v1/query", data={"query": expression})
        assert answer.status_code == 200, (expression, answer.text)
        return answer.json()["data"]["result"]

    def scraped():
        assert process.poll() is None
        with suppress(httpx.TransportError, AssertionError):
            return query("count_over_time(aacp_build_info[1m]) > 1")

    with (
        httpx.Client(base_url=f"http://{address}", timeout=60, trust_env=False) as api,
        subprocess.Popen([tool("prometheus"), "--log.level=warn", *options], cwd=directory) as process,
    ):
        try:
            eventually(scraped)
            yield query
        finally:
            process.kill()


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    """Has a witness that is not there, so that a witness's series exist."""
    witness = {"url": f"http://127.0.0.1:{free_ports(1)[0]}", "key": WITNESS_KEY}
    deployment = Deployment(tmp_path_factory.mktemp("watched"), {"audit": {"witnesses": [witness]}})
    try:
        yield deployment.start()
    finally:
        deployment.stop()


def test_the_rules_pass_their_unit_tests():
    run("promtool", "check", "rules", "--lint-fatal", ALERTS)
    run("promtool", "test", "rules", ALERTS.with_name("alerts_test.yml"))


def test_each_alert_is_seen_to_fire_and_to_stay_quiet():
    cases = yaml.safe_load(ALERTS.with_name("alerts_test.yml").read_text())["tests"]
    seen = {(c["alertname"], "exp_alerts" in c) for case in cases for c in case["alert_rule_test"]}
    assert seen == {(rule["alert"], fires) for rule in rules() for fires in (True, False)}


def test_a_real_prometheus_finds_every_series_before_the_first_call(watched, tmp_path, cleanup):
    fresh = watched.replica("fresh")
    cleanup.callback(fresh.stop)
    fresh.start()
    expressions = [rule["expr"] for rule in rules()] + dashboard_expressions()
    wanted = {selector for expression in expressions for selector in selectors(expression)}
    assert len(wanted) > 40
    with prometheus(tmp_path, fresh) as query:
        # With their label matchers, so that a misspelt label or value fails too.
        assert [selector for selector in wanted if not query(selector)] == []
        eventually(lambda: not [rule["alert"] for rule in rules() if query(rule["expr"])])

        sign(fresh.profile)
        with open_channel(fresh.profile_for("stranger", "spiffe://elsewhere/x")) as channel:
            refusal(SignerServiceStub(channel).SignEvidence, decision())
        refused = next(rule["expr"] for rule in rules() if rule["alert"] == "AacpCallersRefused")
        assert eventually(lambda: query(refused))[0]["metric"]["reason"] == "UNKNOWN_CALLER"
        eventually(lambda: all(map(query, dashboard_expressions())))


def test_the_metrics_pass_promtool(watched):
    run("promtool", "check", "metrics", input=scrape(watched))


def test_refusals_count_calls_and_batch_items_alike(watched):
    before = series(watched)
    assert {key[2] for key in before if key[0] == "aacp_refusals_total"} == set(Reason.__members__)
    with open_channel(watched.profile) as channel:
        stub = SignerServiceStub(channel)
        refusal(stub.SignEvidence, decision(age=3600))
        good = decision()
        stub.BatchSignEvidence(pb.BatchSignEvidenceRequest(requests=[good, *[decision(age=3600)] * 2]))
        stub.SignEvidence(good)
    grown = {key: value - before.get(key, 0) for key, value in series(watched).items()}
    assert {
        k: n for k, n in grown.items() if n and k[0] in ("aacp_refusals_total", "aacp_evidence_total")
    } == {
        ("aacp_refusals_total", "FAILED_PRECONDITION", "DECISION_TOO_LATE"): 3,
        ("aacp_evidence_total", "confirmed", "dev"): 1,
        ("aacp_evidence_total", "repeated", "dev"): 1,
    }


def test_nothing_from_a_caller_reaches_a_label(watched):
    with open_channel(watched.profile) as channel:
        stub = SignerServiceStub(channel)
        stub.SignEvidence(decision(method="made-up", asked={"audience": "made-up"}))
        refusal(stub.SignEvidence, decision(issuer="made-up"))
    with open_channel(watched.profile_for("stranger", "spiffe://made-up/x")) as channel:
        refusal(SignerServiceStub(channel).SignEvidence, decision())
    httpx.get(f"{watched.http_url}/issuers/made-up/jwks.json", trust_env=False)
    text = scrape(watched)
    assert 'outcome="UNKNOWN_ISSUER"' in text
    for private in ("made-up", SUBJECT, "tok_8841", (watched.dir / "pin").read_text()):
        assert private not in text


def test_the_gauges_follow_keys_and_a_reload(watched):
    watched.configure({"issuers": {"shop": {"max_lifetime": "10m", "rotation": {"period": "2d"}}}})
    eventually(lambda: series(watched).get(("aacp_successor_usable", "shop")))
    now = series(watched)
    assert now["aacp_evidence_total", "denied", "shop"] == now["aacp_compromised_keys", "shop"] == 0
    until_rotation = now["aacp_next_rotation_seconds", "shop"]
    assert until_rotation + now["aacp_key_age_seconds", "shop"] == pytest.approx(2 * 86400, abs=0.01)
    assert now["aacp_key_window_end_seconds", "shop"] - until_rotation == pytest.approx(600 + 30, abs=0.01)
    assert now["aacp_certificate_lifetime_seconds", "grpc"] == (3650 + 30) * 86400
    assert now["aacp_certificate_expiry_seconds", "grpc"] == pytest.approx(3650 * 86400, abs=3600)

    assert (
        watched.cli("keys", "revoke", "--all", "--issuer", "shop", "--reason", "compromised").returncode == 0
    )
    eventually(lambda: series(watched)["aacp_compromised_keys", "shop"] == 2)


def test_a_replica_without_its_store_says_so_from_the_start(watched, cleanup):
    away = {"store": {"url": f"postgresql://aacp@127.0.0.1:{free_ports(1)[0]}/aacp"}}
    replica = watched.replica("storeless", away)
    cleanup.callback(replica.stop)
    replica.start(wait=False)
    eventually(lambda: replica.ready("/healthz"))
    now = series(replica)
    assert now["aacp_ready", "signing"] == now["aacp_ready", "keys"] == now["aacp_healthy", "store"] == 0
    assert now["aacp_store_restored",] == now["aacp_key_usable", "dev"] == 0
    assert ("aacp_key_age_seconds", "dev") not in now


def test_the_page_lists_every_metric_and_part(watched):
    page = (DOCS / "monitoring.md").read_text()
    exported = set(re.findall(r"^# TYPE (aacp_\w+)", scrape(watched), re.M))
    assert set(re.findall(r"^\| `(aacp_\w+)`", page, re.M)) == exported
    for name, *labels in series(watched):
        assert name != "aacp_healthy" or labels[0].startswith("witness") or f"`{labels[0]}`" in page
