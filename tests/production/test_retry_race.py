"""On PostgreSQL each query sees the latest commit, so an outcome can be newer than the keys just read."""

import time
from contextlib import closing

from aacp_signer.policy import Policy
from aacp_signer.signing.pipeline import Pipeline
from aacp_signer.store.transaction import Transaction
from tests.keys.world import FRONT_END, World
from tests.server.support import decision


def test_a_retry_gets_evidence_that_another_replica_has_just_signed_with_a_new_key(
    tmp_path, postgres_url, monkeypatch
):
    monkeypatch.setattr("tests.keys.world.START", time.time())
    with closing(World(tmp_path, {"store": {"url": postgres_url}})) as world:
        calls, signed = [(FRONT_END, decision(decide_time={"seconds": int(world.now)}))], []

        def run(token):
            return Pipeline(Policy(world.config), world.store, token).run(calls)

        def overtaken(transaction, request_ids):
            monkeypatch.undo()
            for _ in range(2):
                world.now = time.time()
                world.rotate(now=True, force=True)
            signed.extend(run(world.token))
            return transaction.outcomes(request_ids)

        monkeypatch.setattr(Transaction, "outcomes", overtaken)
        # Without a token there is nothing to commit, so this replica takes no lock.
        [retried] = run(None)
    assert retried.evidence == signed[0].evidence and not retried.fresh
