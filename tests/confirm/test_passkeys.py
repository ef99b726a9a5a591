"""Who may see and decide a request, and what the passkey signs."""

import hashlib
import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import rfc8785
import webauthn

from aacp_protocol.encoding import digest, unb64url
from tests.confirm.authenticator import Authenticator
from tests.confirm.rig import BOOKING, User, evidence_of, submission


def test_an_enrolment_link_works_once_and_looking_does_not_use_it(site):
    link = site.admin.invite("once")
    first, second = User(site, "once"), User(site, "once")
    prepared = second.answer(link, "Create a passkey")
    assert first.enrol(link).status_code == 200
    assert second.post(link, prepared).status_code == second.http.get(link).status_code == 404
    assert second.sign_in().status_code == 400


def test_an_enrolment_link_expires_and_is_replaced_by_the_next(site):
    http = site.client()
    assert http.get(site.admin.invite("slow", valid_for=0)).status_code == 404
    links = [site.admin.invite("slow") for _ in range(2)]
    assert [http.get(link).status_code for link in links] == [404, 200]


def test_enrolment_cannot_take_over_another_users_passkey_id(site, user):
    other = User(site, "other", raw_id=user.passkey.raw_id)
    link = site.admin.invite("other")
    assert other.enrol(link).status_code == 409
    assert other.enrol(link, Authenticator(site.origin)).status_code == 200


def test_every_ceremony_requires_user_verification(site, agent, user):
    asked = agent.ask(user.subject)
    user.passkey.verifies_user = False
    assert user.press("Accept", asked).json()["code"] == "passkey_refused"
    user.http.cookies.clear()
    assert user.sign_in().json()["code"] == "passkey_refused"
    new = User(site, "unverified")
    new.passkey.verifies_user = False
    assert new.enrol(site.admin.invite("unverified")).json()["code"] == "passkey_refused"


def test_only_the_subject_sees_a_request(site, agent, user):
    asked, stranger, other = agent.ask(user.subject), site.client(), site.user()
    assert "XY42" in user.http.get(asked["url"]).text and asked["url"][-43:] in user.http.get("/").text
    for visitor, status in ((stranger, 200), (other.http, 404)):
        page = visitor.get(asked["url"])
        assert page.status_code == status
        assert not any(secret in page.text for secret in ("XY42", user.subject, agent.name))
        assert visitor.get(asked["url"] + "/stage").status_code in (401, 404)
        assert asked["url"][-43:] not in visitor.get("/").text
    assert other.http.get(asked["url"]).text == other.http.get("/confirm/unknown").text


@pytest.mark.parametrize("label", ["Accept", "Reject"])
def test_only_the_subject_decides(site, agent, user, label):
    asked, other = agent.ask(user.subject), site.user()
    assert user.press(label, asked, other.passkey).status_code == 400
    other.buttons("/")
    assert other.post(asked["url"], user.answer(asked["url"], label)).status_code == 404
    assert agent.poll(asked)["state"] == "pending"


def test_an_answer_serves_only_its_own_request_and_decision(agent, user):
    asked, twin = agent.ask(user.subject), agent.ask(user.subject)
    rejection = user.answer(asked["url"], "Reject")
    assert user.post(asked["url"], rejection | {"decision": "confirmed"}).status_code == 400
    assert user.post(twin["url"], rejection).status_code == 400
    assert agent.poll(asked)["state"] == agent.poll(twin)["state"] == "pending"
    assert user.post(asked["url"], rejection).status_code == 200


