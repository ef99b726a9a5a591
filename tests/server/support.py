"""Decisions to sign, and calls made as a client in another language would make them."""

import json
import time
from contextlib import contextmanager

import grpc
from google.rpc import error_details_pb2
from grpc_status import rpc_status

from aacp_client.profile import load_profile
from aacp_protocol.descriptor import parse_descriptor
from aacp_protocol.rendering import render
from aacp_protocol.request import new_request
from aacp_protocol.v1 import signer_pb2 as pb

PAYMENT = {
    "type": "payment",
    "effect": "financial",
    "parameters": {
        "amount": {"value": "412.00", "confirm": True, "render": {"label": "Amount"}},
        "card": {"value": "tok_8841", "confirm": True, "render": {"label": "Card", "sensitive": True}},
    },
}
AUDIENCE, SUBJECT = "https://bank.example", "user-5521"


def decision(action=PAYMENT, *, request=None, age=0, method="passkey", loa=3, asked=None, **fields):
    """A SignEvidenceRequest. `asked` holds arguments for a new confirmation request."""
    descriptor = parse_descriptor(action)
    request = request or new_request(descriptor, **{"audience": AUDIENCE, "subject": SUBJECT} | (asked or {}))
    defaults = {
        "request_json": request.canonical(),
        "descriptor_json": descriptor.canonical,
        "rendering_digest": render(descriptor).digest(),
        "decision": pb.DECISION_CONFIRMED,
        "decide_time": {"seconds": int(time.time() - age)},
        "auth_context": {"method": method, "loa": loa},
    }
    return pb.SignEvidenceRequest(**defaults | fields)


def changed(message, **fields):
    kept = {field.name: value for field, value in message.ListFields()}
    return type(message)(**kept | fields)


def with_request(message, **members):
    request = json.loads(message.request_json) | {name.replace("_", "-"): v for name, v in members.items()}
    return changed(message, request_json=json.dumps(request).encode())


def request_id(message):
    return json.loads(message.request_json)["request-id"]


@contextmanager
def open_channel(profile_path):
    profile = load_profile(profile_path)
    files = (profile.ca, profile.key, profile.certificate)
    credentials = grpc.ssl_channel_credentials(*(path.read_bytes() for path in files))
    options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
    with grpc.secure_channel(profile.addresses[0], credentials, options) as channel:
        yield channel


def details(error):
    """The status code's name, the reason and the field of a failed call."""
    info, bad_request = error_details_pb2.ErrorInfo(), error_details_pb2.BadRequest()
    for detail in rpc_status.from_call(error).details:
        assert detail.Unpack(info) or detail.Unpack(bad_request)
    assert info.domain == "aacp-signer"
    field = "".join(violation.field for violation in bad_request.field_violations)
    return error.code().name, info.reason, field


def refusal(method, message):
    try:
        response = method(message, timeout=30)
    except grpc.RpcError as error:
        return details(error)
    raise AssertionError(f"the call succeeded: {response}")
