"""keys, trust, callers and whoami."""

import json
import time

import pytest

from aacp_client.signer import SignerClient
from aacp_protocol.encoding import parse_time
from aacp_protocol.history import follow_endorsements
from aacp_protocol.keys import parse_jwk
from aacp_protocol.v1.keys_pb2 import Key, ListKeysResponse
from aacp_signer.cli import keys as keys_command
from aacp_signer.cli.keys import revoke
from aacp_signer.cli.timeline import timeline

DAY = 86_400


def output(done):
    assert done.exit_code == 0, done.stderr
    return done.stdout


def keys_by_state(run, deployment):
    listing = json.loads(output(run(deployment.profile, "keys", "list", "--json")))
    return {key["state"]: key for key in listing["keys"]}


def test_rotate_waits_for_the_lead_time_and_revoke_says_when_the_history_lags(run, deploy):
    own = deploy({"issuers": {"dev": {"rotation": {"lead_time": 3, "cache_time": 1}}}})
    output(run(own.profile, "keys", "rotate", "--now", "--force"))
    successor = keys_by_state(run, own)["prepared"]["kid"]

    assert output(run(own.profile, "keys", "rotate")) == f"{successor}\n"
    active = keys_by_state(run, own)["active"]
    assert active["kid"] == successor
    assert parse_time(active["activate_time"]) - parse_time(active["publish_time"]) >= 3

    # With the token gone, a revocation still commits.
    (own.dir / "tokens").rename(own.dir / "stolen-tokens")
    done = run(own.profile, "keys", "revoke", successor, "--reason", "compromised")
    assert f"{successor} is revoked as compromised" in output(done) and "history lags" in done.stderr


def test_rotate_follows_a_booking_that_moves_to_another_successor(run, deploy, monkeypatch):
    own = deploy({"issuers": {"dev": {"rotation": {"lead_time": 4, "cache_time": 1}}}})
    wait = keys_command._wait_for_switch

    def revoke_the_successor_and_wait(client, issuer, old_kid, due):
        client.revoke_key(client.list_keys().keys[-1].kid, reason="superseded")
        return wait(client, issuer, old_kid, min(due, time.time()) - 2)

    monkeypatch.setattr(keys_command, "_wait_for_switch", revoke_the_successor_and_wait)
    output(run(own.profile, "keys", "rotate", "--now", "--force"))
    done = run(own.profile, "keys", "rotate")
    assert output(done).strip() == keys_by_state(run, own)["active"]["kid"]
    assert "The switch has moved to" in done.stderr


def test_keys_and_the_trust_key_through_an_incident(run, deploy):
    own = deploy()

    def cli(*arguments):
        return run(own.profile, *arguments)

    first, second = (keys_by_state(run, own)[state]["kid"] for state in ("active", "prepared"))
    assert "SUCCESSOR_TOO_YOUNG" in cli("keys", "rotate", "--now").stderr
    revoked = output(cli("keys", "revoke", first, "--reason", "superseded"))
    assert revoked == f"{first} is revoked as superseded.\nIssuer dev signs with {second}.\n"

    done = cli("keys", "revoke", "--all", "--reason", "compromised", "--json")
    reply = json.loads(output(done))
    assert {key["kid"]: key["revocation_reason"] for key in reply["keys"]}[second] == "compromised"
    assert reply["active_kids"]["dev"] not in (first, second) and "trust roll --compromised" in done.stderr

    third = reply["active_kids"]["dev"]
    since = keys_by_state(run, own)["active"]["publish_time"]
    output(cli("keys", "revoke", third, "--reason", "compromised", "--since", since))
    assert f"as compromised since {since[:19]}Z" in output(cli("keys", "list")).partition(third)[2]

    pinned = parse_jwk(output(cli("trust", "show")))
    assert pinned == parse_jwk((own.dir / "trust-key.jwk").read_bytes())
    rolled = parse_jwk(output(cli("trust", "roll")))
    endorsement = json.loads(output(cli("trust", "show", "--json")))["keys"][-1]["endorsement"]
    assert follow_endorsements(pinned, [endorsement])[-1].kid == rolled.kid
    assert "out of band" in cli("trust", "roll", "--compromised").stderr


@pytest.mark.parametrize("kid", ["-" + "a" * 42, "--" + "a-" * 20 + "h", "-h_-" + "9" * 39])
def test_a_kid_that_begins_with_a_dash_reaches_the_service_whole(run, service, kid):
    for arguments in ((kid, "--reason", "superseded"), ("--reason", "superseded", kid)):
        done = run(service.profile, "keys", "revoke", *arguments)
        assert done.exit_code == 1 and "UNKNOWN_KEY" in done.stderr
        assert revoke.make_context("revoke", list(arguments)).params["kid"] == kid


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("rotate --force", "--force needs --now"),
        ("revoke --reason compromised", "either a KID or --all"),
        ("revoke --al --reason compromised", "No such option"),
        ("revoke k --all --reason compromised", "either a KID or --all"),
        ("revoke k --reason superseded --since 2030-01-01", "--since goes with"),
        ("revoke k --reason compromised --since 2030-01-01T10:00", "is not a time"),
        ("revoke k --reason compromised --since 20300101", "is not a time"),
    ],
)
def test_a_wrong_command_is_refused_before_any_call(run, arguments, words):
    done = run(None, "keys", *arguments.split())
    assert done.exit_code == 2 and words in done.stderr


