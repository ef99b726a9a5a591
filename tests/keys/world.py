"""The real key manager, pipeline and store, on a clock and a token that the test controls."""

import secrets
from collections import Counter
from contextlib import closing, contextmanager

from aacp_client.audit.rules import Rules
from aacp_client.keysource import StaticKeySource
from aacp_client.verifier import Rule
from aacp_client.verifier.steps import authenticate
from aacp_protocol.entries import decode_entry
from aacp_protocol.history import verify_history
from aacp_protocol.reasons import RefusalError
from aacp_signer import suspensions
from aacp_signer.config import Config, convert
from aacp_signer.hsm.token import KeyMissingError, TokenError, TokenKey, TokenRefusedError
from aacp_signer.keys.ceremony import Ceremony
from aacp_signer.keys.making import abandon_intents
from aacp_signer.keys.manager import KeyManager
from aacp_signer.offline import provision
from aacp_signer.policy import Caller, Policy
from aacp_signer.policy_log import record_policy
from aacp_signer.signing.pipeline import Pipeline
from aacp_signer.store import audit as queries
from aacp_signer.store.store import Store
from tests.audit.scribe import SoftKey
from tests.harness import merged
from tests.server.support import decision

START = 1_800_000_000.0
BANK, URL = "bank", "https://bank.example/issuers/bank"
FRONT_END = Caller("spiffe://bank.example/front-end", "ab" * 32)
OPERATOR = "spiffe://bank.example/operator"

_SETTINGS = {
    "state_dir": "state",
    "default_issuer": BANK,
    "grpc": {"certificate": "unused", "key": "unused", "client_ca": "unused"},
    "token": {"module": "unused", "label": "unused", "pin_env": "UNUSED"},
    "issuers": {BANK: {"url": URL}},
    "callers": [
        {"identity": FRONT_END.identity, "role": "front-end", "max_loa": 5}
        | {scope: ["*"] for scope in ("issuers", "audiences", "methods")}
    ],
}


class Crash(BaseException):
    """The process ends here. Nothing catches it, so nothing tidies up."""


class Fuse:
    """Crashes at the nth edge from now. There is one on each side of a store write or token operation."""

    def __init__(self):
        self.left = None

    @contextmanager
    def around(self):
        self._edge()
        yield
        self._edge()

    def _edge(self):
        if self.left is not None:
            self.left -= 1
            if self.left < 0:
                self.left = None
                raise Crash


class MemoryToken:
    """Held to the real token's contract by test_token_contract.py."""

    def __init__(self, fuse=None):
        self.serial, self.keys, self.calls = secrets.token_hex(8), {}, Counter()
        self.down, self.room = False, 256
        # Runs once, after the next signature.
        self.meanwhile = None
        self._fuse = fuse or Fuse()

    @contextmanager
    def _call(self, name):
        self.calls[name] += 1
        if self.down:
            raise TokenError("the token is out of reach")
        with self._fuse.around():
            yield

    def generate(self, label, algorithm):
        with self._call("generate"):
            if label in self.keys or len(self.keys) >= self.room:
                raise TokenRefusedError("the label is taken, or the token is full")
            self.keys[label] = SoftKey(algorithm)
        return self.inspect(label)

    def sign(self, label, jwk, messages):
        with self._call("sign"):
            if self.inspect(label).jwk.kid != jwk.kid:
                raise KeyMissingError(f"the key labelled {label!r} is not the registered key")
            signatures = list(map(self.keys[label].sign, messages))
        if meanwhile := self.meanwhile:
            self.meanwhile = None
            meanwhile()
        return signatures

    def destroy(self, label, serial):
        with self._call("destroy"):
            return bool(self.keys.pop(label, None) or (serial == self.serial and self.keys))

    def inspect(self, label):
        if label not in self.keys:
            raise KeyMissingError(f"the token shows no key labelled {label!r}")
        return TokenKey(label, self.keys[label].jwk, self.serial)

    def labels(self):
        return list(self.keys)


class _FusedStore(Store):
    @contextmanager
    def write(self, **options):
        with self.fuse.around(), super().write(**options) as transaction:
            yield transaction


