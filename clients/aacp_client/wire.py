"""How requests, evidence and statuses travel over HTTP between an agent and a guarded API."""

EVIDENCE_HEADER = "AACP-Evidence"
UNOBTAINABLE_HEADER = "AACP-Unobtainable"
PROBLEM_JSON = "application/problem+json"

REQUIRED = "confirmation_required"
STALE = "confirmation_stale"
UNAVAILABLE = "confirmation_unavailable"
