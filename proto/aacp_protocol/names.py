"""Every spelling on the wire, so that following a later text of the draft changes one file."""

from typing import Final

VERSION: Final = "1"
RENDERING_VERSION = "1"

EVIDENCE_JWS_TYPE = "aacp-evidence+jws"
EVIDENCE_COSE_TYPE = "application/aacp-evidence+cbor"
HISTORY_TYPE = "jwk-set+jwt"
ENDORSEMENT_TYPE = "aacp-trust-endorsement+jws"

# Python attribute: member on the wire. An attribute that is not listed is spelled as it stands.
MEMBERS = {
    "action_digest": "action-digest",
    "auth_context": "auth-context",
    "confirmed_at": "confirmed-at",
    "handoff_digests": "handoff-digests",
    "min_loa": "min-loa",
    "rendering_digest": "rendering-digest",
    "reported_at": "reported-at",
    "request_id": "request-id",
    "value_label": "value-label",
}
