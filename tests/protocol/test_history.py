import json

import jwt
import msgspec
import pytest

from aacp_client.conformance.throwaway import ThrowawayKey
from aacp_protocol.errors import InputError
from aacp_protocol.history import endorse, follow_endorsements, sign_history, verify_history
from aacp_protocol.keys import Revocation, public_key

URL = "https://signer.example/issuers/a"
FIRST, SECOND, THIRD, STRANGER = ThrowawayKey(), ThrowawayKey("EdDSA"), ThrowawayKey(), ThrowawayKey()
KEYS = [ThrowawayKey(nbf=1, exp=9, revoked=Revocation(5, "compromised", 2)).jwk, ThrowawayKey("EdDSA").jwk]


def handover(old, new, signer=None):
    return endorse(old.jwk, new.jwk, now=1, sign=(signer or old).sign)


def history(trust, *endorsements, **changes):
    claims = {"issuer_url": URL, "keys": KEYS, "sequence": (1, 7), "trust_key": trust.jwk, "sign": trust.sign}
    return sign_history(endorsements=endorsements, now=100.5, lifetime=60, **claims | changes)


CHAIN = [handover(FIRST, SECOND), handover(SECOND, THIRD)]


def test_a_history_is_a_jwt_that_a_stock_library_reads():
    token = history(FIRST)
    claims = jwt.decode(token, public_key(FIRST.jwk), ["ES256"], issuer=URL, options={"verify_exp": False})
    assert jwt.get_unverified_header(token) == {"alg": "ES256", "kid": FIRST.jwk.kid, "typ": "jwk-set+jwt"}
    assert (claims["sub"], claims["iat"], claims["exp"], claims["sequence"]) == (URL, 100, 161, [1, 7])
    assert claims["keys"] == json.loads(msgspec.json.encode(KEYS))
    assert claims["keys"][0]["revoked"] == {"revoked_at": 5, "reason": "compromised", "since": 2}


@pytest.mark.parametrize("pinned", [FIRST, SECOND, THIRD])
def test_any_key_of_the_chain_can_be_pinned(pinned):
    verified = verify_history(f"\ufeff{history(THIRD, *CHAIN)}\r\n", issuer_url=URL, pinned=pinned.jwk)
    assert (verified.trust_key, verified.keys, verified.sequence) == (THIRD.jwk, KEYS, (1, 7))


def test_the_chain_runs_from_the_pinned_key():
    assert follow_endorsements(SECOND.jwk, CHAIN) == [SECOND.jwk, THIRD.jwk]


@pytest.mark.parametrize(
    ("token", "cause"),
    [
        (history(STRANGER), "not by the trust key"),
        (history(FIRST, sign=STRANGER.sign), "does not hold"),
        (history(FIRST, *CHAIN), "not by the trust key"),
        (history(THIRD, CHAIN[1]), "not by the trust key"),
        (history(STRANGER, handover(FIRST, STRANGER, signer=STRANGER)), "an endorsement does not hold"),
        (history(STRANGER, *CHAIN, handover(FIRST, STRANGER)), "two successors"),
        (history(FIRST, CHAIN[0], handover(SECOND, FIRST)), "endorsed again"),
        (history(FIRST, history(FIRST)), "header.typ"),
        (CHAIN[0], "header.typ"),
        (history(FIRST, issuer_url=URL + "b"), "issuers/ab, not of"),
        (history(FIRST, keys=KEYS * 2), "twice"),
        (history(FIRST, keys=[msgspec.structs.replace(STRANGER.jwk, kid=KEYS[0].kid)]), "thumbprint"),
        ("<html>", "not a compact JWS"),
    ],
    ids=lambda value: value if len(value) < 40 else "",
)
def test_a_false_history_is_refused(token, cause):
    with pytest.raises(InputError, match=cause):
        verify_history(token, issuer_url=URL, pinned=FIRST.jwk)
