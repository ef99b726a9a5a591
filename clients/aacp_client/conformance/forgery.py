"""Tokens for the cases, sound or flawed. Flawed ones are put together here, as the codecs will not."""

import json
from typing import Any

import cbor2
import msgspec

from aacp_client.conformance.scenarios import Flaw
from aacp_client.conformance.throwaway import ThrowawayKey
from aacp_protocol import cose, jws
from aacp_protocol.encoding import b64url, unb64url
from aacp_protocol.evidence import Evidence, Format
from aacp_protocol.keys import Jwk


def make_token(evidence: Evidence, key: ThrowawayKey, format: Format, flaw: Flaw | None) -> bytes:
    codec = jws if format == "jws" else cose
    signed: bytes = codec.signing_input(evidence, key.jwk)
    if flaw is not None:
        signed = (
            _flawed_jws(signed, key.jwk, flaw) if format == "jws" else _flawed_cose(signed, key.jwk, flaw)
        )
    signature = key.sign(signed)
    match flaw:
        case "alg-none":
            signature = b""
        case "flipped-signature":
            signature = signature[:-1] + bytes([signature[-1] ^ 1])
        case "swapped-payload":
            denial = msgspec.structs.replace(evidence, decision="denied")
            signature = key.sign(codec.signing_input(denial, key.jwk))
    token: bytes = codec.assemble(signed, signature)
    return token[: len(token) // 2] if flaw == "truncated" else token


def _flawed_jws(signed: bytes, jwk: Jwk, flaw: Flaw) -> bytes:
    header, payload = (json.loads(unb64url(part)) for part in signed.split(b"."))
    changes: dict[Flaw, dict[str, Any]] = {
        "alg-none": {"alg": "none"},
        "other-alg": {"alg": "EdDSA"},
        "key-in-header": {"jwk": msgspec.to_builtins(jwk)},
        "other-type": {"typ": "JWT"},
    }
    parts = header | changes.get(flaw, {}), _flawed_payload(payload, flaw)
    return ".".join(b64url(msgspec.json.encode(part)) for part in parts).encode()


def _flawed_cose(signed: bytes, jwk: Jwk, flaw: Flaw) -> bytes:
    header, payload = map(cbor2.loads, cbor2.loads(signed)[1::2])
    changes: dict[Flaw, dict[int, Any]] = {
        # COSE has no "none"; 0 is reserved. Label -1 carries a sender's COSE_Key.
        "alg-none": {1: 0},
        "other-alg": {1: -8},
        "key-in-header": {-1: {1: 2, -1: 1, -2: unb64url(jwk.x), -3: unb64url(jwk.y or "")}},
        "other-type": {3: "application/cwt"},
    }
    parts = header | changes.get(flaw, {}), _flawed_payload(payload, flaw)
    return cose.sig_structure(*map(cbor2.dumps, parts))


def _flawed_payload(members: dict[str, Any], flaw: Flaw) -> dict[str, Any]:
    if flaw == "loose-payload":
        return dict(reversed(members.items()))
    # This name sorts first in both formats, so that the member is the payload's only fault.
    return {"a": 1} | members if flaw == "unknown-member" else members
