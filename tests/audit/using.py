"""Using a running service as a front-end and as an auditor."""

import json

from click.testing import CliRunner

from aacp_protocol.descriptor import parse_descriptor
from aacp_protocol.rendering import render
from aacp_protocol.request import new_request
from aacp_signer.cli import main

PAYMENT = {
    "type": "payment",
    "parameters": {
        "amount": {"value": "EUR 98765.43", "confirm": True, "render": {"label": "Amount"}},
        "card": {"value": "tok_secret_8841", "confirm": True, "render": {"label": "Card", "sensitive": True}},
    },
}
DESCRIPTOR = parse_descriptor(PAYMENT)
SUBJECT = "ada.private@example.com"


def sign(client, *, audience="https://shop.example", subject=SUBJECT, decision="confirmed", **options):
    """Returns the request and its evidence."""
    request = new_request(DESCRIPTOR, audience=audience, subject=subject)
    shown = render(DESCRIPTOR).digest()
    answer = {"rendering_digest": shown, "decision": decision, "method": "passkey", "loa": 3}
    return request, client.sign(request, DESCRIPTOR, **answer, **options)


def audit(profile, *args, status=0, input=None):
    """Runs `aacp-signer audit` in this process, which saves a start-up for each call."""
    options = ["--profile", profile] if profile else []
    command = [str(part) for part in ("audit", *args, *options)]
    result = CliRunner().invoke(main, command, input=input, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def search(profile, *args):
    return json.loads(audit(profile, "search", "--json", *args).stdout)


def save(path, text):
    path.write_text(text)
    return path
