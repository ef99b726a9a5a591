"""Takes a configuration's policy into the store and the audit log, before any call is served under it."""

import math
from typing import Any

from msgspec.structs import replace

from aacp_protocol.canonical import encode_sorted
from aacp_protocol.encoding import digest, format_time
from aacp_protocol.entries import PolicyEntry
from aacp_signer.config import Config, plain
from aacp_signer.store.records import IssuerRecord
from aacp_signer.store.store import Store


def record_policy(store: Store, config: Config, client_trust: dict[str, Any], actor: str) -> None:
    """`client_trust` identifies the client CAs and CRLs. A policy equal to the last one is not logged."""
    # Entries hold no floats.
    callers = [plain(grant) | {"rate": grant.rate and str(grant.rate)} for grant in config.callers]
    policy = {
        "issuers": plain(config.issuers),
        "default_issuer": config.default,
        "callers": callers,
        "skew": str(config.service.skew),
        **client_trust,
    }
    policy_digest = digest(encode_sorted(policy))
    with store.write() as transaction:
        state = transaction.state()
        if state.deployment.policy_digest == policy_digest:
            return
        position = transaction.append(
            PolicyEntry(time=format_time(store.clock()), policy=policy, actor=actor)
        )
        transaction.save(replace(state.deployment, policy_digest=policy_digest))
        for name, issuer in config.issuers.items():
            before = state.issuers.get(name)
            longest = max(math.ceil(issuer.max_lifetime), before.longest_lifetime if before else 0)
            # A history names its issuer's URL, so a new URL needs a new history.
            at = before.position if before and before.policy.url == issuer.url else position
            transaction.save(IssuerRecord(name, issuer, in_use=True, longest_lifetime=longest, position=at))
        for name in state.issuers.keys() - config.issuers.keys():
            transaction.save(replace(state.issuers[name], in_use=False))
