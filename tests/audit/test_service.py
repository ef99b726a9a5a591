"""The `audit` commands against the real service."""

import json
import select
import subprocess
import uuid

import httpx
import pytest

from aacp_client.audit import files
from aacp_client.errors import SignerError
from aacp_protocol.checkpoint import parse_checkpoint
from aacp_protocol.encoding import b64url
from aacp_protocol.keys import parse_jwk
from aacp_protocol.request import new_request
from aacp_protocol.v1 import audit_pb2 as pb
from aacp_protocol.v1.audit_pb2_grpc import AuditServiceStub
from tests.audit.using import DESCRIPTOR, PAYMENT, SUBJECT, audit, save, search, sign
from tests.harness import EXECUTABLE, eventually


@pytest.fixture(scope="module")
def client(service):
    with service.client() as client:
        yield client


def test_an_export_covers_everything_resumes_and_verifies(service, client, tmp_path):
    profile, export = service.profile, tmp_path / "export"
    first = sign(client)[1]
    held = save(tmp_path / "held", audit(profile, "checkpoint").stdout)
    assert files.read_checkpoint(held).size > first.log_index
    audit(profile, "export", "--out", export)
    whole = (export / files.ENTRIES).read_bytes()
    (export / files.ENTRIES).write_bytes(whole[: len(whole) // 2])
    second = sign(client, format="cose", decision="denied")[1]
    audit(profile, "export", "--out", export)
    lines = (export / files.ENTRIES).read_bytes()
    assert lines.startswith(whole)
    assert json.loads(lines.splitlines()[second.log_index])["entry"]["evidence-digest"] == second.digest
    said = audit(None, "verify", export, "--since", held, "--trust-key", service.dir / "trust-key.jwk").stdout
    assert said.startswith("verified")
    assert "last heartbeat: 2" in said
    piped = "\ufeff" + held.read_text().replace("\n", "\r\n")
    assert "extends your checkpoint" in audit(profile, "verify", export, "--since", "-", input=piped).stdout

    (export / files.ENTRIES).write_bytes(lines.replace(second.digest.encode(), first.digest.encode()))
    said = audit(profile, "verify", export, status=1).stdout
    assert said == f"FAILED\nentry {second.log_index}: edited: it does not match its hash\n"


def test_the_public_checkpoint_is_signed_by_the_trust_key(service):
    asked = parse_checkpoint(audit(service.profile, "checkpoint").stdout)
    served = parse_checkpoint(httpx.get(f"{service.http_url}/checkpoint", trust_env=False).text)
    assert served.size >= asked.size
    assert served.signed_by([parse_jwk((service.dir / "trust-key.jwk").read_bytes())])


def test_search_by_each_field(service, client):
    audience, subject = f"https://{uuid.uuid4()}.example/\u202e x", str(uuid.uuid4())
    request, denial = sign(client, audience=audience, subject=subject, decision="denied")
    other = sign(client, audience=audience)[1]
    (found,) = search(service.profile, "--request-id", request.request_id.upper())
    entry, both = found["entry"], [denial.log_index, other.log_index]
    for options, expected in [
        (["--subject", subject], both[:1]),
        (["--digest", denial.digest], both[:1]),
        (["--digest", DESCRIPTOR.digest], both),
        (["--decision", "confirmed"], both[1:]),
        (["--key", denial.kid, "--issuer", "dev", "--type", "signature"], both),
        (["--key", "-" + "A" * 42], []),
        (["--caller", entry["caller"]], both),
        (["--caller", "SHA256:" + entry["certificate"].upper()], both),
        (["--caller", "spiffe://other"], []),
        (["--since", entry["time"]], both),
        (["--until", entry["time"]], []),
        (["--since", "1970-01-01", "--until", "2900-01-01"], both),
        (["--limit", 1], both[:1]),
    ]:
        assert [row["index"] for row in search(service.profile, "--audience", audience, *options)] == expected
    assert "\u202e" not in audit(service.profile, "search", "--subject", subject).stdout
    assert "activated" in audit(service.profile, "search", "--key", denial.kid, "--type", "key").stdout


@pytest.mark.parametrize("format", ["jws", "cose"])
def test_a_proof_settles_what_was_approved_offline(service, client, tmp_path, format):
    evidence = save(tmp_path / "evidence", sign(client, format=format)[1].token)
    proof = save(tmp_path / "proof", "\ufeff" + audit(service.profile, "prove", evidence).stdout)
    check = ["verify-proof", proof, "--trust-key", service.dir / "trust-key.jwk", "--descriptor", "-"]
    said = audit(None, *check, input=json.dumps(PAYMENT)).stdout
    assert said.startswith("proven\n")
    assert all(text in said for text in ("EUR 98765.43", SUBJECT, "the signer's clock alone"))
    assert "tok_secret" not in said
    # An unset shell variable must not pass for "no descriptor to check".
    audit(None, *check[:-1], "", status=1)
    refused = audit(None, *check, input=json.dumps(PAYMENT).replace("98765", "1"), status=1)
    assert ("another action" in refused.stderr, refused.stdout) == (True, "")


def test_reconcile_lists_what_the_log_lacks(service, client, tmp_path):
    logged = [sign(client)[1].digest for _ in range(2)]
    # An action digest is in the log too, but not as evidence.
    lacking = [b64url(bytes(32)), DESCRIPTOR.digest]
    audit(service.profile, "export", "--out", tmp_path)
    for source in ([], ["--export", tmp_path]):
        listed = "\ufeff" + "\r\n".join([logged[0], *lacking, "", logged[1]])
        assert (
            audit(service.profile, "reconcile", "-", *source, input=listed, status=1).stdout.split()
            == lacking
        )
        assert audit(service.profile, "reconcile", "-", *source, input="\n".join(logged)).stdout == ""


def test_tail_goes_on_from_its_cursor_after_a_kill(service, client, tmp_path, cleanup):
    cursor = save(tmp_path / "cursor", "")
    assert "is not a cursor" in audit(service.profile, "tail", "--cursor", cursor, status=1).stderr
    cursor.unlink()
    command = [EXECUTABLE, "audit", "tail", "--cursor", cursor, "--profile", service.profile]
    with (tmp_path / "siem").open("wb") as siem:
        follower = cleanup.enter_context(subprocess.Popen([*command, "--follow"], stdout=siem))
        cleanup.callback(follower.kill)
        eventually(cursor.exists)
        seen = sign(client)[1]
        eventually(lambda: json.loads(cursor.read_text())["next-index"] > seen.log_index)
        follower.kill()
        follower.wait()
    missed = sign(client)[1]
    before, after = (tmp_path / "siem").read_text(), subprocess.check_output(command, text=True)
    indexes = {json.loads(line)["index"] for line in (before + after).splitlines()}
    assert indexes >= set(range(missed.log_index + 1))
    assert seen.digest not in after


def test_a_stuck_reader_holds_up_nothing(service, client, cleanup):
    for _ in range(40):
        sign(client, audience="x" * 2000)
    command = [EXECUTABLE, "audit", "tail", "-n", "1000", "--follow", "--profile", service.profile]
    stuck = cleanup.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
    cleanup.callback(stuck.kill)
    # It has more to write than its pipe holds, and nobody reads.
    assert select.select([stuck.stdout], [], [], 60)[0]
    index = sign(client)[1].log_index
    assert parse_checkpoint(audit(service.profile, "checkpoint").stdout).size > index
    assert stuck.poll() is None


def test_no_value_subject_or_pin_is_logged_measured_or_audited(service, client, tmp_path):
    request, _ = sign(client)
    client.report_unobtainable(new_request(DESCRIPTOR, audience="a", subject=SUBJECT), "user-unreachable")
    answer = {"rendering_digest": DESCRIPTOR.digest, "decision": "confirmed", "method": "passkey", "loa": 3}
    with pytest.raises(SignerError):
        client.sign(new_request(DESCRIPTOR, audience="a", subject=SUBJECT), DESCRIPTOR, **answer)
    assert search(service.profile, "--subject", SUBJECT)
    audit(service.profile, "export", "--out", tmp_path)
    metrics = httpx.get(f"{service.ops_url}/metrics", trust_env=False).raise_for_status().text
    everything = (tmp_path / files.ENTRIES).read_text() + metrics + service.log_text()
    assert request.request_id in everything
    for secret in ("98765.43", "tok_secret", SUBJECT, (service.dir / "pin").read_text().strip()):
        assert secret not in everything


def listing(**where):
    return "ListEntries", pb.ListEntriesRequest(filter=pb.EntryFilter(**where))


@pytest.mark.parametrize(
    ("call", "reason", "field"),
    [
        (listing(request_id="7"), "MALFORMED_INPUT", "filter.request_id"),
        (listing(digests=["short"]), "MALFORMED_INPUT", "filter.digests"),
        (listing(digests=["A" * 43] * 1001), "LIMIT_EXCEEDED", "filter.digests"),
        (listing(subject="s" * 3000), "LIMIT_EXCEEDED", "filter.subject"),
        (listing(decision="yes"), "MALFORMED_INPUT", "filter.decision"),
        (listing(type="signatures"), "MALFORMED_INPUT", "filter.type"),
        (listing(issuer="nobody"), "UNKNOWN_ISSUER", "issuer"),
        (("GetInclusionProof", pb.GetInclusionProofRequest(index=1, tree_size=1)), "NO_ENTRY", "index"),
        (("GetInclusionProof", pb.GetInclusionProofRequest(tree_size=2**64 - 1)), "NO_ENTRY", "tree_size"),
        (("GetConsistencyProof", pb.GetConsistencyProofRequest(old_size=1)), "MALFORMED_INPUT", "old_size"),
    ],
)
def test_bad_requests_are_refused_by_name(client, call, reason, field):
    with pytest.raises(SignerError) as refusal:
        client.call(AuditServiceStub, *call)
    assert (refusal.value.reason, refusal.value.field) == (reason, field)


def test_the_largest_numbers_are_past_the_end(client):
    top = 2**64 - 1
    page = client.call(AuditServiceStub, "ListEntries", pb.ListEntriesRequest(start_index=top, end_index=top))
    notes = client.call(AuditServiceStub, "ListCheckpoints", pb.ListCheckpointsRequest(after_size=top))
    assert (list(page.entries), list(notes.checkpoints)) == ([], [])
