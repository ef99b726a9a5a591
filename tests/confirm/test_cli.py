"""`aacp-signer confirm`, and its configuration."""

import datetime
import json
import ssl
import sys
import time

import pytest
from click.testing import CliRunner
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from aacp_confirm.config import load_config
from aacp_confirm.notices import Notifier
from aacp_protocol.errors import InputError
from aacp_signer.cli import main
from aacp_signer.dev.directory import free_ports
from tests.confirm.rig import AUDIENCE, BOOKING, Agent, User, submission

BASICS = 'public_url = "https://confirm.example.com"\nprofile = "profile.toml"\ndatabase = "confirm.db"\n'


def run(config, *arguments):
    environment = {"AACP_CONFIRM_CONFIG": str(config)}
    return CliRunner().invoke(
        main, ["confirm", *map(str, arguments)], env=environment, catch_exceptions=False
    )


@pytest.fixture
def cli(site):
    def succeed(*arguments):
        result = run(site.path, *arguments)
        assert result.exit_code == 0, result.stderr
        return result.stdout.strip()

    return succeed


def test_from_credentials_to_a_verified_archive(site, service, cli, tmp_path):
    agent = Agent(site, "Travel", cli("agent", "add", "Travel", "--audience", AUDIENCE))
    user = User(site, "traveller")
    link = cli("user", "enrol", "traveller", "--return-url", "https://portal.example/done")
    assert user.enrol(link).json() == {"next": "https://portal.example/done"}
    asked = agent.ask("traveller")
    user.press("Accept", asked)
    evidence = agent.outcome(asked)["evidence"]

    assert asked["request-id"] in cli("archive", "list", "--subject", "traveller")
    record = json.loads(cli("archive", "show", asked["request-id"].upper()))
    assert (record["agent"], record["descriptor"], record["evidence"]) == ("Travel", BOOKING, evidence)

    out = tmp_path / "case"
    cli("archive", "export", asked["request-id"], "--out", out)
    documents = ["--request", out / "request.json", "--descriptor", out / "descriptor.json"]
    verified = service.cli("verify", out / "evidence.txt", *documents, "--audience", AUDIENCE)
    assert verified.stdout.startswith("verified"), verified.stderr
    proven = service.cli("audit", "prove", out / "evidence.txt", *documents[2:], "--out", out / "proof")
    assert proven.returncode == 0 and "XY42" in proven.stdout, proven.stderr
    assert "exists" in run(site.path, "archive", "export", asked["request-id"], "--out", out).stderr

    assert site.config.database.stat().st_mode & 0o077 == 0
    stored = b"".join(path.read_bytes() for path in site.directory.glob("confirm.db*"))
    assert b"traveller" in stored
    assert not any(s.encode() in stored for s in (agent.token, link[-43:], user.http.cookies["aacp-confirm"]))


def test_rotating_a_token_keeps_the_agents_requests(site, cli, agent, user):
    asked = agent.ask(user.subject)
    renewed = Agent(site, agent.name, cli("agent", "rotate", agent.name))
    assert agent.post(submission(user.subject)).status_code == 401
    assert renewed.poll(asked) == asked


def test_removing_an_agent_ends_its_requests_and_a_namesake_inherits_none(site, cli, agent, user):
    asked = agent.ask(user.subject)
    assert agent.name in cli("agent", "list")
    cli("agent", "remove", agent.name)
    assert agent.post(submission(user.subject)).status_code == 401
    assert "Accept" not in user.buttons(asked["url"])
    assert site.agent(agent.name).http.get(f"/v1/confirmations/{asked['request-id']}").status_code == 404


def test_removing_a_user_ends_their_requests(cli, agent, user):
    asked = agent.ask(user.subject)
    cli("user", "remove", user.subject)
    assert agent.reason(asked) == "user-unreachable"
    assert user.subject not in cli("user", "list")


def test_a_passkey_whose_id_begins_with_a_dash_can_be_removed(site, cli):
    user = site.user(raw_id=b"\xf8" + bytes(15))
    assert user.passkey.id.startswith("-") and user.passkey.id in cli("user", "list")
    cli("user", "remove-passkey", user.passkey.id)
    assert {"subject": user.subject, "passkeys": [], "addresses": {}} in json.loads(
        cli("user", "list", "--json")
    )


