from aacp_client.conformance.actions import FLIGHT
from aacp_protocol import ijson
from aacp_protocol.descriptor import parse_descriptor
from aacp_protocol.rendering import render
from aacp_protocol.request import new_request

DESCRIPTOR = parse_descriptor(ijson.parse(FLIGHT) | {"expires": None})


def sign(deployment, format="jws", **request_options):
    """A confirmation of the flight, in its text form."""
    request = new_request(DESCRIPTOR, audience="https://air.example", subject="user:zoë", **request_options)
    shown = render(DESCRIPTOR).digest()
    with deployment.client() as client:
        return client.sign(
            request,
            DESCRIPTOR,
            rendering_digest=shown,
            decision="confirmed",
            method="passkey",
            loa=3,
            format=format,
        ).token