class World:
    """Keys change through one `Store` and evidence is signed through another, as by two replicas."""

    def __init__(self, directory, settings=None, *, separate_trust_token=False):
        self.now, self.fuse, self._dir = START, Fuse(), directory
        self.settings = merged(_SETTINGS, settings or {})
        self.config = convert(self.settings, Config, base=directory)
        self.token = self.trust_token = MemoryToken(self.fuse)
        if separate_trust_token:
            self.trust_token = MemoryToken(self.fuse)
        self.store, self._signing_store = self._open(), self._open()
        self.store.create(self.config)
        self._adopt()
        self.pinned = provision(self.keys, {}, "command:init").trust_key.jwk

    def _open(self):
        store = _FusedStore.open(self.config, create=True, clock=lambda: self.now)
        store.fuse = self.fuse
        return store

    def _adopt(self):
        self.keys = KeyManager(self.config, self.store, self.token, self.trust_token)

    def close(self):
        self.store.close()
        self._signing_store.close()

    def restart(self):
        self.fuse.left = None
        self.store.close()
        self.store = self._open()
        self._adopt()
        self.keys.anchor.record(self.store)
        record_policy(self.store, self.config, {}, "configuration:test")
        abandon_intents(self.store)

    def replace_token(self):
        self.token = self.trust_token = MemoryToken(self.fuse)
        self.restart()

    def configure(self, **issuer):
        self.settings = merged(self.settings, {"issuers": {BANK: issuer}})
        self.config = convert(self.settings, Config, base=self._dir)
        self._adopt()
        record_policy(self.store, self.config, {}, "configuration:test")

    def tick(self, seconds=0):
        """Let time pass, run the timer once, and return its problems."""
        self.now += seconds
        return self.keys.maintain()

    def ceremony(self):
        ceremony = Ceremony(
            KeyManager(self.config, self.store, self.token, self.trust_token), self.token, "kim"
        )
        ceremony.begin()
        return ceremony

    def rotate(self, *, now=False, force=False):
        return self.keys.rotate(BANK, at_once=now, force=force, active_kid="", actor=OPERATOR)

    def revoke(self, kid, reason="compromised", since=None):
        return self.keys.revoke([BANK], kid, reason, since, OPERATOR)

    def roll(self, *, compromised=False):
        self.keys.roll_trust_key("", compromised=compromised, actor=OPERATOR)

    def suspend(self, caller=FRONT_END.identity, change=suspensions.suspend):
        with self.store.write() as transaction:
            change(transaction, caller, OPERATOR, self.now)

    def sign(self, lifetime=60):
        """Returns the committed outcome, or raises the refusal."""
        message = decision(asked={"lifetime": lifetime}, decide_time={"seconds": int(self.now)})
        (result,) = Pipeline(Policy(self.config), self._signing_store, self.token).run([(FRONT_END, message)])
        if isinstance(result, RefusalError):
            raise result
        return result

    @property
    def state(self):
        return self.store.state()

    @property
    def active(self):
        return self.state.active.get(BANK)

    @property
    def prepared(self):
        return self.state.keys_of(BANK, "prepared")

    def history(self):
        return verify_history(self.state.histories[BANK].token, issuer_url=URL, pinned=self.pinned)

    def verify(self, *signed):
        """As a verifier that has just fetched the history. It judges the key, not the evidence's age."""
        history = self.history()
        assert history.expires_at >= self.now
        keys = StaticKeySource({URL: history.keys})
        return [authenticate(each.evidence, keys, Rule()) for each in signed]

    def entries(self):
        return audited_entries(self.store)

    def events(self, kid):
        """Each step in a key's life, and who asked for it."""
        return [(e.event, e.actor) for e in self.entries() if hasattr(e, "key") and e.key.kid == kid]


def audited_entries(store):
    """The log, once the auditor's offline rules have passed it."""
    with store.read() as transaction:
        entries = list(map(decode_entry, queries.bodies(transaction, 0, transaction.head.size)))
    with closing((rules := Rules()).outcomes) as outcomes:
        for index, entry in enumerate(entries):
            rules.check(index, entry)
        assert not list(outcomes.repeated())
    return entries


@contextmanager
def refused(reason, words=""):
    try:
        yield
    except RefusalError as refusal:
        assert (refusal.reason.name, words in refusal.message) == (reason, True), refusal
    else:
        raise AssertionError(f"not refused with {reason}")
