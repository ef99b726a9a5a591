"""Holds what is on the tokens against what the store says."""

from collections.abc import Iterator

from aacp_protocol.keys import Algorithm
from aacp_signer.check.findings import START, Finding, note
from aacp_signer.check.survey import TRIAL_PREFIX, Order, Survey
from aacp_signer.config import Config, TokenConfig
from aacp_signer.keys import schedule
from aacp_signer.keys.making import label_prefix, lapsed
from aacp_signer.store.records import KeyRecord, State, TrustKeyRecord

_BRING_BACK = "Bring the key back, from the HSM's backup or by synchronising it."


def orders(config: Config, state: State | None, *, running: bool) -> list[Order]:
    """What to ask of the evidence token, and then of the trust token if there is one."""

    def order(section: str, token: TokenConfig) -> Order:
        # A running service holds its sessions already, and a second set could pass the token's limit.
        return Order(section, token, config.state_dir, 1 if running else token.sessions, {}, set(), set())

    def need(order: Order, algorithm: Algorithm, *, generated: bool) -> None:
        order.algorithms.add(algorithm)
        if generated:
            order.generated.add(algorithm)

    evidence = order("token", config.token)
    trust = order("trust.token", config.trust.token) if config.trust.token else evidence
    scheduled = {name: issuer.rotation.policy == "scheduled" for name, issuer in config.issuers.items()}
    for name, issuer in config.issuers.items():
        need(evidence, issuer.algorithm, generated=scheduled[name])
    need(trust, config.trust.algorithm, generated=all(scheduled.values()))
    if state is not None:
        evidence.keys.update({key.label: key.jwk for key in state.keys.values() if key.live})
        trust.keys.update({key.label: key.jwk for key in state.trust_keys[-1:]})
    return [evidence] if trust is evidence else [evidence, trust]


def compare_evidence_keys(
    seen: Survey, before: State, after: State, now: float, *, running: bool
) -> Iterator[Finding]:
    """The states are from either side of the survey. A key that changed between them is passed over."""
    for key in before.keys.values():
        if key != after.keys.get(key.kid):
            continue
        name = f"The {key.state} key {key.kid} of issuer {key.issuer}"
        if key.label in seen.unusable and key.live:
            replace = f"aacp-signer keys revoke {key.kid} --reason superseded --issuer {key.issuer}"
            text = f"{name} cannot be used: {seen.unusable[key.label]}."
            yield Finding("token", text, f"{_BRING_BACK} If it is lost, run `{replace}`.")
        elif key.state == "retired":
            yield from _retired(key, name, seen, before, now, running)
        # The label of an adopted key is the team's own, and may since have been given to another.
        elif key.state == "destroyed" and key.label in seen.labels and not key.adopted:
            yield _came_back(name, key)


def _retired(
    key: KeyRecord, name: str, seen: Survey, state: State, now: float, running: bool
) -> Iterator[Finding]:
    if key.label not in seen.labels and key.serial != seen.serial:
        yield _elsewhere(name, key)
    elif schedule.grace_is_over(state, key, now):
        text = f"{name} has not been destroyed, and could backdate evidence."
        if key.adopted or schedule.is_manual(state, key.issuer):
            yield Finding("token", text, f"Run `aacp-signer ceremony destroy {key.kid}`.")
        else:
            yield Finding("token", text, START, "problem" if running else "note")


def compare_trust_keys(seen: Survey, before: State, after: State) -> Iterator[Finding]:
    if before.trust_keys != after.trust_keys:
        return
    for key in before.trust_keys[-1:]:
        if key.label in seen.unusable:
            roll = "ceremony roll-trust" if schedule.is_manual(before, None) else "trust roll"
            yield Finding(
                "token",
                f"The trust key {key.kid} cannot be used: {seen.unusable[key.label]}.",
                f"{_BRING_BACK} If it is lost, run `aacp-signer {roll} --compromised` and pin the new key.",
            )
    for key in before.trust_keys[:-1]:
        name = f"The replaced trust key {key.kid}"
        if key.destroyed_at is not None:
            if key.label in seen.labels:
                yield _came_back(name, key)
        elif key.label not in seen.labels and key.serial != seen.serial:
            yield _elsewhere(name, key)
        else:
            by_hand = f"Run `aacp-signer ceremony destroy {key.kid}`."
            mend = by_hand if schedule.is_manual(before, None) else START
            yield Finding("token", f"{name} has not been destroyed, and could endorse another.", mend)


def account_for_objects(seen: Survey, before: State, after: State, now: float) -> Iterator[Finding]:
    known = {key.label for key in after.keys.values()} | {key.label for key in after.trust_keys}
    intents = {intent.label: intent for intent in (*after.intents, *before.intents)}
    others = 0
    for label in sorted(set(seen.labels) - known):
        if intent := intents.get(label):
            if intent.abandoned or lapsed(intent, now):
                manual = schedule.is_manual(after, intent.issuer)
                mend = "The next `aacp-signer ceremony` command removes it." if manual else START
                yield Finding("token", f"The half-made key {label!r} is still on the token.", mend)
            else:
                yield note("token", f"The key {label!r} is being made, or its maker has just stopped.")
        elif label.startswith(label_prefix(after)):
            # Recovery cannot know the labels that were only intended after the backup.
            yield Finding(
                "token",
                f"The key {label!r} was made by this deployment, but the store does not know it.",
                "If the store is an old copy, bring back the newest. Otherwise delete the pair with the "
                "HSM's own tool.",
                "problem" if after.epoch == 1 else "note",
            )
        elif label.startswith(TRIAL_PREFIX):
            mend = "If no other check is running, delete the pair with the HSM's own tool."
            yield note("token", f"The key {label!r} is a trial key of another check.", mend)
        else:
            others += 1
    if others:
        yield note("token", f"Private keys of others on token {seen.serial}, which are left alone: {others}.")


def _came_back(name: str, key: KeyRecord | TrustKeyRecord) -> Finding:
    return Finding(
        "token",
        f"{name} is on the token again, as after a restore of the HSM.",
        f"Delete the pair labelled {key.label!r} with the HSM's own tool.",
    )


def _elsewhere(name: str, key: KeyRecord | TrustKeyRecord) -> Finding:
    return note("token", f"{name} is on another token ({key.serial}).", "Erase that token if you have it.")
