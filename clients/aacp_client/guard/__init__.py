"""An ASGI guard for API operations that declare `x-aacp`. FastAPI's helper is in `.fastapi`."""

from aacp_client.guard.declaration import DeclarationError
from aacp_client.guard.middleware import Guard

__all__ = ["DeclarationError", "Guard"]
