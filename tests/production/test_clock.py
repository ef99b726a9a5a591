"""A wrong clock must give neither wrongly dated evidence nor a final refusal."""

import time
from contextlib import closing

from aacp_protocol.reasons import Reason
from aacp_signer.config import load_config
from aacp_signer.dev.directory import IDENTITY
from aacp_signer.policy import Caller, Policy
from aacp_signer.signing.pipeline import Pipeline
from aacp_signer.store.store import Store
from tests.server.support import decision


class Machine:
    """A clock that is an hour ahead, and a token. If it is to be mended, that happens while signing."""

    def __init__(self, *, mended):
        self._offset, self._mended = 3600, mended

    def clock(self):
        return time.time() + self._offset

    def sign(self, label, jwk, messages):
        self._offset = 0 if self._mended else self._offset
        return [bytes(64)] * len(messages)


def test_the_caller_is_sent_to_another_replica(deploy, postgres_url):
    config = load_config(deploy({"store": {"url": postgres_url}}, start=False).config)
    # The first seems an hour late, and the second would be dated an hour ahead.
    calls = [(Caller(IDENTITY, "00"), decision(age=age)) for age in (0, -3600)]
    for mended, sent in ((False, calls[:1]), (False, calls), (True, calls)):
        machine = Machine(mended=mended)
        with closing(Store.open(config, clock=machine.clock)) as store:
            results = Pipeline(Policy(config), store, machine).run(sent)
        assert [result.reason for result in results] == [Reason.CLOCK_SKEWED] * len(sent)
