"""A passkey in software, for the tests that need no browser."""

import hashlib
import json
import os

import cbor2
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec

from aacp_protocol.encoding import b64url

PRESENT, VERIFIED, BACKUP_ELIGIBLE, ATTESTED = 0x01, 0x04, 0x08, 0x40


class Authenticator:
    def __init__(self, origin, *, synced=False, raw_id=None):
        self.origin = origin
        self.synced = synced
        self.verifies_user = True
        self.count = 0
        self.raw_id = raw_id or os.urandom(16)
        self.id = b64url(self.raw_id)
        self.key = ec.generate_private_key(ec.SECP256R1())

    def create(self, options):
        point = self.key.public_key().public_numbers()
        cose_key = cbor2.dumps({1: 2, 3: -7, -1: 1, -2: point.x.to_bytes(32), -3: point.y.to_bytes(32)})
        data = self._data(options["rp"]["id"], ATTESTED) + bytes(16)
        data += len(self.raw_id).to_bytes(2) + self.raw_id + cose_key
        attestation = cbor2.dumps({"fmt": "none", "attStmt": {}, "authData": data})
        return self._credential(clientDataJSON=self._client("create", options), attestationObject=attestation)

    def get(self, options):
        client, data = self._client("get", options), self._data(options["rpId"])
        signature = self.key.sign(data + hashlib.sha256(client).digest(), ec.ECDSA(hashes.SHA256()))
        return self._credential(clientDataJSON=client, authenticatorData=data, signature=signature)

    def _client(self, kind, options):
        client = {"type": f"webauthn.{kind}", "challenge": options["challenge"], "origin": self.origin}
        return json.dumps(client).encode()

    def _data(self, rp_id, flags=0):
        flags |= PRESENT | (VERIFIED * self.verifies_user) | (BACKUP_ELIGIBLE * self.synced)
        # Synced passkeys keep no counter.
        self.count += not self.synced
        return hashlib.sha256(rp_id.encode()).digest() + bytes([flags]) + self.count.to_bytes(4)

    def _credential(self, **response):
        encoded = {name: b64url(value) for name, value in response.items()}
        return {"id": self.id, "rawId": self.id, "type": "public-key", "response": encoded}
