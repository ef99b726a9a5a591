"""Inputs shared by the protocol's tests."""

from hypothesis import HealthCheck, settings

from aacp_client.conformance.actions import FLIGHT
from aacp_protocol.descriptor import parse_descriptor
from aacp_protocol.evidence import AuthContext, Evidence
from aacp_protocol.rendering import render
from aacp_protocol.request import new_request

seeded = settings(
    max_examples=150, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)


def make_evidence(**request_options):
    descriptor = parse_descriptor(FLIGHT)
    options = {"audience": "https://air.example", "subject": "user:zoë"} | request_options
    return Evidence.for_request(
        new_request(descriptor, **options),
        decision="confirmed",
        confirmed_at="2030-01-01T12:00:00.000Z",
        auth_context=AuthContext("passkey", 3),
        rendering_digest=render(descriptor).digest(),
    )


def showing(value, **hints):
    return {
        "type": "t",
        "parameters": {"v": {"value": value, "confirm": True, "render": {"label": "V"} | hints}},
    }


def mutated(rng, data, fragments):
    """`data` with a few bytes changed, dropped, repeated or put in."""
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        start = rng.randrange(len(data) + 1)
        end = start + rng.choice([0, 0, 1, 1, 2, 12])
        source = rng.randrange(len(data) + 1)
        data[start:end] = rng.choice(
            [b"", rng.randbytes(1), rng.choice(fragments), data[source : source + 20]]
        )
    return bytes(data)
