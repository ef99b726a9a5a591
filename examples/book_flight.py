"""A single agent books a flight at the guarded API in flight_api.py.

AACP_SIGNER_PROFILE=D/profile.toml python examples/book_flight.py [API_URL]
"""

import asyncio
import sys

import httpx
from terminal_front_end import confirm

from aacp_client.agent import (
    ActionDeniedError,
    ConfirmationStaleError,
    ConfirmationUnobtainableError,
    ConfirmingClient,
    Dialog,
    EvidenceRefusedError,
    OutcomeUnknownError,
)

BOOKING = {
    "flight": "XY42",
    "passenger": "A. Example",
    "price": {"amount": "412.00", "currency": "USD"},
    "card": "tok_8841",
    "seat": "window",
}


async def book(api: ConfirmingClient) -> str:
    """A tool for a model: the answer says what happened, and what it may do next."""
    try:
        response = await api.request("POST", "/bookings", json=BOOKING)
    except ActionDeniedError:
        return "Not booked: the user said no. Do not try again unless the user asks."
    except ConfirmationUnobtainableError as error:
        return f"Not booked: the user could not be asked ({error.status.reason}). Try again later."
    except ConfirmationStaleError:
        return "Not booked: the confirmation ran out before it was used. You may ask again."
    except EvidenceRefusedError as error:
        return f"Not booked: the API refused the evidence as {error.outcome}."
    except OutcomeUnknownError:
        return "Perhaps booked: the API's answer was lost. List the bookings before trying again."
    return f"Booked as number {response.raise_for_status().json()['number']}."


async def main(url: str = "http://127.0.0.1:8000") -> None:
    async with httpx.AsyncClient(base_url=url, headers={"Authorization": "Bearer alice"}, timeout=30) as http:
        print(await book(ConfirmingClient(http, Dialog(confirm))))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
