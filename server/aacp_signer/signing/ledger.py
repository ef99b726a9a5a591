"""The commit that gives a request-id its one outcome."""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from aacp_protocol.entries import SignatureEntry, UnobtainableEntry, decode_entry, encode_entry
from aacp_protocol.merkle import leaf_hash
from aacp_protocol.reasons import Code, Reason, RefusalError
from aacp_signer.signing.admission import Claim, detached
from aacp_signer.store.database import Row
from aacp_signer.store.records import State
from aacp_signer.store.store import Store
from aacp_signer.store.transaction import Outcome, Transaction

OutcomeEntry = SignatureEntry | UnobtainableEntry


class Closed(msgspec.Struct, gc=False):
    """A committed outcome. It is not `fresh` when an earlier call made it."""

    log_index: int
    entry: OutcomeEntry
    evidence: bytes | None
    fresh: bool


class Draft(msgspec.Struct, gc=False):
    """An outcome that nobody may see before it is committed."""

    entry: OutcomeEntry
    evidence: bytes | None
    body: bytes
    leaf_hash: bytes


def draft(entry: OutcomeEntry, evidence: bytes | None = None) -> Draft:
    body = encode_entry(entry)
    return Draft(entry, evidence, body, leaf_hash(body))


Result = Closed | RefusalError

_UNTIMELY = (Reason.DECISION_TOO_LATE, Reason.DECISION_IN_FUTURE, Reason.DESCRIPTOR_EXPIRED)


def commit(
    store: Store,
    claims: Sequence[Claim],
    drafts: Sequence[Draft | None],
    last_use: int = 0,
    *,
    clock_mark: float,
) -> list[Result]:
    """Settle each claim: with its draft, with what is stored, or with a refusal.

    A claim without a draft has a `refusal`. `last_use` is no earlier than any draft's confirmed-at.
    `clock_mark` was taken before the clock was read for any of them.
    """
    # A refusal that rests on our clock is final, so the clock is checked for it as for a signature.
    if any(drafts) or any(map(_is_untimely, claims)):
        try:
            # Commit before answering. A crash may leave an entry whose caller never heard back (its retry
            # gets the same bytes), but never a released signature with no entry.
            with store.write() as transaction:
                store.require_no_step_since(clock_mark)
                return _settle(transaction, claims, drafts, last_use)
        except RefusalError as refusal:
            if refusal.reason is not Reason.CLOCK_SKEWED:
                raise
            # Copies, since a caller that tries again must still know which claims were late.
            claims = [
                replace(claim, refusal=detached(refusal))
                if not claim.refusal or _is_untimely(claim)
                else claim
                for claim in claims
            ]
    with store.read() as transaction:
        return _settle(transaction, claims, [None] * len(claims), last_use)


def _is_untimely(claim: Claim) -> bool:
    return claim.refusal is not None and claim.refusal.reason in _UNTIMELY


def _settle(
    transaction: Transaction, claims: Sequence[Claim], drafts: Sequence[Draft | None], last_use: int
) -> list[Result]:
    state = transaction.state()
    taken = transaction.outcomes([claim.request_id for claim in claims])
    index = transaction.head.size
    entries: list[Row] = []
    outcomes: list[Row] = []
    results: list[Result] = []
    used = set()
    for claim, made in zip(claims, drafts, strict=True):
        key = (claim.issuer, claim.request_id)
        if state.suspends(*claim.caller):
            results.append(RefusalError(Reason.CALLER_SUSPENDED))
        elif key in taken:
            results.append(_repeat(state, claim, taken[key]))
        elif made is None:
            results.append(claim.refusal or RefusalError(Reason.INTERNAL_ERROR))
        elif isinstance(made.entry, SignatureEntry) and not _is_active(state, made.entry):
            results.append(RefusalError(Reason.KEY_UNAVAILABLE, "The key changed while signing."))
        else:
            if isinstance(made.entry, SignatureEntry):
                used.add(made.entry.kid)
            row = (index, claim.issuer, claim.request_id, claim.input_hash, made.evidence)
            outcomes.append(row)
            entries.append((index, made.body, made.leaf_hash))
            taken[key] = Outcome(*row, made.body)
            results.append(Closed(index, made.entry, made.evidence, True))
            index += 1
    if entries:
        transaction.append_rows(entries, outcomes)
        for kid in used:
            transaction.note_use(kid, last_use)
    return results


def _is_active(state: State, entry: SignatureEntry) -> bool:
    # A live key's window only ever widens, so the check made before signing still holds.
    active = state.active.get(entry.issuer)
    return active is not None and active.kid == entry.kid


def _repeat(state: State, claim: Claim, outcome: Outcome) -> Result:
    if outcome.input_hash == claim.input_hash:
        try:
            return require_intact(state, stored(outcome))
        except RefusalError as refusal:
            return detached(refusal)
    if claim.refusal is not None and claim.refusal.reason.code is Code.PERMISSION_DENIED:
        # A caller learns nothing of request-ids outside its scope.
        return claim.refusal
    return RefusalError(Reason.REQUEST_ID_CLOSED, field="request_json.request-id")


def stored(outcome: Outcome) -> Closed:
    entry = decode_entry(outcome.entry) if outcome.entry else None
    if not isinstance(entry, OutcomeEntry):
        raise RefusalError(Reason.INTERNAL_ERROR, f"The log lacks the entry of outcome {outcome.log_index}.")
    return Closed(outcome.log_index, entry, outcome.evidence, False)


def require_intact(state: State, closed: Closed) -> Closed:
    """Refuse to hand out evidence that is gone, or that no verifier would accept any more."""
    if isinstance(closed.entry, SignatureEntry):
        # On PostgreSQL the outcome may be newer than the state, and name a key made during this call.
        if (key := state.keys.get(closed.entry.kid)) and key.jwk.compromised:
            raise RefusalError(Reason.KEY_COMPROMISED)
        if closed.evidence is None:
            raise RefusalError(Reason.EVIDENCE_PURGED)
    return closed