def test_the_timeline_shows_each_phase_of_each_key():
    def key(kid, state, reason=0, **days):
        times = {f"{name}_time": {"seconds": (day + 1) * DAY} for name, day in days.items()}
        return Key(kid=kid, algorithm="ES256", state=f"KEY_STATE_{state}", revocation_reason=reason, **times)

    old = key(
        "old",
        "RETIRED",
        2,
        publish=0,
        window_start=0,
        activate=0,
        retire=10,
        window_end=14,
        revoke=20,
        compromise=12,
    )
    keys = [
        old,
        key("now", "ACTIVE", publish=2, window_start=2, activate=10),
        key("next", "PREPARED", publish=10, window_start=10),
    ]
    listing = ListKeysResponse(issuer="bank", keys=keys, next_rotation_time={"seconds": 41 * DAY})
    assert timeline(listing, 31 * DAY).splitlines()[:-2] == [
        "Issuer bank: next rotation at 1970-02-11T00:00:00Z, in 10 days.",
        "",
        "KID   ALG    STATE     1970-01-02                   now",
        "old   ES256  retired   |###########-xxx               |",
        "    window    1970-01-02T00:00:00Z to 1970-01-16T00:00:00Z",
        "    signing   1970-01-02T00:00:00Z to 1970-01-12T00:00:00Z",
        "    revoked   1970-01-22T00:00:00Z as compromised since 1970-01-14T00:00:00Z",
        "now   ES256  active    |  ........####################|",
        "    window    since 1970-01-04T00:00:00Z",
        "    signing   since 1970-01-12T00:00:00Z",
        "next  ES256  prepared  |          ....................|",
        "    window    since 1970-01-12T00:00:00Z",
    ]


def test_the_timeline_fits_80_columns_and_an_unpublished_key_does_not_start_it_in_1970():
    made = {"seconds": 20_000 * DAY}
    keys = [
        Key(kid="a" * 43, algorithm="ES256", state="KEY_STATE_ACTIVE", publish_time=made, activate_time=made),
        Key(kid="b" * 43, algorithm="ES256", state="KEY_STATE_PREPARED"),
    ]
    for key in keys:
        key.window_start_time.seconds = made["seconds"]
    text = timeline(ListKeysResponse(issuer="bank", keys=keys), 20_030 * DAY, 80)
    assert max(map(len, text.splitlines())) <= 80 and "1970" not in text
    assert f"|{'#' * 30}|" in text and "waiting   for the trust key" in text


def test_the_profile_may_stand_anywhere_and_the_last_one_counts(run, service):
    good, bad = ("--profile", service.profile), ("--profile", "gone.toml")
    for arguments in (
        (*good, "keys", "list"),
        ("keys", *good, "list"),
        (*bad, "keys", *bad, "list", *good),
        (*bad, "trust", *good, "show"),
        ("callers", *good, "list"),
        ("audit", *good, "checkpoint"),
    ):
        output(run("the-environments.toml", *arguments))


def test_an_empty_issuer_does_not_mean_every_issuer(run, service):
    stranger = service.profile_for("no-operator", "spiffe://aacp.localhost/nobody")  # It can do no harm.
    done = run(stranger, "keys", "revoke", "--all", "--reason", "compromised", "--issuer", "")
    assert done.exit_code == 1 and "issuer: is empty" in done.stderr


def test_suspend_list_and_resume(run, service):
    caller = "sha256:" + "c1" * 32
    assert output(run(service.profile, "callers", "suspend", caller)).startswith(f"{caller} is suspended")
    assert caller in output(run(service.profile, "callers", "list"))
    listed = json.loads(output(run(service.profile, "callers", "list", "--json")))
    assert {each["caller"]: each["actor"] for each in listed}[caller] == "spiffe://aacp.localhost/dev"
    output(run(service.profile, "callers", "resume", caller))
    again = run(service.profile, "callers", "resume", caller)
    assert again.exit_code == 1 and "is not suspended" in again.stderr


def test_resume_succeeds_when_only_its_retry_is_answered(run, service, monkeypatch):
    caller, resume = ":".join(["C2"] * 32), SignerClient.resume_caller
    output(run(service.profile, "callers", "suspend", caller))
    monkeypatch.setattr(SignerClient, "resume_caller", lambda *call: resume(*call) and resume(*call))
    assert "is resumed" in output(run(service.profile, "callers", "resume", caller))


def test_whoami_shows_identity_and_roles(run, service):
    me = json.loads(output(run(service.profile, "whoami", "--json")))
    assert {grant["role"] for grant in me["grants"]} == {"front-end", "operator", "auditor"}
    text = output(run(service.profile, "whoami"))
    assert (
        me["identity"] in text
        and f"sha256:{me['certificate_fingerprint']}" in text
        and "assurance up to 5" in text
    )
