"""Bearer secrets. Only their digests are stored, so a copy of the database lets nobody in."""

import secrets

from aacp_protocol.encoding import digest


def new_token() -> str:
    return secrets.token_urlsafe(32)


def token_digest(token: str) -> str:
    return digest(token.encode())
