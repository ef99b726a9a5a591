"""Identities, roles and scopes."""

import uuid

import pytest

from aacp_protocol.tokens import open_token
from aacp_protocol.v1 import keys_pb2
from aacp_protocol.v1 import signer_pb2 as pb
from aacp_protocol.v1.keys_pb2_grpc import KeyServiceStub
from aacp_protocol.v1.signer_pb2_grpc import SignerServiceStub
from tests.harness import Deployment
from tests.server.support import AUDIENCE, PAYMENT, changed, decision, open_channel, refusal, request_id

NARROW = {
    "role": "front-end",
    "issuers": ["dev"],
    "audiences": [AUDIENCE],
    "methods": ["passkey"],
    "max_loa": 3,
}
WIDE = {"role": "front-end", "issuers": ["*"], "audiences": ["*"], "methods": ["*"], "max_loa": 5}
SETTINGS = {
    "issuers": {
        "strict": {"algorithm": "EdDSA", "min_loa": 3, "required_parameters": {"payment": ["payee"]}}
    },
    "callers": [
        NARROW | {"identity": "spiffe://corp.example/narrow"},
        NARROW | {"identity": "narrow.corp.example"},
        NARROW | {"identity": "spiffe://corp.example/slow", "rate": 0.001},
        WIDE | {"identity": "spiffe://corp.example/wide"},
        {"identity": "spiffe://corp.example/operator", "role": "operator", "issuers": ["dev"]},
    ],
}


@pytest.fixture(scope="module")
def scoped(tmp_path_factory):
    deployment = Deployment(tmp_path_factory.mktemp("scoped"), SETTINGS)
    try:
        yield deployment.start()
    finally:
        deployment.stop()


@pytest.fixture
def connect(scoped, cleanup):
    def stub(*names, kind=SignerServiceStub):
        identities = [name if "." in name else f"spiffe://corp.example/{name}" for name in names]
        return kind(cleanup.enter_context(open_channel(scoped.profile_for(uuid.uuid4().hex, *identities))))

    return stub


@pytest.mark.parametrize("decided", [pb.DECISION_CONFIRMED, pb.DECISION_DENIED])
@pytest.mark.parametrize(
    ("caller", "options", "reason"),
    [
        ("stranger", {}, "UNKNOWN_CALLER"),
        ("operator", {}, "WRONG_ROLE"),
        ("narrow", {"issuer": "strict"}, "ISSUER_OUT_OF_SCOPE"),
        ("narrow", {"asked": {"audience": "https://other.example"}}, "AUDIENCE_OUT_OF_SCOPE"),
        ("narrow", {"method": "oauth-session"}, "METHOD_OUT_OF_SCOPE"),
        ("narrow", {"loa": 4}, "ASSURANCE_OUT_OF_SCOPE"),
    ],
)
def test_each_step_outside_the_scope_has_its_own_reason(connect, caller, options, reason, decided):
    message = decision(decision=decided, **options)
    assert refusal(connect(caller).SignEvidence, message)[:2] == ("PERMISSION_DENIED", reason)
    assert connect("wide").SignEvidence(changed(message, decision=pb.DECISION_DENIED)).jws


@pytest.mark.parametrize(
    ("names", "identity"),
    [
        (["narrow"], "spiffe://corp.example/narrow"),
        (["narrow.corp.example"], "narrow.corp.example"),
        (["other.corp.example", "narrow"], "spiffe://corp.example/narrow"),
    ],
)
def test_the_caller_is_the_one_uri_else_the_one_dns_name(connect, names, identity):
    signer = connect(*names)
    me = signer.WhoAmI(pb.WhoAmIRequest())
    assert (me.identity, list(me.grants)) == (identity, [pb.Grant(**NARROW)])
    assert signer.SignEvidence(decision()).jws


