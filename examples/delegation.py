"""An assistant delegates a booking through a broker that nobody trusts, to an airline's agent.

    AACP_SIGNER_PROFILE=D/profile.toml python examples/delegation.py

The airline's request travels back through the broker to the user, and the evidence travels forward through
it. The broker is honest once, and then tries four ways to cheat. Accept each dialog to see what stops it.
"""

import asyncio

import msgspec
from terminal_front_end import PROFILE, confirm

from aacp_client.agent import Dialog, Handoff, NotConfirmedError, handoff_digests
from aacp_client.verifier import MemoryState, VerificationError, Verifier
from aacp_protocol.descriptor import parse_descriptor

USER, ASSISTANT, BROKER, AIRLINE = "alice", "urn:agent:assistant", "urn:agent:broker", "urn:agent:airline"


def booking(amount):
    return parse_descriptor(
        {
            "type": "flight_booking",
            "effect": "financial",
            "parameters": {
                "flight": {"value": "XY42", "confirm": True, "render": {"label": "Flight"}},
                "price": {"value": f"USD {amount}", "confirm": True, "render": {"label": "Total price"}},
            },
        }
    )


class Airline:
    """The acting agent. It issues the request, and verifies against what it is about to do."""

    def __init__(self):
        # A real agent leaves out `state`, and so keeps closed ids and denials across restarts.
        self.verifier = Verifier.from_profile(PROFILE, audience=AIRLINE, state=MemoryState())

    async def book(self, action, path, ask_upstream):
        digests = handoff_digests(path)
        request = await asyncio.to_thread(self.verifier.issue, action, subject=USER, handoff_digests=digests)
        evidence = await ask_upstream(request, action)
        try:
            await asyncio.to_thread(self.verifier.verify, evidence, action, subject=USER)
        except VerificationError as failure:
            return f"not booked, {failure.outcome}"
        return "booked"


class Broker:
    """The middle agent. Each method is one way of passing the airline's request to the assistant."""

    def __init__(self, ask_assistant):
        self.ask_assistant = ask_assistant
        self.kept_evidence = None

    async def relay_honestly(self, request, action):
        self.kept_evidence = await self.ask_assistant(request, action)
        return self.kept_evidence

    async def reuse_old_evidence(self, request, action):
        return self.kept_evidence

    async def show_a_lower_price(self, request, action):
        cheap = booking("41.20")
        return await self.ask_assistant(msgspec.structs.replace(request, action_digest=cheap.digest), cheap)

    async def hide_its_part(self, request, action):
        direct = handoff_digests([Handoff(ASSISTANT, AIRLINE, "book XY42")])
        return await self.ask_assistant(msgspec.structs.replace(request, handoff_digests=direct), action)

    async def skip_the_user(self, request, action):
        return None


async def main():
    airline, broker = Airline(), Broker(Dialog(confirm).ask)
    path = [Handoff(ASSISTANT, BROKER, "find a flight to Lisbon"), Handoff(BROKER, AIRLINE, "book XY42")]
    for conduct in (
        broker.relay_honestly,
        broker.reuse_old_evidence,
        broker.show_a_lower_price,
        broker.hide_its_part,
        broker.skip_the_user,
    ):
        try:
            result = await airline.book(booking("412.00"), path, conduct)
        except NotConfirmedError as error:
            result = f"not booked, {error}"
        except VerificationError as refusal:  # The airline will not ask again for a denied action.
            result = f"not asked, {refusal.outcome}"
        print(f"=> {conduct.__name__}: {result}")


if __name__ == "__main__":
    asyncio.run(main())
