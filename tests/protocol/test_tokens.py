import json
import random
import subprocess
import sys

import cbor2
import msgspec
import pytest
import rfc8785

from aacp_client.conformance.throwaway import ThrowawayKey
from aacp_protocol import cose, jws
from aacp_protocol.encoding import b64url, digest, unb64url
from aacp_protocol.errors import InputError, LimitError
from aacp_protocol.keys import jwk_from_public_bytes, parse_jwk, verify_signature
from aacp_protocol.tokens import open_token, token_text
from tests.protocol.samples import make_evidence, mutated

KEY = ThrowawayKey()
EVIDENCE = make_evidence(handoff_digests=[digest(b"1"), digest(b"2")])
MEMBERS = json.loads(EVIDENCE.canonical())
HEADER = {"alg": "ES256", "kid": KEY.jwk.kid, "typ": "aacp-evidence+jws"}
P256_ORDER = 0xFFFFFFFF00000000FFFFFFFFFFFFFFFFBCE6FAADA7179E84F3B9CAC2FC632551
both_formats = pytest.mark.parametrize("codec", [jws, cose], ids=["jws", "cose"])


def signed(codec, key=KEY, evidence=EVIDENCE):
    signing_input = codec.signing_input(evidence, key.jwk)
    return codec.assemble(signing_input, key.sign(signing_input))


def public(jwk):
    return parse_jwk({name: jwk[name] for name in ("kty", "crv", "x", "y") if name in jwk})


def test_rfc7515_es256_vector(vectors):
    key = public(json.loads((vectors / "jose/rfc7515/rfc7515_A.3.jwk").read_bytes()))
    _, signing_input, payload, signature = jws.split((vectors / "jose/rfc7515/rfc7515_A.3.jwsc").read_bytes())
    assert json.loads(payload)["iss"] == "joe"
    assert verify_signature(key, signing_input, signature)
    assert not verify_signature(key, signing_input + b"A", signature)


def test_rfc8037_eddsa_vector(vectors):
    vector = json.loads((vectors / "jose/rfc8037/jws.json").read_bytes())
    key, compact = public(vector["input"]["key"]), vector["output"]["compact"].encode()
    _, signing_input, _, signature = jws.split(compact)
    assert key.kid == (vectors / "jose/rfc8037/thumbprint.txt").read_text().strip()
    assert verify_signature(key, signing_input, signature)
    assert not verify_signature(key, signing_input + b"A", signature)
    assert jws.assemble(signing_input, signature) == compact


def cose_vector(vectors, name):
    vector = json.loads((vectors / "cose" / f"{name}.json").read_bytes())
    key = vector["input"]["sign0"]["key"]
    jwk = jwk_from_public_bytes("EdDSA", bytes.fromhex(key["x_hex"])) if "x_hex" in key else public(key)
    return (
        jwk,
        bytes.fromhex(vector["output"]["cbor"]),
        bytes.fromhex(vector["intermediates"]["ToBeSign_hex"]),
    )


@pytest.mark.parametrize("name", ["Appendix_C_2_1", "ecdsa-sig-01", "eddsa-sig-01"])
def test_cose_vectors(vectors, name):
    key, token, to_be_signed = cose_vector(vectors, name)
    protected, _, payload, signature = cose.split(token)
    assert cose.sig_structure(protected, payload) == to_be_signed
    assert verify_signature(key, to_be_signed, signature)


@pytest.mark.parametrize("name", ["sign-pass-01", "sign-pass-02", "sign-pass-03"])
def test_cose_vectors_outside_the_profile_are_refused(vectors, name):
    """An unprotected algorithm, external data, and no tag."""
    key, token, to_be_signed = cose_vector(vectors, name)
    assert verify_signature(key, to_be_signed, token[-64:])
    with pytest.raises(InputError):
        open_token(token)


@both_formats
@pytest.mark.parametrize("alg", ["ES256", "EdDSA"])
def test_evidence_survives_every_form_of_its_token(codec, alg):
    key = ThrowawayKey(alg)
    token = signed(codec, key)
    text = token_text(token)
    for form in (token, text, f"\ufeff {text}\r\n", f"\ufeff{text}\n".encode()):
        opened = open_token(form)
        assert (opened.evidence(), opened.kid, opened.alg) == (EVIDENCE, key.jwk.kid, alg)
        assert opened.digest == digest(codec.signing_input(EVIDENCE, key.jwk))
        assert verify_signature(key.jwk, opened.signing_input, opened.signature)


