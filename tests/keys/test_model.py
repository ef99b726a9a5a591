"""Years of whatever can happen, against two promises.

A key is published before it signs and stays resolvable forever, and scheduled rotation fails nothing. Once
a revocation or suspension returns, no evidence is committed under that key or for that caller.
"""

import random
from collections import Counter
from contextlib import suppress
from itertools import count

import pytest

from aacp_client.verifier import UnverifiableEvidenceError
from aacp_protocol.encoding import parse_time
from aacp_protocol.reasons import Reason, RefusalError
from aacp_signer import suspensions
from aacp_signer.hsm.token import TokenError
from aacp_signer.keys import publication
from aacp_signer.settings import DAY, HOUR, MINUTE
from tests.keys.world import BANK, Crash

FOREIGN = "someone else's key"


class Model:
    """What an onlooker knows: the answers that came back, and what was published when."""

    def __init__(self, world):
        self.world = world
        world.token.generate(FOREIGN, "ES256")
        self.signed, self.revoked, self.compromised = [], set(), set()
        self.suspended = False
        # A step forward counts as time passing, since the service cannot tell the two apart.
        self.elapsed = 0
        self.listed_at, self.sequence = {}, (0, 0)
        self.active, self.forced = None, False
        self.seen = Counter()
        self.observe()

    def attempt(self, step, crash_after=None):
        """Returns whether it crashed."""
        self.world.fuse.left = crash_after
        try:
            with suppress(TokenError):
                step()
            return False
        except Crash:
            self.seen["crash"] += 1
            self.world.restart()
            return True
        finally:
            self.world.fuse.left = None
            self.observe()

    def observe(self):
        state, history = self.world.state, self.world.history()
        listed = {key.kid for key in history.keys}
        assert history.sequence >= self.sequence and listed >= self.listed_at.keys()
        self.sequence = history.sequence
        self.listed_at = dict.fromkeys(listed, self.elapsed) | self.listed_at
        assert len(state.keys_of(BANK, "active")) <= 1
        assert all(state.keys[kid].jwk.revoked for kid in self.revoked)
        assert all(key.label in self.world.token.keys for key in state.keys.values() if key.live)
        served = {key.kid for key in publication.current_keys(state, BANK, self.world.now)}
        assert not served & self.compromised
        if active := self.world.active:
            assert active.kid in listed & served
            before = self.active and state.keys[self.active]
            if before and before.kid != active.kid and not (self.forced or before.jwk.revoked):
                assert self.elapsed - self.listed_at[active.kid] >= self.policy.rotation.lead_time
                self.seen["orderly rotation"] += 1
        self.active, self.forced = active and active.kid, False

    @property
    def policy(self):
        return self.world.config.issuers[BANK]

    def wait(self, seconds):
        self.world.now += seconds
        self.elapsed += max(seconds, 0)

    def sign(self):
        world, active = self.world, self.world.active
        try:
            signed = world.sign(int(self.policy.max_lifetime))
        except RefusalError as refusal:
            cause = Reason.KEY_UNAVAILABLE if active is None else Reason.CLOCK_SKEWED
            assert refusal.reason is (Reason.CALLER_SUSPENDED if world.state.suspensions else cause)
            assert world.state.suspensions or active is None or world.now < active.jwk.nbf
            self.seen[refusal.reason.name] += 1
            return None
        assert not self.suspended and signed.entry.kid not in self.revoked
        assert signed.entry.kid in self.listed_at
        self.signed.append(signed)
        return signed

    def revoke(self, kid, reason):
        kids = self.world.revoke(kid, reason)
        self.revoked.update(kids)
        self.compromised.update(kids if reason == "compromised" else ())
        self.seen[reason] += 1

    def rotate(self, now, force):
        self.forced = now and force
        try:
            self.world.rotate(now=now, force=force)
        except RefusalError as refusal:
            assert refusal.reason in (Reason.SUCCESSOR_TOO_YOUNG, Reason.KEY_UNAVAILABLE)

    def suspend(self):
        self.world.suspend()
        self.suspended = True

    def resume(self):
        self.suspended = False
        self.world.suspend(change=suspensions.resume)

    def settle(self):
        """With the faults over, one run of the timer must put everything right."""
        world = self.world
        world.token.down = False
        self.resume()
        assert not world.tick()
        self.observe()
        assert world.prepared and all(key.kid in self.listed_at for key in world.prepared)
        world.verify(self.sign())

    def review(self):
        """All evidence ever returned still verifies, and nothing is left on the token that should not be."""
        self.wait(11 * MINUTE)
        self.settle()
        world, state = self.world, self.world.state
        for signed in self.signed:
            jwk, at = state.keys[signed.entry.kid].jwk, parse_time(signed.entry.time)
            assert (jwk in publication.keys_at(state, BANK, at)) != jwk.compromised
            if jwk.compromised:
                with pytest.raises(UnverifiableEvidenceError):
                    world.verify(signed)
            else:
                assert jwk.valid_at(at + signed.entry.lifetime)
        world.verify(*(each for each in self.signed if not state.keys[each.entry.kid].jwk.compromised))
        kept = {key.label for key in state.keys.values() if key.state != "destroyed"}
        assert set(world.token.keys) == kept | {state.trust_key.label, FOREIGN} and not state.intents


