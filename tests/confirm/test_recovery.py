"""A collected decision outlasts crashes and outages, and a denial stays a denial."""

import signal
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from aacp_confirm.errors import FrontEndError
from aacp_confirm.store import Store
from tests.confirm.rig import BOOKING, evidence_of
from tests.harness import eventually


def signer_error(site, asked):
    return eventually(lambda: site.admin.archived(asked["request-id"])["signer-error"])


def test_kill_9_loses_no_request_no_session_and_no_decision(new_site, relay):
    site = new_site(relay.profile).spawn()
    agent, user = site.agent(), site.user()
    waiting, accepted, rejected = (agent.ask(user.subject) for _ in range(3))
    relay.cut()
    for label, asked in (("Accept", accepted), ("Reject", rejected)):
        user.press(label, asked).raise_for_status()
    assert agent.poll(accepted) == {"request-id": accepted["request-id"], "state": "signing"}
    site.stop()

    relay.mend()
    site.spawn()
    assert evidence_of(agent.outcome(accepted)).decision == "confirmed"
    assert evidence_of(agent.outcome(rejected)).decision == "denied"
    assert agent.poll(waiting) == waiting

    with ThreadPoolExecutor(1) as pool:
        long_poll = pool.submit(agent.outcome, waiting)
        assert agent.poll(waiting, wait=0.5) == waiting
        site.process.send_signal(signal.SIGTERM)
        assert long_poll.result() == waiting
    assert site.process.wait() == 0
    log = site.log.read_text()
    assert accepted["request-id"] in log
    assert not any(secret in log for secret in ("XY42", "tok_8841", user.subject, agent.token, "Traceback"))


def test_a_signature_whose_answer_was_lost_is_fetched_again_however_late(new_site, relay, signer):
    site = new_site(relay.profile).start()
    agent, user = site.agent(), site.user()
    asked = agent.ask(user.subject)
    eventually(lambda: site.client().get("/readyz").status_code == 200)
    relay.loses_answers = True
    user.press("Accept", asked)
    committed = eventually(lambda: signer.get_outcome(asked["request-id"]))
    site.stop()

    relay.mend()
    site.clock_offset = 3600
    site.start()
    assert agent.outcome(asked)["evidence"] == committed.token


def test_a_long_outage_ends_a_confirmation_but_not_a_denial(new_site, relay, signer):
    site = new_site(relay.profile).start()
    agent, user = site.agent(), site.user()
    accepted, rejected, ignored = (agent.ask(user.subject) for _ in range(3))
    relay.cut()
    user.press("Accept", accepted)
    user.press("Reject", rejected)
    site.clock_offset = 600

    assert (agent.reason(accepted), agent.reason(ignored)) == ("cs-error", "dialog-expired")
    assert "could not be completed" in user.http.get(accepted["url"]).text
    assert signer_error(site, rejected)
    assert agent.poll(rejected) == {
        "request-id": rejected["request-id"],
        "state": "signing",
        "decision": "denied",
    }
    assert site.client().get("/readyz").status_code == 503

    relay.mend()
    assert evidence_of(agent.outcome(rejected)).decision == "denied"
    assert eventually(lambda: signer.get_outcome(accepted["request-id"])).reason == "cs-error"
    assert eventually(lambda: signer.get_outcome(ignored["request-id"])).reason == "dialog-expired"


def test_the_signer_refuses_a_late_confirmation_and_signs_a_late_denial(new_site):
    site = new_site().start()
    site.clock_offset = -200
    agent, user = site.agent(), site.user()
    accepted, rejected = agent.ask(user.subject), agent.ask(user.subject)
    user.press("Accept", accepted)
    user.press("Reject", rejected)
    assert (agent.reason(accepted), signer_error(site, accepted)) == ("cs-error", "DECISION_TOO_LATE")
    assert evidence_of(agent.outcome(rejected)).decision == "denied"


def test_a_denial_that_the_signer_refuses_is_still_a_denial(site, agent, user, signer):
    asked = agent.ask(user.subject)
    with closing(Store(site.config.database)) as store:
        signer.report_unobtainable(store.dialogs.get(asked["request-id"]).request, "cs-error")
        user.press("Reject", asked)
        assert signer_error(site, asked) == "REQUEST_ID_CLOSED"
        store.dialogs.abandon_confirmation(asked["request-id"])
    site.admin.remove_user(user.subject)
    answer = agent.poll(asked, wait=0.3)
    assert answer["decision"] == "denied" and "unobtainable" not in answer


def test_retention_removes_only_old_dialogs(new_site):
    site = new_site(retention_days=30).start()
    agent, user = site.agent(), site.user()
    old, recent = agent.ask(user.subject, BOOKING | {"iban": "OLD-SECRET"}), agent.ask(user.subject)

    def on_disk():
        return any(b"OLD-SECRET" in path.read_bytes() for path in site.directory.glob("confirm.db*"))

    user.press("Accept", old)
    agent.outcome(old)
    site.clock_offset = 2 * 86_400
    eventually(lambda: agent.poll(recent)["state"] == "unobtainable")
    assert site.admin.archived(old["request-id"])["state"] == "confirmed" and on_disk()

    site.clock_offset = 31 * 86_400
    eventually(lambda: len(site.admin.latest(None, 10)) == 1)
    assert site.admin.archived(recent["request-id"])["reason"] == "dialog-expired"
    with pytest.raises(FrontEndError, match="retention"):
        site.admin.archived(old["request-id"])
    eventually(lambda: not on_disk())


def test_a_decision_that_cannot_be_stored_is_refused_and_can_be_made_again(site, agent, user):
    asked = agent.ask(user.subject)
    body = user.answer(asked["url"], "Reject")
    with closing(sqlite3.connect(site.config.database, isolation_level=None)) as database:
        database.execute(
            "CREATE TRIGGER full BEFORE UPDATE ON dialogs BEGIN SELECT RAISE(ABORT, 'full'); END"
        )
        try:
            assert user.post(asked["url"], body).json()["code"] == "store_unavailable"
        finally:
            database.execute("DROP TRIGGER full")
    assert user.post(asked["url"], body).status_code == 200
    assert agent.outcome(asked)["state"] == "denied"
