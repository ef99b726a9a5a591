"""Clients of the signer, and verification of what it signs."""
