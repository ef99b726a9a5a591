"""The processes that hold the token. A thread stuck in a vendor module cannot be killed; they can."""
