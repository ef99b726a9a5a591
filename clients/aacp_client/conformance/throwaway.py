"""Software keys for test cases. They live in memory for one run, and no service ever trusts them."""

from typing import Any

import msgspec
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, utils
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from aacp_protocol.keys import Algorithm, jwk_from_public_bytes


class ThrowawayKey:
    """`members` are added to the JWK: a window, or a revocation."""

    def __init__(self, alg: Algorithm = "ES256", **members: Any) -> None:
        self._private: ec.EllipticCurvePrivateKey | ed25519.Ed25519PrivateKey
        if alg == "ES256":
            self._private = ec.generate_private_key(ec.SECP256R1())
            raw = self._private.public_key().public_bytes(Encoding.X962, PublicFormat.UncompressedPoint)
        else:
            self._private = ed25519.Ed25519PrivateKey.generate()
            raw = self._private.public_key().public_bytes_raw()
        self.jwk = msgspec.structs.replace(jwk_from_public_bytes(alg, raw), **members)

    def sign(self, message: bytes) -> bytes:
        if isinstance(self._private, ed25519.Ed25519PrivateKey):
            return self._private.sign(message)
        r, s = utils.decode_dss_signature(self._private.sign(message, ec.ECDSA(SHA256())))
        return r.to_bytes(32) + s.to_bytes(32)
