"""A real service and a real witness: what can still be proven after a key is stolen."""

import subprocess
import time

import httpx
import pytest

from aacp_client.errors import SignerError
from aacp_protocol.encoding import format_time
from aacp_signer.dev.directory import free_ports
from tests.audit.using import audit, save, search, sign
from tests.harness import EXECUTABLE, eventually


@pytest.fixture
def witnessed(deploy, cleanup, tmp_path):
    """A service whose witness is running, and the witness's key."""
    service = deploy({"service": {"workers": 1}})
    listen, log_key = f"127.0.0.1:{free_ports(1)[0]}", audit(service.profile, "log-key").stdout.strip()
    options = ["--dir", tmp_path / "witness", "--name", "secops.example", "--log-key", log_key]
    command = [EXECUTABLE, "audit", "witness", *options, "--listen", listen]
    witness = cleanup.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
    cleanup.callback(witness.kill)
    service.stop()
    key = witness.stdout.readline().strip()
    service.configure({"audit": {"witnesses": [{"url": f"http://{listen}", "key": key}]}})
    return service.start(), key


def cosigned_checkpoint(service, index):
    def cosigned():
        text = audit(service.profile, "checkpoint").stdout
        return "— secops.example " in text and int(text.splitlines()[1]) > index and text

    return eventually(cosigned)


def published_history(service, directory):
    return save(
        directory / "history", httpx.get(f"{service.issuer_url}/key-history.jwt", trust_env=False).text
    )


def test_only_what_was_witnessed_or_held_before_a_compromise_is_proven(witnessed, tmp_path):
    service, witness = witnessed
    profile, pinned = service.profile, ["--trust-key", service.dir / "trust-key.jwk"]
    with service.client() as client:
        genuine = sign(client)[1]
        held = save(tmp_path / "held", cosigned_checkpoint(service, genuine.log_index))
        held_at = format_time(time.time())
        stolen_at = int(time.time()) + 1
        eventually(lambda: time.time() > stolen_at)
        late = sign(client)[1]
        cosigned_checkpoint(service, late.log_index)
        genuine_file, late_file = (
            save(tmp_path / "genuine", genuine.token),
            save(tmp_path / "late", late.token),
        )
        early_proof = save(tmp_path / "early-proof", audit(profile, "prove", late_file).stdout)
    revoked = service.cli("keys", "revoke", "--reason", "compromised", "--since", stolen_at, "--", late.kid)
    assert revoked.returncode == 0, revoked.stderr

    proof, holding = tmp_path / "proof", ["--held", held, "--held-at", held_at]
    said = audit(profile, "prove", genuine_file, "--out", proof, "--witness", witness).stdout
    assert "witness secops.example: logged by" in said
    assert "the checkpoint that you held" in audit(None, "verify-proof", proof, *pinned, *holding).stdout
    assert "backdated forgery" in audit(None, "verify-proof", proof, *pinned, status=1).stderr
    for trusted in (["--witness", witness], holding):
        assert "backdated forgery" in audit(profile, "prove", late_file, *trusted, status=1).stderr
    # A proof from before the revocation is judged by the history that is published now.
    assert "backdated forgery" in audit(profile, "verify-proof", early_proof, status=1).stderr

    # The trust key was stolen too. The witness's word outlasts it.
    assert service.cli("trust", "roll", "--compromised").returncode == 0
    repinned = ["--trust-key", save(tmp_path / "new.jwk", service.cli("trust", "show").stdout)]
    history = published_history(service, tmp_path)
    assert "give a key history" in audit(None, "verify-proof", proof, *repinned, status=1).stderr
    check = ["verify-proof", proof, *repinned, "--history", history, "--witness", witness]
    assert "--origin" in audit(None, *check, status=1).stderr
    audit(None, *check, "--origin", held.read_text().partition("\n")[0])
    audit(profile, "prove", genuine_file, *repinned, "--history", history, "--witness", witness)
    assert "not signed by the trust key" in audit(profile, "checkpoint", status=1).stderr
    audit(profile, "export", "--out", tmp_path / "export", *repinned)
    audit(None, "verify", tmp_path / "export", "--since", held, *repinned)


def test_purged_evidence_and_a_rolled_trust_key_leave_everything_provable(deploy, postgres_url, tmp_path):
    service = deploy({"store": {"url": postgres_url}, "audit": {"evidence_retention": 1}})
    with service.client() as client:
        request, evidence = sign(client)
        evidence_file = save(tmp_path / "evidence", evidence.token)
        old_proof = save(tmp_path / "proof", audit(service.profile, "prove", evidence_file).stdout)
        eventually(lambda: search(service.profile, "--type", "purge"))
        with pytest.raises(SignerError, match="EVIDENCE_PURGED"):
            client.get_outcome(request.request_id)
        for command in (["keys", "rotate", "--now", "--force"], ["trust", "roll"]):
            assert service.cli(*command).returncode == 0
        sign(client)
    audit(service.profile, "export", "--out", tmp_path / "export")
    assert "proven" in audit(service.profile, "prove", evidence_file).stderr
    new_key = save(tmp_path / "new.jwk", service.cli("trust", "show").stdout)
    for key in (service.dir / "trust-key.jwk", new_key):
        assert audit(None, "verify", tmp_path / "export", "--trust-key", key).stdout.startswith("verified")
    history = published_history(service, tmp_path)
    audit(None, "verify-proof", old_proof, "--trust-key", new_key, "--history", history)
