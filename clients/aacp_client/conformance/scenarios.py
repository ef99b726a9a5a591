"""What each verification case changes in an otherwise good confirmation, and what must come of it.

The outcomes are written down from the protocol's table of steps. No verifier is run to find them.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from aacp_protocol.encoding import b64url, digest
from aacp_protocol.evidence import AuthContext

LIFETIME = 300
DIALOG_TIME = 600
SKEW = 30

KeyName = Literal["ES256", "EdDSA", "retired", "closing", "ended", "future", "compromised", "stranger"]
Flaw = Literal[
    "missing",
    "truncated",
    "alg-none",
    "other-alg",
    "key-in-header",
    "other-type",
    "flipped-signature",
    "swapped-payload",
    "loose-payload",
    "unknown-member",
]


@dataclass(frozen=True)
class Scenario:
    """Times are seconds from `confirmed-at`. The mappings replace members of the good confirmation."""

    name: str
    outcome: str
    step: int | None
    description: str
    key: KeyName = "ES256"
    flaw: Flaw | None = None
    descriptor: Mapping[str, Any] = field(default_factory=dict)
    request: Mapping[str, Any] = field(default_factory=dict)
    evidence: Mapping[str, Any] = field(default_factory=dict)
    operation: Mapping[str, Any] = field(default_factory=dict)
    policy: Mapping[str, Any] = field(default_factory=dict)
    issued_at: int = -20
    now: int = 10
    closed: bool = False


_PATH = [digest(b"first handoff"), digest(b"second handoff")]
_DELEGATED = {"handoff_digests": _PATH}
_UNSHOWN = {"rendering_digest": None}
_DENIED = {"decision": "denied"}
_WEAK = {"auth_context": AuthContext("oauth-session", 1)}
_ELSEWHERE = {"audience": "https://other.example"}
_OTHER_PLACE = {"locations": ["https://other.example/bookings"]}
_LATE = LIFETIME + 1

# fmt: off
SCENARIOS = (
    Scenario("es256", "verified", None, "A good confirmation."),
    Scenario("eddsa", "verified", None, "A good confirmation under an Ed25519 key.", key="EdDSA"),
    Scenario("last-moment", "verified", None, "The lifetime ends just now.", now=LIFETIME),
    Scenario("within-skew", "verified", None, "The signer's clock is ahead by the skew.",
             issued_at=-SKEW - 20, now=-SKEW),
    Scenario("superseded-key", "verified", None, "The key was revoked as superseded afterwards.",
             key="retired"),
    Scenario("window-edge", "verified", None, "The key's window ends at confirmed-at.", key="closing"),
    Scenario("delegated", "verified", None, "The handoff digests are those asked for.", request=_DELEGATED),
    Scenario("reversible-unshown", "verified", None, "A reversible action needs no rendering digest.",
             descriptor={"reversible": True}, evidence=_UNSHOWN),
    Scenario("policy-waives-rendering", "verified", None, "Policy wants no rendering digest.",
             evidence=_UNSHOWN, policy={"require-rendering-digest": False}),

    Scenario("no-evidence", "absent", 1, "The call carries no evidence.", flaw="missing"),

    Scenario("truncated", "invalid", 2, "Only the first half of the token arrives.", flaw="truncated"),
    Scenario("alg-none", "invalid", 2, "The header names no signature algorithm.", flaw="alg-none"),
    Scenario("other-alg", "invalid", 2, "The header's algorithm is not the key's.", flaw="other-alg"),
    Scenario("key-in-header", "invalid", 2, "A stranger signs, and brings the key along.",
             key="stranger", flaw="key-in-header"),
    Scenario("other-type", "invalid", 2, "The header's type is not that of evidence.", flaw="other-type"),
    Scenario("flipped-signature", "invalid", 2, "One bit of the signature is changed.",
             flaw="flipped-signature"),
    Scenario("swapped-payload", "invalid", 2, "A confirmation carries the signature of a denial.",
             flaw="swapped-payload"),
    Scenario("loose-payload", "invalid", 2, "The signed payload's members are out of order.",
             flaw="loose-payload"),
    Scenario("unknown-member", "invalid", 2, "The signed payload has a member too many.",
             flaw="unknown-member"),
    Scenario("unknown-key", "unverifiable", 2, "No trusted issuer lists the kid.", key="stranger"),
    Scenario("after-window", "unverifiable", 2, "The key's window ended a second before.", key="ended"),
    Scenario("before-window", "unverifiable", 2, "The key's window begins a second later.", key="future"),
    Scenario("compromised-key", "unverifiable", 2, "The key was revoked as compromised afterwards.",
             key="compromised"),

    Scenario("changed-action", "mismatched", 3, "The operation is not the one that was confirmed.",
             operation=_OTHER_PLACE),
    Scenario("other-user", "mismatched", 3, "Another user confirmed.", evidence={"subject": "user:other"}),

    Scenario("other-audience", "diverted", 4, "The evidence is for another agent.", evidence=_ELSEWHERE),
    Scenario("handoffs-dropped", "diverted", 4, "The handoff digests asked for are missing.",
             request=_DELEGATED, evidence={"handoff_digests": None}),
    Scenario("handoffs-reordered", "diverted", 4, "The handoff digests are in another order.",
             request=_DELEGATED, evidence={"handoff_digests": _PATH[::-1]}),

    Scenario("denial", "denied", 5, "The user said no.", evidence=_DENIED),

    Scenario("past-lifetime", "stale", 6, "The lifetime ended a second ago.", now=_LATE),
    Scenario("from-the-future", "stale", 6, "confirmed-at is ahead by more than the skew.",
             issued_at=-SKEW - 20, now=-SKEW - 1),
    Scenario("descriptor-expired", "stale", 6, "The descriptor expired after the confirmation.",
             descriptor={"expires": "2030-01-01T12:00:05Z"}),
    Scenario("old-request", "stale", 6, "The request is older than the dialog time plus the lifetime.",
             issued_at=-DIALOG_TIME - LIFETIME),
    Scenario("used-before", "replay", 6, "The request is already closed.", closed=True),
    Scenario("unknown-request", "replay", 6, "The verifier never issued this request-id.",
             evidence={"request_id": "00000000-0000-4000-8000-000000000000"}),
    Scenario("other-challenge", "replay", 6, "The challenge is not the request's.",
             evidence={"challenge": b64url(bytes(32))}),

    Scenario("below-request", "insufficient-assurance", 7, "The level is below the request's minimum.",
             request={"min_loa": 2}, evidence=_WEAK),
    Scenario("below-policy", "insufficient-assurance", 7, "The level is below the policy's minimum.",
             policy={"min-loa": 4}),
    Scenario("other-method", "insufficient-assurance", 7, "Policy does not accept the method.",
             policy={"methods": ["device-unlock"]}),

    Scenario("unshown", "unexercised", 8, "An irreversible action has no rendering digest.",
             evidence=_UNSHOWN),
    Scenario("other-rendering", "mismatched", 8, "The user was shown something else.",
             evidence={"rendering_digest": digest(b"another rendering")}),

    # Two faults at once: the earlier step decides.
    Scenario("unknown-key-and-bad-signature", "unverifiable", 2, "The kid is judged before the signature.",
             key="stranger", flaw="flipped-signature"),
    Scenario("bad-signature-and-compromised", "invalid", 2, "The signature is judged before revocation.",
             key="compromised", flaw="flipped-signature"),
    Scenario("changed-and-diverted", "mismatched", 3, "Step 3 comes before step 4.",
             operation=_OTHER_PLACE, evidence=_ELSEWHERE),
    Scenario("diverted-and-denied", "diverted", 4, "Step 4 comes before step 5.",
             evidence=_ELSEWHERE | _DENIED),
    Scenario("denied-and-late", "denied", 5, "Step 5 comes before step 6.", evidence=_DENIED, now=_LATE),
    Scenario("late-and-used", "stale", 6, "Freshness is judged before replay.", now=_LATE, closed=True),
    Scenario("used-and-weak", "replay", 6, "Step 6 comes before step 7.",
             request={"min_loa": 2}, evidence=_WEAK, closed=True),
    Scenario("weak-and-unshown", "insufficient-assurance", 7, "Step 7 comes before step 8.",
             request={"min_loa": 2}, evidence=_WEAK | _UNSHOWN),
)
# fmt: on
