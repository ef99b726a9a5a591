"""From a decision to durable evidence: checks, signature and commit."""
