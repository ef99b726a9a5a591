"""The client of the signing service, for asyncio and for threads."""

from aacp_client.signer.aio import AsyncSignerClient
from aacp_client.signer.blocking import SignerClient
from aacp_client.signer.messages import RenderedAction, SignedEvidence, SignInput

__all__ = ["AsyncSignerClient", "RenderedAction", "SignInput", "SignedEvidence", "SignerClient"]
