"""A proof of one piece of evidence, in a file that verifies offline for as long as its signatures hold."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

import msgspec

from aacp_client.audit.rules import compromise_start
from aacp_protocol import jws
from aacp_protocol.checkpoint import Checkpoint, InclusionProof, first_origin, parse_inclusion_proof
from aacp_protocol.descriptor import Descriptor
from aacp_protocol.encoding import format_time, parse_time
from aacp_protocol.entries import SignatureEntry, decode_entry
from aacp_protocol.errors import InputError
from aacp_protocol.evidence import Evidence, Token
from aacp_protocol.history import KeyHistory, follow_endorsements, verify_history
from aacp_protocol.keys import Jwk, require_consistent, verify_signature
from aacp_protocol.limits import MAX_HISTORY_BYTES
from aacp_protocol.merkle import ProofError, leaf_hash
from aacp_protocol.names import ENDORSEMENT_TYPE
from aacp_protocol.note import NoteKey
from aacp_protocol.rendering import Rendering, render
from aacp_protocol.request import parse_request_id
from aacp_protocol.schema import parse_as
from aacp_protocol.tokens import open_token, trimmed

MAX_BUNDLE_BYTES = 2 * MAX_HISTORY_BYTES


class Bundle(msgspec.Struct, frozen=True, rename="kebab", forbid_unknown_fields=True):
    format: Literal["aacp-proof/1"]
    evidence: str
    issuer_url: str
    key_history: str
    # It signed the first proof's checkpoint. It is here for those who have pinned a later key, and is
    # believed only if their own key history names it.
    trust_key: Jwk
    # In the form of c2sp.org/tlog-proof, each with the entry as its extra data.
    proofs: Annotated[list[str], msgspec.Meta(min_length=1, max_length=64)]

    def encode(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self)) + b"\n"


def parse_bundle(data: bytes) -> Bundle:
    try:
        return parse_as(data, Bundle, MAX_BUNDLE_BYTES)
    except InputError as error:
        raise InputError(f"not a file that `audit prove` wrote ({error})") from None


@dataclass(frozen=True)
class Held:
    """A checkpoint that the auditor has had since `time`, by their own records."""

    checkpoint: Checkpoint
    time: float


@dataclass(frozen=True)
class Trust:
    """What the auditor brings. None of it may come from the bundle's author."""

    pinned: Jwk
    newest_history: bytes | None = None
    witnesses: Sequence[NoteKey] = ()
    held: Held | None = None
    # The log's name, for a proof whose checkpoints were signed by a trust key that is no longer trusted.
    origin: str | None = None


@dataclass(frozen=True, order=True)
class Attestation:
    """The entry was in the log by `time`, on the word of a witness or, with none named, of the auditor."""

    time: float
    witness: str = ""


@dataclass(frozen=True)
class Proven:
    evidence: Evidence
    digest: str
    key: Jwk
    history: KeyHistory
    index: int
    origin: str
    # The earliest. It is before the compromise if the key is compromised.
    attestation: Attestation | None


def verify_bundle(bundle: Bundle, trust: Trust) -> Proven:
    """Raises `ProofError` or `InputError` unless the evidence is genuine and logged."""
    token = open_token(bundle.evidence)
    history, key = _find_key(bundle, trust, token.kid)
    evidence = _verify_token(token, key)
    trust_keys = _trust_keys(bundle, trust, history)
    proofs = _of_the_log([_verify_proof(text, token, evidence) for text in bundle.proofs], trust_keys, trust)
    attestation = min((found for proof in proofs for found in _attest(proof, trust)), default=None)
    if key.compromised:
        _require_before_compromise(key, attestation)
    vouched = [proof for proof in proofs if proof.checkpoint.signed_by(trust_keys) or _attest(proof, trust)]
    if not vouched:
        raise ProofError("no checkpoint in the proof is signed by a trust key or a witness that you trust")
    proof = vouched[0]
    return Proven(evidence, token.digest, key, history, proof.index, proof.checkpoint.origin, attestation)


def decided_action(proven: Proven, descriptor: Descriptor) -> Rendering:
    """What the user was shown, if this descriptor is the one that the evidence is about."""
    if descriptor.digest != proven.evidence.action_digest:
        raise ProofError("the evidence is genuine, but for another action than this descriptor's")
    rendering = render(descriptor)
    if proven.evidence.rendering_digest not in (None, rendering.digest()):
        raise ProofError("the evidence is for this action, but the user was shown another rendering of it")
    return rendering