@pytest.mark.parametrize(
    "names",
    [[], ["narrow", "wide"], ["narrow", "wide", "narrow.corp.example"], ["a.example", "narrow.corp.example"]],
)
def test_an_ambiguous_certificate_is_nobody(connect, names):
    assert refusal(connect(*names).SignEvidence, decision())[:2] == ("UNAUTHENTICATED", "NO_IDENTITY")


def test_a_front_end_learns_the_rules_of_its_own_issuers_only(connect):
    narrow, wide, operator = (
        list(connect(name).WhoAmI(pb.WhoAmIRequest()).issuer_policies)
        for name in ("narrow", "wide", "operator")
    )
    dev = pb.IssuerPolicy(name="dev", max_lifetime_seconds=3600)
    required = {"payment": pb.ParameterNames(names=["payee"])}
    strict = pb.IssuerPolicy(
        name="strict", max_lifetime_seconds=3600, min_loa=3, required_parameters=required
    )
    assert (narrow, wide, operator) == ([dev], [dev, strict], [])


def test_outcomes_outside_the_scope_stay_hidden(connect):
    message = decision(asked={"audience": "https://other.example"})
    connect("wide").SignEvidence(message)
    narrow = connect("narrow")
    assert refusal(narrow.SignEvidence, message)[1] == "AUDIENCE_OUT_OF_SCOPE"
    lookup = pb.GetOutcomeRequest(request_id=request_id(message))
    assert refusal(narrow.GetOutcome, lookup)[1] == "AUDIENCE_OUT_OF_SCOPE"


def test_issuers_have_their_own_keys_rules_and_request_ids(connect):
    signer = connect("wide")
    assert refusal(signer.SignEvidence, decision(issuer="strict", loa=2))[1] == "ASSURANCE_TOO_LOW"
    payee = {"value": "DE02", "render": {"label": "Payee"}}
    hidden, shown = (PAYMENT | {"parameters": {"payee": payee | {"confirm": flag}}} for flag in (False, True))
    for action in (PAYMENT, hidden):
        refused = refusal(signer.SignEvidence, decision(action, issuer="strict"))
        assert refused[1:] == ("PARAMETER_NOT_CONFIRMED", "descriptor_json.parameters.payee")
    message = decision(shown)
    batch = pb.BatchSignEvidenceRequest(requests=[message, changed(message, issuer="strict")])
    tokens = [open_token(result.signed.jws) for result in signer.BatchSignEvidence(batch).results]
    assert [token.alg for token in tokens] == ["ES256", "EdDSA"]


def test_a_batch_does_not_get_round_the_rate(connect):
    signer = connect("slow")
    batch = pb.BatchSignEvidenceRequest(requests=[decision() for _ in range(3)])
    refusals = [result.refusal for result in signer.BatchSignEvidence(batch).results]
    assert [(r.reason, r.retryable) for r in refusals] == [("", False)] + [("RATE_LIMITED", True)] * 2
    assert refusal(signer.SignEvidence, decision())[:2] == ("RESOURCE_EXHAUSTED", "RATE_LIMITED")


def test_operating_keys_needs_the_role_for_every_issuer_concerned(connect):
    front_end, operator = connect("wide", kind=KeyServiceStub), connect("operator", kind=KeyServiceStub)
    everything = keys_pb2.RevokeKeyRequest(all=True, reason=keys_pb2.REVOCATION_REASON_COMPROMISED)
    assert refusal(front_end.RotateKey, keys_pb2.RotateKeyRequest())[1] == "WRONG_ROLE"
    assert refusal(operator.RotateKey, keys_pb2.RotateKeyRequest(issuer="strict"))[1] == "ISSUER_OUT_OF_SCOPE"
    assert refusal(operator.RevokeKey, everything)[1] == "ISSUER_OUT_OF_SCOPE"
    assert refusal(operator.RollTrustKey, keys_pb2.RollTrustKeyRequest())[1] == "ISSUER_OUT_OF_SCOPE"
    assert len(operator.ListKeys(keys_pb2.ListKeysRequest()).keys) == 2