def test_the_wire_forms():
    header, payload, _ = map(unb64url, signed(jws).split(b"."))
    assert (header, payload) == (rfc8785.dumps(HEADER), rfc8785.dumps(MEMBERS))
    envelope = cbor2.loads(signed(cose))
    protected, unprotected, payload, _ = envelope.value
    assert (envelope.tag, dict(unprotected)) == (18, {})
    assert cbor2.loads(protected) == {1: -7, 3: "application/aacp-evidence+cbor", 4: KEY.jwk.kid.encode()}
    binary = {name: unb64url(MEMBERS[name]) for name in ("challenge", "action-digest", "rendering-digest")}
    binary["handoff-digests"] = [*map(unb64url, MEMBERS["handoff-digests"])]
    assert payload == cbor2.dumps(MEMBERS | binary, canonical=True)


@both_formats
def test_the_largest_request_fits_in_a_token(codec):
    largest = make_evidence(audience="\0" * 2048, subject="\0" * 2048, handoff_digests=[digest(b"")] * 32)
    largest = msgspec.structs.replace(largest, challenge="A" * 2048)
    assert open_token(token_text(signed(codec, evidence=largest))).evidence() == largest
    with pytest.raises(LimitError):
        open_token(signed(codec) + b"A" * 65536)


@both_formats
def test_a_malleated_signature_keeps_the_evidence_digest(codec):
    opened = open_token(signed(codec))
    other_s = (P256_ORDER - int.from_bytes(opened.signature[32:])).to_bytes(32)
    twin = open_token(codec.assemble(opened.signing_input, opened.signature[:32] + other_s))
    assert verify_signature(KEY.jwk, twin.signing_input, twin.signature)
    assert twin.digest == opened.digest


def test_a_signature_has_one_length():
    signature = KEY.sign(b"message")
    for other in (signature[:32] + b"\0" + signature[32:], signature[:-1], b"", bytes(64)):
        assert not verify_signature(KEY.jwk, b"message", other)


def test_raw_cose_may_end_in_a_byte_that_looks_like_white_space():
    assert (
        open_token(cose.assemble(cose.signing_input(EVIDENCE, KEY.jwk), b"\n" * 64)).signature == b"\n" * 64
    )


@pytest.mark.parametrize(
    ("header", "field"),
    [
        (HEADER | {"alg": "none"}, "header.alg"),
        (HEADER | {"alg": "HS256"}, "header.alg"),
        (HEADER | {"typ": "jwk-set+jwt"}, "header.typ"),
        (HEADER | {"kid": "a\nb"}, "header.kid"),
        (HEADER | {"jwk": {}}, "header.jwk"),
        (HEADER | {"crit": ["b64"]}, "header.crit"),
        (HEADER | {"kid": "k" * 600}, "header"),
        ({"alg": "ES256", "typ": HEADER["typ"]}, "header.kid"),
    ],
)
def test_a_jws_header_holds_nothing_else(header, field):
    with pytest.raises(InputError) as refusal:
        open_token(f"{b64url(json.dumps(header).encode())}.e30.")
    assert refusal.value.field == field


@pytest.mark.parametrize(
    "payload",
    [
        json.dumps(MEMBERS).encode(),
        b"\xef\xbb\xbf" + rfc8785.dumps(MEMBERS),
        rfc8785.dumps(MEMBERS).replace(b'"decision"', b'"decision":"denied","decision"'),
        *(
            rfc8785.dumps(MEMBERS | change)
            for change in [
                {"rendering-digest": None},
                {"decision": "maybe"},
                {"subject": "\uffff"},
                {"subject": "s" * 2049},
                {"auth-context": {"method": "passkey", "loa": True}},
                {"confirmed-at": "2030-02-30T00:00:00Z"},
                {"confirmed-at": "2030-01-01T01:00:00+01:00"},
            ]
        ),
    ],
    ids=range(10),
)
def test_a_jws_payload_must_be_canonical_evidence(payload):
    opened = open_token(f"{b64url(rfc8785.dumps(HEADER))}.{b64url(payload)}.")
    with pytest.raises(InputError):
        opened.evidence()