def _find_key(bundle: Bundle, trust: Trust, kid: str) -> tuple[KeyHistory, Jwk]:
    """The auditor's history decides, since a forger would enclose one from before the revocation."""
    newest = None
    if trust.newest_history is not None:
        newest = verify_history(trust.newest_history, issuer_url=bundle.issuer_url, pinned=trust.pinned)
    try:
        enclosed = verify_history(bundle.key_history, issuer_url=bundle.issuer_url, pinned=trust.pinned)
    except InputError as error:
        if newest is None:
            raise ProofError(
                f"{error}; if you pinned a later key, give a key history that it signed"
            ) from None
        enclosed = newest
    history = newest or enclosed
    key = next((key for key in history.keys if key.kid == kid), None)
    if key is None:
        raise ProofError(f"the key history of {format_time(history.issued_at)} lacks the evidence's key")
    for other in enclosed.keys:
        if other.kid == kid and other.compromised and compromise_start(other) < compromise_start(key):
            return enclosed, other
    return history, key


def _verify_token(token: Token, key: Jwk) -> Evidence:
    if token.alg != key.alg or not verify_signature(key, token.signing_input, token.signature):
        raise ProofError(f"the evidence's signature does not hold under key {key.kid}")
    evidence = token.evidence()
    if not key.valid_at(parse_time(evidence.confirmed_at)):
        raise ProofError(f"the evidence's time is outside the window of key {key.kid}")
    return evidence


def _verify_proof(text: str, token: Token, evidence: Evidence) -> InclusionProof:
    proof = parse_inclusion_proof(text)
    body = proof.extra or b""
    proof.verify(leaf_hash(body))
    entry = signature_entry(body)
    if entry is None or entry.evidence_digest != token.digest:
        raise ProofError(f"entry {proof.index} is not the record of this evidence")
    if differing := _misrecorded(entry, token, evidence):
        raise ProofError(f"entry {proof.index} misstates the evidence's {', '.join(differing)}")
    return proof


def _misrecorded(entry: SignatureEntry, token: Token, evidence: Evidence) -> list[str]:
    """Searches and the rules of `audit verify` see only the entry, so a false one hides the evidence."""
    pairs = {
        "kid": (entry.kid, token.kid),
        "time": (entry.time, evidence.confirmed_at),
        "request-id": (entry.request_id.lower(), parse_request_id(evidence.request_id)),
        "action-digest": (entry.action_digest, evidence.action_digest),
        "audience": (entry.audience, evidence.audience),
        "decision": (entry.decision, evidence.decision),
        "method": (entry.method, evidence.auth_context.method),
        "loa": (entry.loa, evidence.auth_context.loa),
    }
    return [name for name, (logged, signed) in pairs.items() if logged != signed]


def _of_the_log(proofs: list[InclusionProof], trust_keys: list[Jwk], trust: Trust) -> list[InclusionProof]:
    """A witness cosigns other logs too. In one of their own, a thief can log what they will sign later."""
    known = [proof.checkpoint.origin for proof in proofs if proof.checkpoint.signed_by(trust_keys)]
    known += [trust.held.checkpoint.origin] if trust.held else []
    origins = set(map(first_origin, [trust.origin] if trust.origin else known))
    if not origins:
        raise ProofError(
            "no checkpoint in the proof is signed by a trust key that you trust. If that key was stolen and "
            "replaced, name the log with --origin and a witness with --witness"
        )
    ours = [proof for proof in proofs if first_origin(proof.checkpoint.origin) in origins]
    if not ours:
        raise ProofError("the proof is from another log than the one that you named or hold a checkpoint of")
    return ours


def signature_entry(body: bytes) -> SignatureEntry | None:
    try:
        entry = decode_entry(body)
    except (ValueError, RecursionError):
        return None
    return entry if isinstance(entry, SignatureEntry) else None


def _attest(proof: InclusionProof, trust: Trust) -> list[Attestation]:
    checkpoint, held = proof.checkpoint, trust.held
    found = [Attestation(time, name) for name, time in checkpoint.witnessed_by(trust.witnesses).items()]
    if held and (held.checkpoint.size, held.checkpoint.root) == (checkpoint.size, checkpoint.root):
        found.append(Attestation(held.time))
    return found


def _require_before_compromise(key: Jwk, attestation: Attestation | None) -> None:
    """Whoever had the token could sign checkpoints too, so the log's own signature proves no time."""
    start = compromise_start(key)
    if attestation is None or attestation.time >= start:
        known = (
            f"the earliest independent record of this evidence is from {format_time(attestation.time)}"
            if attestation
            else "no checkpoint in the proof was cosigned by a witness that you named, or held by you"
        )
        raise ProofError(
            f"key {key.kid} is compromised since {format_time(start)}, and {known}. "
            "It cannot be told from a backdated forgery"
        )


def _trust_keys(bundle: Bundle, trust: Trust, history: KeyHistory) -> list[Jwk]:
    keys = follow_endorsements(trust.pinned, history.endorsements)
    endorsers = {jws.open_typed(trimmed(text), ENDORSEMENT_TYPE)[0].kid for text in history.endorsements}
    if bundle.trust_key.kid in endorsers:
        require_consistent(bundle.trust_key)
        keys.append(bundle.trust_key)
    return keys