def test_the_archive_proves_what_the_passkey_signed(site, agent, user, tmp_path):
    asked = agent.ask(user.subject)
    user.press("Accept", asked)
    evidence = evidence_of(agent.outcome(asked))
    site.admin.remove_user(user.subject)
    site.admin.export(asked["request-id"], tmp_path / "case")
    files = {path.stem: path.read_bytes() for path in (tmp_path / "case").iterdir()}

    assert json.loads(files["descriptor"]) == BOOKING
    proof = json.loads(files["passkey-proof"])
    assert proof["binding"]["request-digest"] == digest(files["request"])
    assert proof["binding"]["rendering-digest"] == digest(files["rendering"]) == evidence.rendering_digest
    assert proof["binding"]["decision"] == "confirmed"
    assert webauthn.verify_authentication_response(
        credential=proof["assertion"],
        expected_challenge=hashlib.sha256(rfc8785.dumps(proof["binding"])).digest(),
        expected_rp_id="localhost",
        expected_origin=site.origin,
        credential_public_key=unb64url(proof["public-key"]),
        credential_current_sign_count=0,
    ).user_verified


def test_an_answer_from_another_origin_or_a_cloned_key_is_refused(agent, user):
    asked = agent.ask(user.subject)
    user.passkey.count -= 1
    assert user.press("Accept", asked).status_code == 400
    user.passkey.origin = "https://elsewhere.example"
    assert user.press("Accept", asked).status_code == 400
    assert agent.poll(asked)["state"] == "pending"


@pytest.mark.parametrize("junk", [None, 7, "", "!", "AAAA", "é", [], {}])
def test_a_malformed_answer_is_refused(site, agent, user, junk):
    asked, link = agent.ask(user.subject), site.admin.invite(user.subject)
    for url, label in ((asked["url"], "Accept"), (link, "Create a passkey")):
        body = user.answer(url, label, Authenticator(site.origin) if url == link else None)
        good = body["credential"]
        broken = [good | {name: junk} for name in good]
        broken += [good | {"response": good["response"] | {name: junk}} for name in good["response"]]
        assert {user.post(url, body | {"credential": bad}).status_code for bad in broken} == {400}


@pytest.mark.parametrize(("synced", "loa"), [(True, 2), (False, 3)])
def test_the_auth_context_is_that_of_the_passkey_used(site, agent, synced, loa):
    user, used = site.user(synced=not synced), Authenticator(site.origin, synced=synced)
    user.enrol(site.admin.invite(user.subject), used).raise_for_status()
    asked = agent.ask(user.subject)
    user.press("Accept", asked, used)
    context = evidence_of(agent.outcome(asked)).auth_context
    assert (context.method, context.loa) == ("passkey", loa)


def test_by_default_an_unattested_claim_to_be_device_bound_earns_nothing(new_site):
    site = new_site().start()
    agent, user = site.agent(), site.user(synced=False)
    assert agent.reason(agent.ask(user.subject, min_loa=3)) == "user-unreachable"
    asked = agent.ask(user.subject)
    user.press("Accept", asked)
    assert evidence_of(agent.outcome(asked)).auth_context.loa == 2


def test_too_weak_a_passkey_cannot_accept_but_can_reject(site, agent):
    user = site.user(synced=True)
    assert agent.reason(agent.ask(user.subject, min_loa=3)) == "user-unreachable"

    strong = Authenticator(site.origin)
    user.enrol(site.admin.invite(user.subject), strong)
    asked = agent.ask(user.subject, min_loa=3)
    buttons = user.buttons(asked["url"])
    offered = {
        label: {key["id"] for key in buttons[label]["get"]["allowCredentials"]}
        for label in ("Accept", "Reject")
    }
    assert offered == {"Accept": {strong.id}, "Reject": {strong.id, user.passkey.id}}
    assert "stronger passkey" in user.press("Accept", asked).json()["detail"]

    user.press("Reject", asked)
    evidence = evidence_of(agent.outcome(asked))
    assert (evidence.decision, evidence.auth_context.loa) == ("denied", 2)


def test_of_racing_decisions_one_stands(site, agent, signer):
    user = site.user(synced=True)
    asked = agent.ask(user.subject)
    bodies = [user.answer(asked["url"], label) for label in ("Accept", "Reject") * 4]
    with ThreadPoolExecutor(8) as pool:
        assert {r.status_code for r in pool.map(lambda body: user.post(asked["url"], body), bodies)} == {200}
    answer = agent.outcome(asked)
    assert signer.get_outcome(asked["request-id"]).token == answer["evidence"]
    assert site.admin.archived(asked["request-id"])["decision"] == evidence_of(answer).decision


