"""Holds the store against the configuration, the anchor and its own log."""

from collections.abc import Iterator

import msgspec

from aacp_protocol.entries import CallerEntry, Entry, KeyEntry, TrustKeyEntry, decode_entry
from aacp_protocol.errors import InputError
from aacp_protocol.keys import Jwk
from aacp_protocol.merkle import ProofError
from aacp_signer.anchor import Anchor, extends
from aacp_signer.audit import anchoring
from aacp_signer.audit.check import check_log
from aacp_signer.audit.tree import DamagedLogError
from aacp_signer.check.findings import RECOVER, START, Finding
from aacp_signer.config import Config
from aacp_signer.errors import SetupError
from aacp_signer.keys import schedule
from aacp_signer.store import audit as queries
from aacp_signer.store.records import State
from aacp_signer.store.store import Store

_STEP = 4096
# Entries are canonical JSON, so the many others can be passed over without decoding them.
_MARKS = (b'"type":"key"', b'"type":"trust-key"', b'"type":"caller"')


def read_state(store: Store) -> State:
    with store.read(even_if_halted=True) as transaction:
        return transaction.state()


def check_anchor(store: Store, anchor: Anchor) -> Iterator[Finding]:
    try:
        # The anchor first: the store only moves on, so it must hold whatever we read here.
        held, tree = anchor.position(), anchoring.anchored_tree(anchor)
        anchor.state()
        with store.read(even_if_halted=True) as transaction:
            if transaction.head.halted:
                yield Finding("store", "The store is halted, because it was found rolled back.", RECOVER)
            if held is None:
                text = f"There is no anchor in {anchor.directory}, so a restored store would go unnoticed."
                yield Finding("anchor", text, f"Mount the anchor's volume. For a new replica: {START}")
            elif not extends(transaction, held):
                text = f"The store lacks some of the {held.size} entries that the anchor has seen."
                yield Finding("anchor", text, RECOVER)
            else:
                anchoring.extending_head(transaction, tree)
    except (ProofError, DamagedLogError, InputError) as error:
        yield Finding("anchor", f"The log does not extend its last checkpoint: {error}.", RECOVER)
    except (SetupError, OSError) as error:
        mend = "Check anchor_dir. A damaged anchor can be copied from another replica."
        yield Finding("anchor", f"The anchor cannot be used: {error}.", mend)


def check_entries(store: Store) -> Iterator[Finding]:
    """The log must be whole, and the rows that the service acts on must be what the log says."""
    if damage := check_log(store):
        yield from (Finding("log", text, RECOVER) for text in damage)
        return
    with store.read(even_if_halted=True) as transaction:
        state, size = transaction.state(), transaction.head.size
    keys: dict[str, Jwk] = {}
    suspended: set[str] = set()
    trust_key = None
    for entry in _changes(store, size):
        if isinstance(entry, KeyEntry):
            keys[entry.key.kid] = entry.key
        elif isinstance(entry, TrustKeyEntry) and entry.event == "activated":
            trust_key = entry.key
        elif isinstance(entry, CallerEntry):
            (suspended.add if entry.event == "suspended" else suspended.discard)(entry.caller)
    stored = {kid: key.jwk for kid, key in state.keys.items()}
    differing = [f"key {kid}" for kid in sorted(keys | stored) if keys.get(kid) != stored.get(kid)]
    # Only retirement ends a window.
    differing += [f"the state of key {k.kid}" for k in state.keys.values() if k.live != (k.jwk.exp is None)]
    differing += [f"the suspension of {caller}" for caller in sorted(suspended ^ state.suspensions.keys())]
    if trust_key != (state.trust_key.jwk if state.trust_keys else None):
        differing.append("the trust key")
    for what in differing:
        yield Finding("log", f"The store and its log disagree about {what}: a row was edited.", RECOVER)


def _changes(store: Store, size: int) -> Iterator[Entry]:
    for start in range(0, size, _STEP):
        with store.read(even_if_halted=True) as transaction:
            bodies = queries.bodies(transaction, start, min(size, start + _STEP))
        for body in bodies:
            if any(mark in body for mark in _MARKS):
                try:
                    yield decode_entry(body)
                except msgspec.DecodeError:
                    continue  # The row that it should account for is then reported.


def check_issuers(config: Config, state: State, now: float, *, running: bool) -> Iterator[Finding]:
    in_use = {name: issuer.policy for name, issuer in state.issuers.items() if issuer.in_use}
    for name in sorted(in_use | config.issuers):
        if in_use.get(name) != config.issuers.get(name):
            text = f"The store's policy for issuer {name} is not this file's."
            yield Finding("configuration", text, f"Give every replica the same issuers. {START}")
    if not state.trust_keys:
        yield Finding("keys", "There is no trust key.", "Run `aacp-signer init`.")
    for name in in_use:
        yield from _check_life_cycle(state, name, now, running)


def _check_life_cycle(state: State, issuer: str, now: float, running: bool) -> Iterator[Finding]:
    manual, active = schedule.is_manual(state, issuer), state.active.get(issuer)
    prepare = f"Run `aacp-signer ceremony prepare --issuer {issuer}`"
    if active is None:
        mend = f"{prepare} unless a key is prepared, and then `ceremony activate`." if manual else START
        yield Finding("keys", f"Issuer {issuer} has no active key, and cannot sign.", mend)
        return
    if not active.jwk.valid_at(now):
        text = f"The clock is before the window of the active key {active.kid}."
        yield Finding("keys", text, f"Set the clock. If it is right: {START}")
    if not state.keys_of(issuer, "prepared"):
        text = f"The active key {active.kid} of issuer {issuer} has no successor for an emergency."
        yield Finding("keys", text, f"{prepare}." if manual else START)
    if (due := schedule.next_rotation(state, issuer)) is not None and due < now:
        text = f"The active key {active.kid} of issuer {issuer} is overdue for rotation."
        yield Finding("keys", text, START, "problem" if running else "note")
