"""Compares the token, the store, the anchor, the log and the published keys. It changes none of them."""
