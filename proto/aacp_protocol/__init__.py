"""The AACP contract: messages, digests, signatures and proofs. Nothing here does I/O."""
