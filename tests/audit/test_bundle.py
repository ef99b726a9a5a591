"""Proof files that a forger, or a thief with the token, has put together."""

from dataclasses import replace as changed
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from aacp_client.audit.bundle import Attestation, Bundle, Held, Trust, verify_bundle
from aacp_protocol import jws
from aacp_protocol.checkpoint import InclusionProof
from aacp_protocol.encoding import digest, format_time
from aacp_protocol.errors import InputError
from aacp_protocol.evidence import Evidence, auth_context
from aacp_protocol.history import sign_history
from aacp_protocol.keys import Revocation
from aacp_protocol.merkle import ProofError, inclusion_proof, leaf_hash, subtrees_of
from aacp_protocol.note import KeyType, NoteKey, cosign, log_key
from aacp_protocol.request import new_request
from tests.audit.scribe import ORIGIN, START, Scribe, SoftKey, sign_checkpoint
from tests.audit.using import DESCRIPTOR

URL = "https://bank.example"
STOLEN_AT = START + 1000
KEY, WITNESS_SECRET = SoftKey(), SoftKey("EdDSA")
WITNESS = NoteKey("witness", KeyType.COSIGNATURE, log_key("witness", WITNESS_SECRET.jwk).material)
COMPROMISED = Revocation(STOLEN_AT + 5000, "compromised", STOLEN_AT)


def evidence(signer=KEY):
    made = Evidence.for_request(
        new_request(DESCRIPTOR, audience="a", subject="s"),
        decision="confirmed",
        confirmed_at=format_time(START),
        auth_context=auth_context("passkey", 3),
        rendering_digest=None,
    )
    signed = jws.signing_input(made, KEY.jwk)
    record = {name: getattr(made, name) for name in ("request_id", "action_digest", "audience")}
    record |= {"kid": KEY.jwk.kid, "evidence_digest": digest(signed)}
    return SimpleNamespace(token=jws.assemble(signed, signer.sign(signed)).decode(), record=record)


def history(trust_key, key=KEY, **window):
    claims = {"issuer_url": URL, "sequence": (1, 1), "endorsements": [], "now": START, "lifetime": 60}
    return sign_history(
        keys=[replace(key.jwk, **window)], trust_key=trust_key.jwk, sign=trust_key.sign, **claims
    )


def logged(scribe, made, *, witnessed_at=None, log_signer=None, **misstated):
    scribe.now = START - 1
    scribe.sign(**made.record | misstated)
    checkpoint = sign_checkpoint(scribe.bodies, log_signer or scribe.trust, scribe.origin)
    index = len(scribe.bodies) - 1
    if witnessed_at:
        line = cosign(checkpoint.note.text, WITNESS, now=witnessed_at, sign=WITNESS_SECRET.sign)
        checkpoint = changed(checkpoint, note=checkpoint.note.with_signatures([line]))
    path = inclusion_proof(subtrees_of(b"".join(map(leaf_hash, scribe.bodies))), index, index + 1)
    proof = InclusionProof(index, path, checkpoint, scribe.bodies[index]).encode()
    signer = (log_signer or scribe.trust).jwk
    return Bundle("aacp-proof/1", made.token, URL, history(scribe.trust), signer, [proof])


FORGERIES = {
    "is not the record of this evidence": lambda s: replace(logged(s, evidence()), evidence=evidence().token),
    "misstates the evidence's audience, decision": lambda s: logged(
        s, evidence(), audience="b", decision="denied"
    ),
    "signature does not hold": lambda s: logged(s, evidence(SoftKey())),
    "no checkpoint in the proof is signed": lambda s: logged(s, evidence(), log_signer=SoftKey()),
    "not by the trust key": lambda s: replace(logged(s, evidence()), key_history=history(SoftKey())),
    "lacks the evidence's key": lambda s: replace(
        logged(s, evidence()), key_history=history(s.trust, SoftKey())
    ),
    "outside the window": lambda s: replace(
        logged(s, evidence()), key_history=history(s.trust, nbf=START + 1)
    ),
    "not of https://other": lambda s: replace(logged(s, evidence()), issuer_url="https://other.example"),
    "proof must be": lambda s: replace(
        bundle := logged(s, evidence()),
        proofs=[bundle.proofs[0].replace("index 3\n", "index 3\n" + "A" * 43 + "=\n")],
    ),
}


@pytest.mark.parametrize("problem", FORGERIES)
def test_a_forged_proof_is_refused(problem):
    scribe = Scribe()
    with pytest.raises((ProofError, InputError), match=problem):
        verify_bundle(FORGERIES[problem](scribe), Trust(scribe.trust.jwk))


def test_only_a_witness_from_before_the_compromise_saves_evidence():
    scribe = Scribe()
    trust = Trust(scribe.trust.jwk, history(scribe.trust, revoked=COMPROMISED).encode(), [WITNESS])
    in_time = logged(scribe, evidence(), witnessed_at=STOLEN_AT - 1)
    assert verify_bundle(in_time, trust).attestation == Attestation(STOLEN_AT - 1, "witness")
    for backdated in (logged(scribe, evidence(), witnessed_at=STOLEN_AT), logged(scribe, evidence())):
        with pytest.raises(ProofError, match="backdated forgery"):
            verify_bundle(backdated, trust)


def test_a_witness_counts_only_for_the_issuers_own_log():
    """The thief logs the evidence's digest in a log of their own, and signs once they have the key."""
    scribe, thiefs, made = Scribe(), Scribe(), evidence()
    thiefs.origin = "thief.example/log"
    foreign = logged(thiefs, made, witnessed_at=STOLEN_AT - 1)
    late = logged(scribe, made)
    trust = Trust(scribe.trust.jwk, history(scribe.trust, revoked=COMPROMISED).encode(), [WITNESS])
    for bundle, origin, problem in [
        (foreign, None, "name the log with --origin"),
        (foreign, ORIGIN, "from another log"),
        (replace(late, proofs=late.proofs + foreign.proofs), None, "backdated forgery"),
    ]:
        with pytest.raises(ProofError, match=problem):
            verify_bundle(bundle, changed(trust, origin=origin))


def test_a_cosignature_from_before_a_recovery_still_counts():
    scribe, made = Scribe(), evidence()
    before = logged(scribe, made, witnessed_at=STOLEN_AT - 1, log_signer=SoftKey())
    scribe.origin += "/recovered-0123abcd"
    after = logged(scribe, made)
    trust = Trust(scribe.trust.jwk, history(scribe.trust, revoked=COMPROMISED).encode(), [WITNESS])
    assert verify_bundle(replace(after, proofs=after.proofs + before.proofs), trust).attestation


def test_a_held_checkpoint_does_not_vouch_for_a_fork_of_its_size():
    true_log, fork = Scribe(), Scribe()
    fork.trust = true_log.trust
    genuine, forged = logged(true_log, evidence()), logged(fork, evidence())
    newest = history(true_log.trust, revoked=COMPROMISED).encode()
    trust = Trust(true_log.trust.jwk, newest, held=Held(true_log.checkpoint(), STOLEN_AT - 1))
    assert verify_bundle(genuine, trust).attestation == Attestation(STOLEN_AT - 1)
    with pytest.raises(ProofError, match="backdated forgery"):
        verify_bundle(forged, trust)


def test_an_older_history_does_not_undo_a_compromise_that_the_proof_shows():
    scribe = Scribe()
    bundle = replace(logged(scribe, evidence()), key_history=history(scribe.trust, revoked=COMPROMISED))
    with pytest.raises(ProofError, match="backdated forgery"):
        verify_bundle(bundle, Trust(scribe.trust.jwk, history(scribe.trust).encode()))
