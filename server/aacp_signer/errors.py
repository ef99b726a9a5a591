"""Faults that only an operator can mend. What callers are told is in `aacp_protocol.reasons`."""

# sysexits' EX_CONFIG. A supervisor should not restart the service on it.
SETUP_EXIT_CODE = 78


class SetupError(Exception):
    """The configuration, the PIN or the store is wrong, and trying again will not help."""
