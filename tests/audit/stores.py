"""A real store and anchor under an `AuditLog`, with a software trust key in place of the token."""

import random
import time

from aacp_protocol.entries import encode_entry
from aacp_protocol.merkle import leaf_hash
from aacp_signer.anchor import Anchor
from aacp_signer.audit.log import AuditLog
from aacp_signer.config import Config, convert
from aacp_signer.keys.trust import record_trust_key
from aacp_signer.store.records import TrustKeyRecord
from aacp_signer.store.store import Store
from tests.audit.scribe import START, SoftKey, signature_entry


class Replica:
    def __init__(self, directory, url=None, *, key=None, anchor="anchor", **audit):
        document = {
            "state_dir": "state",
            "anchor_dir": anchor,
            "grpc": {"certificate": "unused", "key": "unused", "client_ca": "unused"},
            "token": {"module": "unused", "label": "unused", "pin_env": "UNUSED"},
            "issuers": {"bank": {"url": "https://bank.example"}},
            "store": {"url": url} if url else {},
            "service": {"tick": "20ms"},
            "audit": audit,
        }
        self.config = convert(document, Config, base=directory)
        self.store = Store.open(self.config, create=True)
        self.key = key or SoftKey()
        self.signed = []
        self._chance = random.Random(anchor)
        if key is None:
            self.store.create(self.config)
            with self.store.write() as transaction:
                record = TrustKeyRecord(self.key.jwk.kid, 0, "label", "serial", self.key.jwk, None, START)
                record_trust_key(transaction, record, START, "test")
        self.log = AuditLog(self.config, self.store, Anchor(self.config.anchor_path), self._sign)

    async def _sign(self, key, message):
        self.signed.append(message.decode())
        return self.key.sign(message)

    def append(self, entries, evidence=None):
        with self.store.write() as transaction:
            bodies = list(enumerate(map(encode_entry, entries), transaction.head.size))
            outcomes = [(n, "bank", n.to_bytes(16), b"", evidence) for n, _ in bodies if evidence]
            transaction.append_rows([(n, body, leaf_hash(body)) for n, body in bodies], outcomes)

    def fill(self, count, at=None, evidence=None):
        self.append([signature_entry(self._chance, at or time.time()) for _ in range(count)], evidence)

    def execute(self, statement):
        """As someone with access to the database, past the store's own checks."""
        with self.store.database.transaction(write=True) as connection:
            result = connection.execute(statement)
            return result.all() if result.returns_rows else None

    def close(self):
        self.log.helper.release()
        self.store.close()
