"""An issuer with a software key, so that tests can sign what the real service would refuse to."""

import json

import msgspec
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, utils

from aacp_client.keysource import StaticKeySource
from aacp_client.verifier import MemoryState, VerificationError, Verifier
from aacp_protocol import cose, jws
from aacp_protocol.descriptor import parse_descriptor
from aacp_protocol.encoding import b64url, format_time
from aacp_protocol.evidence import Evidence, auth_context
from aacp_protocol.history import sign_history
from aacp_protocol.keys import jwk_from_public_bytes
from aacp_protocol.rendering import render
from aacp_protocol.request import parse_request
from aacp_protocol.tokens import token_text

AUDIENCE = "https://air.example"
ISSUER = "https://cs.example"
PAYMENT = {
    "type": "payment",
    "effect": "financial",
    "parameters": {
        "amount": {"value": "412.00", "confirm": True, "render": {"label": "Amount"}},
        "card": {
            "value": "tok_8841",
            "confirm": True,
            "render": {"label": "Card", "value-label": "Visa 8841", "sensitive": True},
        },
    },
}
BOOKING = {
    "flight": "XY42",
    "passenger": "A. Example",
    "price": {"amount": "412.00", "currency": "USD"},
    "card": "tok_8841",
    "seat": "window",
}


class Clock:
    now = 1_800_000_000.0

    def __call__(self):
        return self.now


class SoftIssuer:
    def __init__(self, clock, **window):
        self.clock = clock
        self._key = ec.generate_private_key(ec.SECP256R1())
        point = self._key.public_key().public_bytes(
            serialization.Encoding.X962, serialization.PublicFormat.UncompressedPoint
        )
        self.jwk = msgspec.structs.replace(jwk_from_public_bytes("ES256", point), **window)

    def signature(self, message):
        r, s = utils.decode_dss_signature(self._key.sign(message, ec.ECDSA(hashes.SHA256())))
        return r.to_bytes(32) + s.to_bytes(32)

    def sign(self, request, descriptor, *, format="jws", method="passkey", loa=3, age=0, **changes):
        evidence = Evidence.for_request(
            request,
            decision="confirmed",
            confirmed_at=format_time(self.clock() - age),
            auth_context=auth_context(method, loa),
            rendering_digest=render(descriptor).digest(),
        )
        codec = {"jws": jws, "cose": cose}[format]
        signed = codec.signing_input(msgspec.structs.replace(evidence, **changes), self.jwk)
        return token_text(codec.assemble(signed, self.signature(signed)))

    def answer(self, response, **changes):
        """Return the header that answers a guard's `confirmation_required`."""
        return {"AACP-Evidence": self.sign(*asked(response), **changes)}

    def verifier(self, **options):
        defaults = {
            "keys": StaticKeySource({ISSUER: [self.jwk]}),
            "state": MemoryState(),
            "clock": self.clock,
        }
        return Verifier(audience=AUDIENCE, **defaults | options)


def write_profile(directory, issuer):
    """Write a profile that trusts the issuer through a key history in a file."""
    trust = SoftIssuer(issuer.clock)
    history = sign_history(
        issuer_url=ISSUER,
        keys=[issuer.jwk],
        sequence=(1, 1),
        endorsements=[],
        trust_key=trust.jwk,
        now=issuer.clock(),
        lifetime=3600,
        sign=trust.signature,
    )
    (directory / "history.jwt").write_text(history)
    (directory / "trust.jwk").write_bytes(msgspec.json.encode(trust.jwk))
    profile = directory / "profile.toml"
    profile.write_text(f'[[trust]]\nissuer_url = "{ISSUER}"\nkey = "trust.jwk"\nhistory = "history.jwt"')
    return profile


def asked(response):
    problem = response.json()
    return parse_request(problem["request"]), parse_descriptor(problem["descriptor"])


def outcome(check, *args, **options):
    try:
        check(*args, **options)
    except VerificationError as failure:
        return failure.outcome
    return "verified"


def with_header(token, header, sign=lambda signed: b""):
    """Return a JWS with the same payload under another header."""
    signed = f"{b64url(json.dumps(header).encode())}.{token.split('.')[1]}"
    return f"{signed}.{b64url(sign(signed.encode()))}"
