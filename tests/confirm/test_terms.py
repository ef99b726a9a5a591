"""Nobody is asked what the signer would refuse to sign."""

import uuid
from contextlib import closing

import pytest

from tests.confirm.authenticator import Authenticator
from tests.confirm.rig import AUDIENCE, BOOKING, GRADED, Site, evidence_of, submission
from tests.harness import Deployment, eventually, merged

FRONT_END = {"role": "front-end", "issuers": ["dev"], "audiences": [AUDIENCE], "methods": ["passkey"]}
GRANTS = {
    "page": FRONT_END | {"max_loa": 3},
    "suspect": FRONT_END | {"max_loa": 3},
    "low": FRONT_END | {"max_loa": 1},
    "no-passkeys": FRONT_END | {"max_loa": 3, "methods": ["oauth-session"]},
    "other-issuer": FRONT_END | {"max_loa": 3, "issuers": ["other"]},
    "dev": {"role": "operator", "issuers": ["*"]},
}
POLICY = {"max_lifetime": "10m", "min_loa": 3, "required_parameters": {"flight_booking": ["price"]}}


def identity(name):
    return f"spiffe://aacp.localhost/{name}"


def profile(deployment, name):
    return deployment.profile_for(uuid.uuid4().hex, identity(name))


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    callers = [grant | {"identity": identity(name)} for name, grant in GRANTS.items()]
    settings = {"issuers": {"dev": POLICY, "other": {}}, "callers": callers}
    deployment = Deployment(tmp_path_factory.mktemp("strict"), settings)
    try:
        yield deployment.start()
    finally:
        deployment.stop()


@pytest.fixture(scope="module")
def site(strict, tmp_path_factory):
    directory = tmp_path_factory.mktemp("confirm")
    with closing(Site(directory, profile(strict, "page"), assurance=GRADED)) as made:
        yield made.start()


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"audience": "https://bank.example"}, "request.audience"),
        ({"lifetime": 601}, "request.lifetime"),
        ({"descriptor": merged(BOOKING, {"parameters": {"price": None}})}, "descriptor.parameters.price"),
        (
            {"descriptor": merged(BOOKING, {"parameters": {"price": {"confirm": False}}})},
            "descriptor.parameters.price",
        ),
    ],
)
def test_what_the_signer_would_refuse_is_refused_before_the_user_is_asked(site, user, change, field):
    response = site.agent(audiences=["*"]).post(submission(user.subject, **change))
    assert (response.status_code, response.json()["code"]) == (422, "unsignable")
    assert response.json()["detail"].startswith(field)
    assert site.admin.latest(user.subject, 1) == []


def test_a_request_at_the_edge_of_the_policy_is_signed(agent, user):
    for descriptor in (BOOKING, {"type": "needs_no_parameters"}):
        asked = agent.ask(user.subject, descriptor, lifetime=600)
        user.press("Accept", asked)
        assert evidence_of(agent.outcome(asked)).decision == "confirmed"


def test_the_issuers_least_assurance_counts_like_the_requests(site, agent):
    user = site.user(synced=True)
    assert agent.reason(agent.ask(user.subject)) == "user-unreachable"

    strong = Authenticator(site.origin)
    user.enrol(site.admin.invite(user.subject), strong)
    asked = agent.ask(user.subject)
    assert "stronger passkey" in user.press("Accept", asked).json()["detail"]
    user.press("Accept", asked, strong)
    assert evidence_of(agent.outcome(asked)).auth_context.loa == 3


@pytest.mark.parametrize("name", ["stranger", "low", "no-passkeys", "other-issuer"])
def test_a_front_end_that_is_granted_too_little_asks_nobody_and_is_not_ready(strict, new_site, name):
    site = new_site(profile(strict, name)).start()
    http = site.client()
    eventually(lambda: "no front-end role" in http.get("/readyz").text)
    assert (http.get("/readyz").status_code, http.get("/healthz").status_code) == (503, 200)
    assert site.agent().post(submission("alice")).json()["code"] == "signer_unavailable"


def test_a_suspension_stops_new_submissions_but_not_repeats(strict, new_site):
    site = new_site(profile(strict, "suspect"), assurance=GRADED).start()
    agent, user = site.agent(), site.user()
    first, second = submission(user.subject), submission(user.subject)
    assert agent.post(first).status_code == 202
    with strict.client() as operator:
        operator.suspend_caller(identity("suspect"))
        eventually(lambda: "CALLER_SUSPENDED" in site.client().get("/readyz").text)
        assert [agent.post(body).status_code for body in (first, second)] == [202, 503]
        operator.resume_caller(identity("suspect"))
    eventually(lambda: agent.post(second).status_code == 202)


def test_an_outage_stops_submissions_only_while_the_terms_are_unknown(new_site, relay):
    relay.cut()
    site = new_site(relay.profile).start()
    agent, user = site.agent(), site.user()
    body = submission(user.subject)
    assert agent.post(body).json()["code"] == "signer_unavailable"
    relay.mend()
    eventually(lambda: agent.post(body).status_code == 202)
    relay.cut()
    assert agent.ask(user.subject)["state"] == "pending"