def test_a_cose_envelope_has_one_encoding():
    token = signed(cose)
    protected, _, payload, signature = cose.split(token)
    flawed = [
        token + b"\0",
        token[1:],
        b"\xd2\x9f" + token[2:] + b"\xff",
        b"\xd2\x98\x04" + token[2:],
        *(
            b"\xd2" + cbor2.dumps(parts)
            for parts in [
                [protected, {4: b"kid"}, payload, signature],
                [protected, {}, None, signature],
                [protected + b"\0", {}, payload, signature],
                [protected.replace(b"\xa3\x01", b"\xa3\xf5"), {}, payload, signature],
            ]
        ),
    ]
    for each in flawed:
        with pytest.raises(InputError):
            open_token(each)


@pytest.mark.parametrize(
    "change",
    [
        {"challenge": MEMBERS["challenge"]},
        {"subject": b"bytes"},
        {"handoff-digests": b""},
        {"handoff-digests": {}},
        {"rendering-digest": None},
        {"auth-context": {"method": "passkey", "loa": 3.0}},
        {1: 1},
    ],
)
def test_a_cose_payload_must_have_the_right_types(change):
    protected, _, payload, signature = cose.split(signed(cose))
    changed = cbor2.dumps(cbor2.loads(payload) | change, canonical=True)
    opened = open_token(cose.assemble(cose.sig_structure(protected, changed), signature))
    with pytest.raises(InputError):
        opened.evidence()


@pytest.mark.parametrize(
    "tag", [cbor2.CBORTag(35, "a+"), cbor2.CBORTag(2, b"\1"), cbor2.CBORTag(28, 1), cbor2.CBORTag(999, 1)]
)
def test_cbor_tags_are_never_interpreted(tag):
    with pytest.raises(InputError, match="no inner tags"):
        cose.split(b"\xd2" + cbor2.dumps([b"", {1: tag}, b"", b""]))


@both_formats
def test_fuzzed_tokens_get_only_named_refusals(codec):
    rng = random.Random(3)
    original = open_token(signed(codec))
    header = cose.split(signed(cose))[0] if codec is cose else rfc8785.dumps(HEADER)
    fragments = [b".", b"=", b'"', b"null", b"\xf6", b"\xf7", b"\xf9\x7e\0", b"\xc2\x41\1",
                 b"\xd8\x1c", b"\x9f", b"\xa1\x80\0", b"\xa1\xa0\0",
                 b"\x5b" + b"\xff" * 8, b"\x9b" + b"\x7f" * 8, b"\xff"]  # fmt: skip

    def around(header, payload):
        parts = (
            cose.sig_structure(header, payload)
            if codec is cose
            else f"{b64url(header)}.{b64url(payload)}".encode()
        )
        return codec.assemble(parts, original.signature)

    accepted = 0
    for _ in range(3000):
        for token in (
            mutated(rng, around(header, original.payload), fragments),
            around(mutated(rng, header, fragments), original.payload),
            around(header, mutated(rng, original.payload, fragments)),
        ):
            try:
                opened = open_token(token)
                evidence = opened.evidence()
            except InputError:
                continue
            accepted += 1
            assert (evidence == EVIDENCE) == (opened.payload == original.payload)
    assert accepted > 100


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"d": "A" * 43}, "private key"),
        ({"kty": "RSA"}, "P-256"),
        ({"alg": "EdDSA"}, "do not fit"),
        ({"y": None}, "do not fit"),
        ({"kid": "other"}, "thumbprint"),
        ({"y": "A" * 43, "kid": ""}, "not a point"),
        ({"use": "enc"}, "use"),
        ({"exp": True}, "exp"),
    ],
)
def test_a_bad_jwk_is_refused(change, cause):
    with pytest.raises(InputError, match=cause):
        parse_jwk(msgspec.to_builtins(KEY.jwk) | change)


def test_a_window_includes_both_ends():
    key = msgspec.structs.replace(KEY.jwk, nbf=10, exp=20)
    assert [key.valid_at(time) for time in (9.999, 10, 20, 20.001)] == [False, True, True, False]


def test_reading_messages_loads_no_heavy_library():
    code = (
        "import sys, aacp_protocol.tokens, aacp_protocol.history, aacp_protocol.rendering;"
        "print(sorted({'jcs', 'cbor2', 'cryptography', 'grpc'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"