def test_listings_escape_foreign_text(cli, agent):
    agent.ask("a\x1b[2J\nb")
    assert "a\\u001b[2J\\nb" in cli("archive", "list")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["user", "remove", "nobody"], "no user has that subject"),
        (["user", "remove-passkey", "none"], "no passkey has that id"),
        (["user", "enrol", " "], "subject: must not be empty"),
        (["user", "enrol", "a", "--return-url", "javascript:alert(1)"], "must be an https URL"),
        (["user", "set-address", "a", "sms", "1"], "no such channel"),
        (["agent", "rotate", "nobody"], "no agent has that name"),
        (["archive", "show", "7"], "must be a version 4 UUID"),
    ],
)
def test_a_mistake_is_named(site, arguments, cause):
    result = run(site.path, *arguments)
    assert result.exit_code == 1 and cause in result.stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (BASICS + "dialog_tiem = 5", "dialog_tiem"),
        (BASICS + "[limits]\nper_hour = 5", "per_hour"),
        (BASICS + "dialog_time = 0", "dialog_time"),
        (BASICS + "retention_days = nan", "retention_days"),
        (BASICS + '[listen]\nhost = "0.0.0.0"', "insecure_plain_http"),
        (BASICS + '[listen]\ncertificate = "c.pem"', "`key`"),
        (BASICS + '[channels.sms]\nurl = "http://sms.example"\nsecret_file = "s"', "https"),
        (BASICS.replace("https", "http"), "https"),
        (BASICS.replace(".com", ".com/path"), "origin"),
        (BASICS.replace("confirm.example.com", "127.0.0.1"), "host name"),
        (BASICS.replace("confirm.db", "confirm.toml"), "not a database"),
    ],
)
def test_a_bad_configuration_is_refused_by_name(tmp_path, text, cause):
    (tmp_path / "confirm.toml").write_text(text)
    result = run(tmp_path / "confirm.toml", "user", "list")
    assert result.exit_code == 1 and cause in result.stderr


def test_a_configuration_is_read_as_editors_save_it_and_browsers_spell_it(tmp_path):
    text = BASICS.replace("https://confirm.example.com", "HTTPS://Confirm.Example.com:443/")
    (tmp_path / "confirm.toml").write_text(text, "utf-8-sig", newline="\r\n")
    config = load_config(tmp_path / "confirm.toml")
    assert (config.origin, config.rp_id) == ("https://confirm.example.com", "confirm.example.com")
    assert config.database == tmp_path / "confirm.db"


def test_serve_says_how_to_get_the_missing_extra(site, monkeypatch):
    monkeypatch.setitem(sys.modules, "webauthn", None)
    result = run(site.path, "serve")
    assert result.exit_code == 1 and "pip install '.[confirm]'" in result.stderr


def test_serve_names_what_stops_it(site, new_site, service, tmp_path):
    (tmp_path / "secret").write_text("short")
    weak = {"sms": {"url": "http://127.0.0.1:1", "secret_file": str(tmp_path / "secret")}}
    for broken, cause in ((site, "in use"), (new_site(channels=weak), "openssl rand")):
        result = service.cli("confirm", "serve", "--config", broken.path)
        assert result.returncode == 1 and cause in result.stderr and "Traceback" not in result.stderr


@pytest.mark.parametrize("name", ["missing.pem", "secret"])
def test_a_gateways_unusable_ca_is_named(new_site, tmp_path, name):
    (tmp_path / "secret").write_text("A" * 44)
    channel = {
        "url": "https://localhost",
        "secret_file": str(tmp_path / "secret"),
        "ca": str(tmp_path / name),
    }
    with pytest.raises(InputError, match=f"{name}.*gateway's CA"):
        Notifier(new_site(channels={"sms": channel}).config, time.time)


def test_over_tls_the_cookie_is_secure_and_bound_to_the_host(new_site, tmp_path):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=localhost")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), False)
    pem, port = tmp_path / "tls.pem", free_ports(1)[0]
    pem.write_bytes(
        certificate.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
        + key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
    )
    listen = {"port": port, "certificate": str(pem), "key": str(pem)}
    site = new_site(public_url=f"https://localhost:{port}", listen=listen).start()
    headers = site.client(verify=ssl.create_default_context(cafile=pem)).get("/").headers
    assert headers["set-cookie"].startswith("__Host-") and "Secure" in headers["set-cookie"]
    assert "max-age" in headers["strict-transport-security"]
