"""Who may read the log, and how much of it."""

import json

import pytest

from aacp_client.audit import files
from aacp_client.errors import PermissionDeniedError
from aacp_protocol.v1 import audit_pb2 as pb
from aacp_protocol.v1.audit_pb2_grpc import AuditServiceStub
from tests.audit.using import audit, save, search, sign


def test_an_auditor_reads_its_own_issuers_and_other_roles_nothing(deploy, tmp_path):
    service = deploy({"issuers": {"other": {}}}, start=False)
    grants = [
        {"identity": f"spiffe://t/{role}", "role": role, "issuers": ["dev"]}
        for role in ("auditor", "operator")
    ]
    service.configure({"callers": service.settings["callers"] + grants})
    scoped, operator = (service.profile_for(grant["role"], grant["identity"]) for grant in grants)
    with service.start().client() as client:
        own, foreign = sign(client)[1], sign(client, issuer="other", audience="https://hidden.example")[1]

    audit(scoped, "export", "--out", tmp_path / "export")
    text = (tmp_path / "export" / files.ENTRIES).read_text()
    assert own.digest in text
    assert not any(hidden in text for hidden in (foreign.digest, foreign.kid, "hidden.example", '"other"'))
    assert "entry" not in json.loads(text.splitlines()[foreign.log_index])
    assert "only a hash" in audit(scoped, "verify", tmp_path / "export", status=1).stdout
    assert audit(scoped, "verify", tmp_path / "export", "--partial").stdout.startswith("verified")
    assert [row["index"] for row in search(scoped, "--type", "signature")] == [own.log_index]
    assert "ISSUER_OUT_OF_SCOPE" in audit(scoped, "search", "--issuer", "other", status=1).stderr
    assert "no record" in audit(scoped, "prove", save(tmp_path / "e", foreign.token), status=1).stderr

    with service.client() as client:
        client.suspend_caller("spiffe://t/auditor")
    for profile, reason in ((operator, "WRONG_ROLE"), (scoped, "CALLER_SUSPENDED")):
        with service.client(profile) as client:
            for method in pb.DESCRIPTOR.services_by_name["AuditService"].methods:
                with pytest.raises(PermissionDeniedError, match=reason):
                    client.call(AuditServiceStub, method.name, getattr(pb, method.input_type.name)())