def test_an_acceptance_cannot_follow_a_rejection(agent, user):
    asked = agent.ask(user.subject)
    rejection, acceptance = (user.answer(asked["url"], label) for label in ("Reject", "Accept"))
    user.post(asked["url"], rejection)
    user.post(asked["url"], acceptance)
    assert evidence_of(agent.outcome(asked)).decision == "denied"


@pytest.mark.parametrize(
    "change",
    [{"origin": "https://elsewhere.example"}, {"origin": ""}, {"x-csrf-token": ""}, {"x-csrf-token": "x"}],
)
def test_a_post_from_elsewhere_is_refused(agent, user, change):
    asked = agent.ask(user.subject)
    body = user.answer(asked["url"], "Accept")
    for url in (asked["url"], "/sign-out", "/sign-in", "/enrol/any"):
        assert user.http.post(url, json=body, headers=user.headers | change).json()["code"] == "forged"
    assert agent.poll(asked)["state"] == "pending"


def test_a_stranger_writes_nothing_to_the_database(new_site):
    site = new_site().start()
    stranger, link = User(site, "stranger"), site.admin.invite("invited")
    stranger.passkey.verifies_user = False
    with closing(sqlite3.connect(site.config.database)) as database:
        before = database.execute("PRAGMA data_version").fetchone()
        for path in ("/", "/confirm/x", "/confirm/x/stage", "/enrol/x", "/readyz", "/v1/confirmations/x"):
            stranger.http.get(path)
        refused = [
            stranger.sign_in(),
            stranger.enrol(link),
            stranger.post("/confirm/x", {"decision": "confirmed", "credential": {}}),
            stranger.post("/v1/confirmations", submission("invited")),
            stranger.post("/sign-out", {}),
        ]
        assert [response.status_code for response in refused] == [400, 400, 401, 401, 200]
        assert database.execute("PRAGMA data_version").fetchone() == before
        site.user()
        assert database.execute("PRAGMA data_version").fetchone() != before


def test_signing_in_changes_the_cookie_and_cannot_be_replayed(site):
    user = site.user(synced=True)
    user.http.cookies.clear()
    body = user.answer("/", "Sign in with a passkey")
    before = user.http.cookies["aacp-confirm"]
    response = user.post("/sign-in", body)
    assert "httponly" in response.headers["set-cookie"].lower()
    assert user.http.cookies["aacp-confirm"] != before

    replayer = site.client(cookies={"aacp-confirm": before})
    assert replayer.post("/sign-in", json=body, headers=user.headers).status_code == 400
    assert user.subject not in replayer.get("/").text


def test_signing_out_or_losing_the_passkey_ends_the_session(site, user):
    assert "Sign out" in user.buttons("/")
    user.post("/sign-out", {})
    assert user.sign_in().status_code == 200
    site.admin.remove_passkey(user.passkey.id)
    assert "not enrolled" in user.sign_in().json()["detail"]


def test_a_lapsed_session_shows_nothing_new_but_can_finish_a_rejection(new_site):
    site = new_site(session_time=60).start()
    agent, user = site.agent(), site.user()
    asked = agent.ask(user.subject)
    rejection = user.answer(asked["url"], "Reject")
    site.clock_offset = 61
    assert list(user.buttons(asked["url"])) == ["Sign in with a passkey"]
    assert user.post(asked["url"], rejection).status_code == 200
    assert agent.outcome(asked)["state"] == "denied"
    site.clock_offset = 361
    assert list(user.buttons(asked["url"])) == ["Sign in with a passkey"]


@pytest.mark.parametrize(
    "path", ["/", "/confirm/x", "/enrol/x", "/missing", "/static/page.js", "/v1/confirmations"]
)
def test_every_answer_forbids_framing_caching_and_foreign_content(site, path):
    headers = site.client().get(path).headers
    policy = headers["content-security-policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
    assert (headers["x-frame-options"], headers["cache-control"]) == ("DENY", "no-store")
