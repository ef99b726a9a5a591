"""Writes logs with software keys, as an honest signer would, or as one who has stolen the keys."""

import random
import uuid

from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, utils
from msgspec.structs import replace

from aacp_client.audit import files
from aacp_protocol import entries as kinds
from aacp_protocol.checkpoint import checkpoint_text, parse_checkpoint
from aacp_protocol.encoding import b64url, format_time
from aacp_protocol.history import endorse
from aacp_protocol.keys import jwk_from_public_bytes
from aacp_protocol.merkle import leaf_hash, subtrees_of, tree_root
from aacp_protocol.note import Note, log_key

ORIGIN = "log.example/test"
START = 1_700_000_000
LIFETIME = 3600
FRONT_END = "spiffe://example/front-end"


class SoftKey:
    def __init__(self, alg="ES256"):
        if alg == "ES256":
            self._key = ec.generate_private_key(ec.SECP256R1())
            form = serialization.Encoding.X962, serialization.PublicFormat.UncompressedPoint
            raw = self._key.public_key().public_bytes(*form)
        else:
            self._key = ed25519.Ed25519PrivateKey.generate()
            raw = self._key.public_key().public_bytes_raw()
        self.jwk = jwk_from_public_bytes(alg, raw)

    def sign(self, message):
        if self.jwk.alg == "EdDSA":
            return self._key.sign(message)
        r, s = utils.decode_dss_signature(self._key.sign(message, ec.ECDSA(hashes.SHA256())))
        return r.to_bytes(32) + s.to_bytes(32)


def sign_checkpoint(bodies, key, origin=ORIGIN):
    root = tree_root(subtrees_of(b"".join(map(leaf_hash, bodies))), len(bodies))
    text = checkpoint_text(origin, len(bodies), root)
    signature = log_key(origin, key.jwk).signature(key.sign(text.encode()))
    return parse_checkpoint(Note(text, (signature,)).encode())


def signature_entry(chance, at, **members):
    defaults = {
        "issuer": "bank",
        "request_id": str(uuid.UUID(int=chance.getrandbits(128), version=4)),
        "action_digest": b64url(chance.randbytes(32)),
        "audience": "https://agent.example",
        "subject_hash": b64url(chance.randbytes(32)),
        "caller": FRONT_END,
        "certificate": "ab" * 32,
        "evidence_digest": b64url(chance.randbytes(32)),
        "kid": "k" * 43,
        "format": "jws",
        "decision": "confirmed",
        "lifetime": 300,
        "method": "passkey",
        "loa": 3,
    }
    return kinds.SignatureEntry(time=format_time(at), **defaults | members)


class Scribe:
    """Starts with a trust key (entry 0) and an active evidence key (entries 1 and 2)."""

    def __init__(self, alg="ES256"):
        self.bodies, self.checkpoints = [], []
        self.now, self.origin, self._chance = START, ORIGIN, random.Random(4)
        self.trust = self.first_trust = SoftKey(alg)
        self.add(kinds.TrustKeyEntry, event="activated", key=self.trust.jwk, endorsement=None, actor="test")
        self.key = self.prepare()
        self.key_event("activated", self.key)

    def add(self, kind, **members):
        self.bodies.append(kinds.encode_entry(kind(time=format_time(self.now), **members)))

    def key_event(self, event, key, *, issuer="bank", longest=LIFETIME, **changes):
        key = replace(key, **changes)
        self.add(kinds.KeyEntry, issuer=issuer, event=event, key=key, longest_lifetime=longest, actor="test")
        return key

    def prepare(self, issuer="bank"):
        return self.key_event("prepared", SoftKey().jwk, issuer=issuer, iat=self.now, nbf=self.now - 30)

    def rotate(self):
        successor = self.prepare()
        old = self.key_event("retired", self.key, exp=self.now + LIFETIME + 30)
        self.key = self.key_event("activated", successor)
        return old

    def sign(self, count=1, **members):
        for _ in range(count):
            self.now += 1
            entry = signature_entry(self._chance, self.now, **{"kid": self.key.kid} | members)
            self.bodies.append(kinds.encode_entry(entry))
        return entry

    def roll(self, *, endorsed=True, by=None):
        old, self.trust = by or self.trust, SoftKey("EdDSA")
        endorsement = endorse(old.jwk, self.trust.jwk, now=self.now, sign=old.sign) if endorsed else None
        self.add(
            kinds.TrustKeyEntry, event="activated", key=self.trust.jwk, endorsement=endorsement, actor="t"
        )

    def checkpoint(self):
        self.checkpoints.append(sign_checkpoint(self.bodies, self.trust, self.origin))
        return self.checkpoints[-1]

    def write(self, directory):
        """Writes the entries as they are now, under the checkpoints as they were signed."""
        lines = (files.entry_line(n, leaf_hash(body), body) for n, body in enumerate(self.bodies))
        (directory / files.ENTRIES).write_bytes(b"".join(lines))
        (directory / files.CHECKPOINTS).write_bytes(b"".join(map(files.checkpoint_line, self.checkpoints)))
        (directory / files.CHECKPOINT).write_bytes(self.checkpoints[-1].note.encode().encode())
        return directory


def _edit(items, at):
    assert b'"confirmed"' in items[at]
    items[at] = items[at].replace(b'"confirmed"', b'"denied"')


def _swap(items, at):
    items[at], items[at + 1] = items[at + 1], items[at]


# Each changes a list of entries, or of their lines, at a position that holds a confirmation.
TAMPERINGS = {
    "edit": _edit,
    "delete": lambda items, at: items.pop(at),
    "insert": lambda items, at: items.insert(at, items[at - 1]),
    "reorder": _swap,
    "truncate": lambda items, at: items.__delitem__(slice(at, None)),
}
