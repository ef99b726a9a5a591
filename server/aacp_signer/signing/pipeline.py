"""Signs a group of decisions: check, sign outside any transaction, then commit."""

import math
import time
from collections.abc import Sequence

from aacp_protocol import cose, jws
from aacp_protocol.encoding import digest, format_time
from aacp_protocol.entries import SignatureEntry
from aacp_protocol.evidence import Evidence
from aacp_protocol.reasons import Reason, RefusalError
from aacp_protocol.v1.signer_pb2 import SignEvidenceRequest
from aacp_signer.hsm.token import KeyMissingError, Token
from aacp_signer.policy import Caller, Policy
from aacp_signer.signing.admission import Item, admit, detached
from aacp_signer.signing.ledger import Draft, Result, commit, draft
from aacp_signer.store.records import State
from aacp_signer.store.store import Store

_CODECS = {"jws": jws, "cose": cose}
_KEY_TROUBLE = (Reason.KEY_UNAVAILABLE, Reason.CLOCK_SKEWED)
_ATTEMPTS = 4


class Pipeline:
    """One run, and the seconds that its stages took. Without a token it answers retries only."""

    def __init__(self, policy: Policy, store: Store, token: Token | None) -> None:
        self._policy, self._store, self._token = policy, store, token
        self.timings = {"validate": 0.0, "sign": 0.0, "commit": 0.0}
        self._lap_started = time.perf_counter()
        self._clock_mark = store.clock_mark()

    def run(self, requests: Sequence[tuple[Caller, SignEvidenceRequest]]) -> list[Result]:
        results: dict[int, Result] = {}
        items: dict[int, Item] = {}
        policy, now = self._policy, self._store.clock()
        for position, (caller, message) in enumerate(requests):
            try:
                items[position] = admit(message, caller, policy, now)
            except RefusalError as refusal:
                results[position] = detached(refusal)
        self._lap("validate")
        try:
            self._close(items, results)
        except RefusalError as refusal:
            results = dict.fromkeys(items, detached(refusal)) | results
        return [results[position] for position in range(len(requests))]

    def _close(self, items: dict[int, Item], results: dict[int, Result]) -> None:
        for _ in range(_ATTEMPTS):
            if not items:
                return
            state, now = self._store.recent_state(), self._store.clock()
            group = list(items.values())
            drafts = self._sign(group, state, now)
            self._lap("sign")
            settled = commit(self._store, group, drafts, math.ceil(now), clock_mark=self._clock_mark)
            results.update(zip(items, settled, strict=True))
            self._lap("commit")
            if self._store.recent_state() is state:
                return
            # The commit found that the keys had changed, so whatever failed on the old ones is signed again.
            items = {position: item for position, item in items.items() if _key_trouble(results[position])}
            for item in items.values():
                if item.refusal is not None and item.refusal.reason in _KEY_TROUBLE:
                    item.refusal = None

    def _sign(self, group: list[Item], state: State, now: float) -> list[Draft | None]:
        by_issuer: dict[str, list[int]] = {}
        for position, item in enumerate(group):
            if item.refusal is None:
                by_issuer.setdefault(item.issuer, []).append(position)
        drafts: list[Draft | None] = [None] * len(group)
        for issuer, positions in by_issuer.items():
            items = [group[position] for position in positions]
            try:
                for position, made in zip(positions, self._sign_for(issuer, items, state, now), strict=True):
                    drafts[position] = made
            except RefusalError as refusal:
                for item in items:
                    item.refusal = detached(refusal)
        return drafts

    def _sign_for(self, issuer: str, items: list[Item], state: State, now: float) -> list[Draft]:
        if self._token is None:
            raise RefusalError(Reason.HSM_UNAVAILABLE)
        key = state.active.get(issuer)
        if key is None:
            raise RefusalError(Reason.KEY_UNAVAILABLE, "The issuer has no active key.")
        if not key.jwk.valid_at(now):
            raise RefusalError(Reason.CLOCK_SKEWED, "The replica's clock is before the active key's window.")
        confirmed_at = format_time(now)
        inputs = [
            _CODECS[item.format].signing_input(_evidence(item, confirmed_at), key.jwk) for item in items
        ]
        try:
            signatures = self._token.sign(key.label, key.jwk, inputs)
        except KeyMissingError:
            raise RefusalError(Reason.KEY_UNAVAILABLE, "This replica's token lacks the active key.") from None
        subject_hash = state.deployment.subject_hash
        return [
            draft(
                _entry(item, confirmed_at, key.kid, digest(signed), subject_hash(item.request.subject)),
                _CODECS[item.format].assemble(signed, signature),
            )
            for item, signed, signature in zip(items, inputs, signatures, strict=True)
        ]

    def _lap(self, stage: str) -> None:
        now = time.perf_counter()
        self.timings[stage] += now - self._lap_started
        self._lap_started = now


def _key_trouble(result: Result) -> bool:
    return isinstance(result, RefusalError) and result.reason in _KEY_TROUBLE


def _evidence(item: Item, confirmed_at: str) -> Evidence:
    return Evidence.for_request(
        item.request,
        decision=item.decision,
        confirmed_at=confirmed_at,
        auth_context=item.auth_context,
        rendering_digest=item.rendering_digest,
    )


def _entry(
    item: Item, confirmed_at: str, kid: str, evidence_digest: str, subject_hash: str
) -> SignatureEntry:
    request = item.request
    return SignatureEntry(
        time=confirmed_at,
        issuer=item.issuer,
        request_id=request.request_id,
        action_digest=request.action_digest,
        audience=request.audience,
        subject_hash=subject_hash,
        caller=item.caller.identity,
        certificate=item.caller.fingerprint,
        evidence_digest=evidence_digest,
        kid=kid,
        format=item.format,
        decision=item.decision,
        lifetime=request.lifetime,
        method=item.auth_context.method,
        loa=item.auth_context.loa,
    )
