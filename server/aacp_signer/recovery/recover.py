"""Lets a restored store go on, as a new log that keeps the old entries."""

import secrets
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from aacp_protocol.checkpoint import first_origin
from aacp_protocol.encoding import format_time
from aacp_protocol.entries import RecoveryEntry
from aacp_signer.anchor import Anchor, Memory
from aacp_signer.audit.check import check_log
from aacp_signer.config import Config
from aacp_signer.errors import SetupError
from aacp_signer.recovery.reinstate import Reinstatement
from aacp_signer.store.audit import forget_derived
from aacp_signer.store.store import Store
from aacp_signer.store.transaction import Transaction


def recover(
    config: Config, store: Store, other_anchors: Sequence[Path], *, without_anchor: bool, actor: str
) -> RecoveryEntry | None:
    """One commit, which leaves every issuer without a live key. None if the store needed no recovery.

    `without_anchor` always recovers: a store put back by other means looks sound, also to an anchor that
    was put back with it or that a replica has made from it since.
    """
    store.upgrade()
    memories = _recall(config, other_anchors, without_anchor)
    with store.read(even_if_halted=True) as transaction:
        needed = _is_behind(transaction, memories) or without_anchor
    # A new checkpoint would vouch for whatever the entries say now.
    if needed and (problems := check_log(store)):
        raise SetupError(f"{problems[0]} Then restore a sound backup, and recover that")
    with store.write(even_if_halted=True) as transaction:
        now, entry = store.clock(), None
        if _is_behind(transaction, memories) or without_anchor:
            entry = _start_epoch(transaction, memories, now, actor)
        reinstatement = Reinstatement(transaction, now=now, skew=config.service.skew, actor=actor)
        for memory in memories:
            if memory.state is not None and (entry is not None or memory.may_add_to(transaction)):
                reinstatement.apply(memory.state)
        if entry is not None:
            # What they signed after the backup is in no log, so they must sign no more.
            for key in transaction.state().keys.values():
                if key.live:
                    reinstatement.changes(key.issuer).retire(key)
    return entry


def _recall(config: Config, others: Sequence[Path], without_anchor: bool) -> list[Memory]:
    """Newest first, so that a key's window ends where it truly did."""
    memories = []
    for directory in (config.anchor_path, *others):
        memory = Anchor(directory).recall()
        if directory in others and not (memory and memory.state):
            raise SetupError(f"{directory} holds no anchor; it is the directory with state.json")
        if memory:
            memories.append(memory)
    if not (without_anchor or any(memory.state for memory in memories)):
        raise SetupError(
            f"{config.anchor_path} holds no anchor, so revocations made since the backup cannot be applied "
            "again. Name another replica's with --anchor, or if all are lost, add --without-anchor"
        )
    return sorted(memories, key=_reach, reverse=True)


def _reach(memory: Memory) -> tuple[int, int]:
    return (memory.position.epoch, memory.position.size) if memory.position else (0, 0)


def _is_behind(transaction: Transaction, memories: list[Memory]) -> bool:
    # Every anchor is looked at, since one of another deployment is refused here.
    ahead = [memory.is_ahead_of(transaction) for memory in memories]
    return transaction.head.halted or any(ahead)


def _start_epoch(transaction: Transaction, memories: list[Memory], now: float, actor: str) -> RecoveryEntry:
    head, state = transaction.head, transaction.state()
    previous = state.deployment.origin
    positions = [memory.position for memory in memories if memory.position]
    entry = RecoveryEntry(
        time=format_time(now),
        previous_origin=previous,
        origin=f"{first_origin(previous)}/recovered-{secrets.token_hex(4)}",
        anchored_size=positions[0].size if positions else head.size,
        actor=actor,
    )
    forget_derived(transaction)
    # Verifiers refuse a sequence that falls. The clock outranks earlier recoveries that no anchor recalls.
    head.epoch = max(head.epoch, int(now // 60), *(held.epoch for held in positions)) + 1
    head.halted = False
    position = transaction.append(entry)
    # The policy is logged afresh, since the lost entries may have held the last change.
    transaction.save(replace(state.deployment, origin=entry.origin, policy_digest=""))
    for issuer in state.issuers.values():
        transaction.save(replace(issuer, position=position))
    # They lack the revocations.
    for history in state.histories.values():
        transaction.delete(history)
    # Sweeping one that has since become a key would destroy the key.
    for intent in state.intents:
        transaction.delete(intent)
    return entry