def random_policy(chance):
    lifetime, lead_time = chance.choice([MINUTE, HOUR, DAY]), chance.choice([10 * MINUTE, HOUR, 2 * DAY])
    rotation = {
        "period": chance.choice([2, 30, 90]) * DAY,
        "lead_time": lead_time,
        "overlap": lifetime * chance.choice([1, 24]),
        "destroy_after": chance.choice([0, HOUR, 40 * DAY]),
    }
    return {"algorithm": chance.choice(["ES256", "EdDSA"]), "max_lifetime": lifetime, "rotation": rotation}


def random_step(model, chance):
    world = model.world
    kid = chance.choice([*list(world.state.keys)[-3:], chance.choice(list(world.state.keys))])
    reason = chance.choice(["superseded", "superseded", "compromised"])
    steps = [
        (30, world.tick),
        (25, model.sign),
        (14, lambda: model.wait(chance.choice([1, MINUTE, HOUR, DAY, 31 * DAY, 120 * DAY]))),
        (3, lambda: model.wait(-chance.choice([10, 40, HOUR, 45 * DAY]))),
        (5, lambda: model.rotate(chance.random() < 0.6, chance.random() < 0.4)),
        (4, lambda: model.revoke(kid, reason)),
        (0.7, lambda: model.revoke(None, "superseded" if len(model.compromised) > 8 else reason)),
        (4, lambda: world.configure(**random_policy(chance))),
        (1, world.roll),
        (1, model.suspend),
        (3, model.resume),
        (2, world.restart),
    ]
    (step,) = chance.choices([step for _, step in steps], [weight for weight, _ in steps])
    return step


@pytest.mark.parametrize("seed", range(2))
def test_years_of_rotation_revocation_policy_changes_clock_steps_and_crashes(world, seed):
    model, chance = Model(world), random.Random(seed)
    for _ in range(450):
        step = random_step(model, chance)
        model.attempt(step, chance.randrange(12) if chance.random() < 0.4 else None)
        if chance.random() < 0.03:
            world.token.down = True
        elif chance.random() < (0.2 if world.token.down else 0.03):
            model.settle()
    model.review()
    assert model.elapsed > 2 * 365 * DAY and len(model.signed) > 50
    assert model.seen["crash"] > 15 and model.seen["orderly rotation"] > 8, model.seen
    assert model.seen["compromised"] and model.seen["superseded"]


STEPS = {
    "scheduled rotation": lambda model: (model.wait(31 * DAY), model.world.tick()),
    "forced rotation": lambda model: model.rotate(True, True),
    "revoking the active key": lambda model: model.revoke(model.active, "compromised"),
    "revoking all keys": lambda model: model.revoke(None, "superseded"),
    "trust roll-over": lambda model: (model.world.roll(), model.world.tick()),
    "a clock stepped back": lambda model: (model.wait(-40 * DAY), model.world.tick()),
}


@pytest.mark.parametrize("name", STEPS)
def test_a_crash_before_and_after_each_write_and_token_operation(world, name):
    model = Model(world)
    for edge in count():
        crashed = model.attempt(lambda: STEPS[name](model), edge)
        model.sign()
        model.settle()
        if not crashed:
            break
    model.review()
    assert model.seen["crash"] == edge >= 6
