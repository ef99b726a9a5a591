"""Runs every comparison, and tells lasting problems from what a running service is just mending."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing

from aacp_protocol.reasons import RefusalError
from aacp_signer.anchor import Anchor
from aacp_signer.api.tls import Tls
from aacp_signer.check import published, records, tokens
from aacp_signer.check.findings import Finding, note
from aacp_signer.check.survey import Survey, survey
from aacp_signer.config import Config
from aacp_signer.errors import SetupError
from aacp_signer.store import tables
from aacp_signer.store.store import Store

# Seconds, beyond a tick, before each further look at a problem.
_PAUSES = (0.1, 1.0, 3.0)


def check_deployment(config: Config) -> list[Finding]:
    Tls(config)
    with ExitStack() as stack:
        port = stack.enter_context(closing(published.PublicPort(config.http)))
        running = port.is_listening()
        try:
            store = stack.enter_context(closing(Store.open(config)))
            _require_current_schema(store)
            return _Check(config, store, port if running else None).run() + _listening(port, running)
        except (SetupError, RefusalError) as error:
            mend = "Check [store]. A new deployment needs `aacp-signer init`."
            findings = [Finding("store", f"The store cannot be read: {str(error).rstrip('.')}.", mend)]
    # A token can be tried before there is a store.
    for order in tokens.orders(config, None, running=running):
        seen = survey(order)
        findings += seen.findings if isinstance(seen, Survey) else [seen]
    return findings


def _require_current_schema(store: Store) -> None:
    if (revision := store.database.revision()) != tables.REVISION:
        raise SetupError(f"its schema is {revision or 'missing'}, and this release's is {tables.REVISION}")


def _listening(port: published.PublicPort, running: bool) -> list[Finding]:
    text = f"Nothing listens on {port.url}, so what is served was not compared."
    return [] if running else [note("published", text)]


class _Check:
    def __init__(self, config: Config, store: Store, port: published.PublicPort | None) -> None:
        self._config, self._store, self._port = config, store, port
        self._running = port is not None

    def run(self) -> list[Finding]:
        findings = [*records.check_anchor(self._store, Anchor(self._config.anchor_path))]
        findings += records.check_entries(self._store)
        # A halted or rolled-back store is one that the service no longer works on.
        patient = not findings and (self._running or self._config.store.url is not None)
        for look in (self._look_at_store, self._look_at_tokens, self._look_at_publication):
            findings += self._lasting(look) if patient else look()
        return findings

    def _lasting(self, look: Callable[[], Iterator[Finding]]) -> list[Finding]:
        """The problems that every look finds. A text names its key, so one for the next key is another."""
        findings = list(look())
        for pause in _PAUSES:
            if all(finding.severity == "note" for finding in findings):
                break
            time.sleep(pause + self._config.service.tick)
            findings = [found for found in look() if found.severity == "note" or found in findings]
        return findings

    def _look_at_store(self) -> Iterator[Finding]:
        try:
            self._store.database.require_room()
            # Takes the lock and compares the clocks. An empty transaction writes nothing.
            with self._store.write(even_if_halted=True):
                pass
        except RefusalError as refusal:
            mend = "Check the database, its free space, and that both clocks are synchronised."
            yield Finding("store", f"The store would not take a commit: {refusal.reason.meaning}", mend)
        now, state = self._store.clock(), records.read_state(self._store)
        yield from records.check_issuers(self._config, state, now, running=self._running)

    def _look_at_tokens(self) -> Iterator[Finding]:
        now, before = self._store.clock(), records.read_state(self._store)
        surveys = [survey(order) for order in tokens.orders(self._config, before, running=self._running)]
        after = records.read_state(self._store)
        for seen in surveys:
            if isinstance(seen, Finding):
                yield seen
                continue
            yield from seen.findings
            if seen is surveys[0]:
                yield from tokens.compare_evidence_keys(seen, before, after, now, running=self._running)
            if seen is surveys[-1]:
                yield from tokens.compare_trust_keys(seen, before, after)
            yield from tokens.account_for_objects(seen, before, after, now)

    def _look_at_publication(self) -> Iterator[Finding]:
        now, before = self._store.clock(), records.read_state(self._store)
        for issuer in before.issuers if before.trust_keys else ():
            yield from published.check_history(before, issuer, now)
            if self._port is not None:
                served = self._port.fetch(issuer)
                if isinstance(served, Finding):
                    yield served
                else:
                    yield from published.compare_served(
                        served, before, records.read_state(self._store), issuer
                    )
