"""The Merkle log over the audit entries."""
