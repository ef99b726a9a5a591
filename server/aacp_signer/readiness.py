"""Whether a replica should get traffic. Signing and key publication are ready separately."""

from aacp_signer.replica import Replica


def _general_problem(replica: Replica) -> str | None:
    if replica.draining:
        return "draining"
    return replica.barrier.message if replica.barrier else None


def signing_problem(replica: Replica) -> str | None:
    pool, state = replica.pools["evidence"], replica.store.last_state
    if problem := _general_problem(replica) or replica.store_condition.problem:
        return problem
    if not pool.workers:
        return f"the token is out of reach: {pool.condition.problem}"
    if not replica.listening:
        return "starting"
    # One issuer's missing key must not take the replica away from the others.
    if state is None or not any(pool.can_use(key.label) for key in state.active.values()):
        return "no issuer has an active key that this replica's token can use"
    return None


def publication_problem(replica: Replica) -> str | None:
    state, now = replica.store.last_state, replica.store.clock()
    if (problem := _general_problem(replica)) or state is None:
        return problem or "starting"
    if not replica.store_condition.ok and all(
        replica.state_age > issuer.policy.rotation.cache_time for issuer in state.issuers.values()
    ):
        return "the store has been out of reach for longer than the cache time"
    if not any(history.expires_at > now for history in state.histories.values()):
        return "there is no current key history"
    return None
