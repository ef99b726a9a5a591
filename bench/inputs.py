"""Varied descriptors and requests with fresh ids. All of it is made outside the timed part."""

import functools
import os
import random
import uuid
from typing import Any, NamedTuple

import msgspec

from aacp_client.signer import SignInput, messages
from aacp_protocol.descriptor import Descriptor, parse_descriptor
from aacp_protocol.encoding import b64url
from aacp_protocol.rendering import render
from aacp_protocol.request import ConfirmationRequest, new_request

AUDIENCE = "https://agent.example"
METHOD, LOA = "passkey", 3

_POOL = 2048
_NAMES = (
    "Ana Sánchez",
    "Bob Miller",
    "Chen Wei",
    "Dörte Weiß",
    "Eve Clark",
    "Femi Ade",
    "Gus Lee",
    "Ivy Roy",
)
_WORDS = ("window", "aisle", "direct", "return", "flexible", "economy", "morning", "evening", "refundable")


class Action(NamedTuple):
    """A descriptor, and a request for it that serves as the pattern for fresh ones."""

    descriptor: Descriptor
    rendering_digest: str
    request: ConfirmationRequest

    def decision(self, request: ConfirmationRequest | None = None) -> SignInput:
        """A confirmation of the given request, or else of one with a new id and challenge."""
        request = request or msgspec.structs.replace(
            self.request, request_id=str(uuid.uuid4()), challenge=b64url(os.urandom(32))
        )
        return SignInput(request, self.descriptor, self.rendering_digest, "confirmed", METHOD, LOA)


def _parameters(chance: random.Random) -> dict[str, Any]:
    def shown(label: str, value: object, **hints: object) -> dict[str, Any]:
        return {"value": value, "confirm": True, "render": {"label": label, **hints}}

    amount = f"{chance.randrange(20, 5000)}.{chance.randrange(100):02}"
    price = {"amount": amount, "currency": chance.choice(("USD", "EUR", "GBP"))}
    return {
        "flight": shown("Flight", f"XY{chance.randrange(10_000)}"),
        "passenger": shown("Passenger", chance.choice(_NAMES)),
        "date": shown(
            "Departure", f"2031-{chance.randint(1, 12):02}-{chance.randint(1, 28):02}", format="date"
        ),
        "price": shown(
            "Total price", price, format="currency", **{"value-label": f"{price['currency']} {amount}"}
        ),
        "card": shown("Card", f"tok_{chance.getrandbits(64):x}", sensitive=True),
        "fare": shown("Fare", chance.sample(_WORDS, 3), description=" ".join(chance.choices(_WORDS, k=12))),
        "bags": {"value": chance.randrange(4)},
        "note": {"value": " ".join(chance.choices(_WORDS, k=chance.randrange(4, 16)))},
    }


@functools.cache
def actions(scale: int = 1) -> list[Action]:
    """Different actions with about `scale` KiB of descriptor each."""
    chance, made = random.Random(scale), []
    for _ in range(_POOL // scale):
        parameters = {
            f"{name}{leg or ''}": value for leg in range(scale) for name, value in _parameters(chance).items()
        }
        descriptor = parse_descriptor(
            {
                "type": "flight_booking",
                "actions": ["book"],
                "locations": [f"https://air.example/bookings/{chance.getrandbits(32):x}"],
                "effect": "financial",
                "reversible": False,
                "parameters": parameters,
            }
        )
        request = new_request(descriptor, audience=AUDIENCE, subject=f"user-{chance.getrandbits(32):x}")
        made.append(Action(descriptor, render(descriptor).digest(), request))
    return made


def some_actions(count: int, scale: int = 1) -> list[Action]:
    return random.choices(actions(scale), k=count)


def decisions(count: int, scale: int = 1) -> list[SignInput]:
    return [action.decision() for action in some_actions(count, scale)]


def encode(item: SignInput) -> bytes:
    """The item as a BatchSignEvidenceRequest of one."""
    return messages.encode_decision(*msgspec.structs.astuple(msgspec.structs.replace(item, issuer="")))
