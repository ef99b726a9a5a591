"""Public keys as JWKs, with their windows and revocations. `cryptography` is loaded on first use."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from hashlib import sha256
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from aacp_protocol import ijson
from aacp_protocol.canonical import encode_sorted
from aacp_protocol.encoding import b64url, digest, unb64url
from aacp_protocol.errors import InputError
from aacp_protocol.limits import MAX_JWK_BYTES
from aacp_protocol.schema import Digest, convert

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePublicKey
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

Algorithm = Literal["ES256", "EdDSA"]

_KEY_TYPES: dict[Algorithm, tuple[str, str]] = {"ES256": ("EC", "P-256"), "EdDSA": ("OKP", "Ed25519")}
_SIGNATURE_BYTES = 64
_CACHED_KEYS = 1024


class Revocation(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """`since` is when a compromise is taken to have begun."""

    revoked_at: int
    reason: Literal["compromised", "superseded"]
    since: int | None = None


class Jwk(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """A public key. `kid` is its RFC 7638 thumbprint; times are epoch seconds."""

    kty: str
    crv: str
    x: Digest
    y: Digest | None = None
    kid: str
    alg: Algorithm
    use: Literal["sig"]
    iat: int | None = None
    nbf: int | None = None
    exp: int | None = None
    revoked: Revocation | None = None

    def valid_at(self, time: float) -> bool:
        """Whether the time is in the window, both ends included. It says nothing of revocation."""
        return (self.nbf is None or self.nbf <= time) and (self.exp is None or time <= self.exp)

    @property
    def compromised(self) -> bool:
        return self.revoked is not None and self.revoked.reason == "compromised"


def jwk_from_public_bytes(alg: Algorithm, raw: bytes) -> Jwk:
    """From an uncompressed P-256 point (65 bytes) or an Ed25519 key (32 bytes)."""
    if alg == "ES256" and len(raw) == 65 and raw[0] == 4:
        x, y = b64url(raw[1:33]), b64url(raw[33:])
    elif alg == "EdDSA" and len(raw) == 32:
        x, y = b64url(raw), None
    else:
        raise InputError(f"{len(raw)} bytes are not a public key for {alg}")
    kty, crv = _KEY_TYPES[alg]
    jwk = Jwk(kty=kty, crv=crv, x=x, y=y, kid="", alg=alg, use="sig")
    public_key(jwk)
    return msgspec.structs.replace(jwk, kid=thumbprint(jwk))


def thumbprint(jwk: Jwk) -> str:
    required = {"crv": jwk.crv, "kty": jwk.kty, "x": jwk.x, "y": jwk.y}
    return digest(encode_sorted({name: value for name, value in required.items() if value}))


def parse_jwk(data: ijson.Document) -> Jwk:
    """Read one public key. `kid`, `alg` and `use` follow from the key, and may be left out."""
    members = convert(ijson.parse(data, max_bytes=MAX_JWK_BYTES), dict[str, Any])
    if "d" in members:
        raise InputError("this is a private key; give the public key only", "d")
    for alg, key_type in _KEY_TYPES.items():
        if (members.get("kty"), members.get("crv")) == key_type:
            jwk = convert({"kid": "", "alg": alg, "use": "sig"} | members, Jwk)
            jwk = msgspec.structs.replace(jwk, kid=jwk.kid or thumbprint(jwk))
            require_consistent(jwk)
            public_key(jwk)
            return jwk
    raise InputError("expected one JWK, either EC on P-256 or OKP on Ed25519", "kty")


def require_consistent(jwk: Jwk) -> None:
    if (jwk.kty, jwk.crv) != _KEY_TYPES[jwk.alg] or (jwk.y is None) != (jwk.alg == "EdDSA"):
        raise InputError(f"the key's type, curve and coordinates do not fit {jwk.alg}", "alg")
    if jwk.kid != thumbprint(jwk):
        raise InputError("must be the key's RFC 7638 thumbprint", "kid")


def encode_jwks(keys: Iterable[Jwk]) -> bytes:
    return encode_sorted({"keys": list(keys)})


def public_key(jwk: Jwk) -> "EllipticCurvePublicKey | Ed25519PublicKey":
    return _load(jwk.x, jwk.y)


def verify_signature(jwk: Jwk, message: bytes, signature: bytes) -> bool:
    """Check under the key's own algorithm. An ES256 signature is r and s, 32 bytes each."""
    return len(signature) == _SIGNATURE_BYTES and _verifier(jwk.x, jwk.y)(message, signature)


@lru_cache(_CACHED_KEYS)
def _load(x: str, y: str | None) -> "EllipticCurvePublicKey | Ed25519PublicKey":
    from cryptography.hazmat.primitives.asymmetric import ec, ed25519

    try:
        if y is None:
            return ed25519.Ed25519PublicKey.from_public_bytes(unb64url(x))
        point = b"\x04" + unb64url(x) + unb64url(y)
        return ec.EllipticCurvePublicKey.from_encoded_point(ec.SECP256R1(), point)
    except ValueError:
        raise InputError("not a point on the key's curve", "x") from None


@lru_cache(_CACHED_KEYS)
def _verifier(x: str, y: str | None) -> Callable[[bytes, bytes], bool]:
    """Imports and set-up happen once for each key rather than once for each signature."""
    from cryptography.exceptions import InvalidSignature
    from cryptography.hazmat.primitives.asymmetric import ec, utils
    from cryptography.hazmat.primitives.hashes import SHA256

    try:
        key: Any = _load(x, y)
    except InputError:
        return lambda message, signature: False
    # hashlib's digest costs less than the one that `cryptography` sets up for each call.
    ecdsa = ec.ECDSA(utils.Prehashed(SHA256()))

    def verify(message: bytes, signature: bytes) -> bool:
        try:
            if y is None:
                key.verify(signature, message)
            else:
                r, s = int.from_bytes(signature[:32]), int.from_bytes(signature[32:])
                key.verify(utils.encode_dss_signature(r, s), sha256(message).digest(), ecdsa)
        except InvalidSignature:
            return False
        return True

    return verify
