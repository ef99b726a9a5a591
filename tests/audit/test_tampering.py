"""Someone changes the store of a real service, and an auditor holds an earlier checkpoint."""

import json
import shutil
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest

from aacp_protocol.merkle import leaf_hash
from aacp_signer.config import load_config
from tests.audit.scribe import TAMPERINGS
from tests.audit.using import audit, save, search, sign
from tests.harness import Deployment, eventually


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    directory = tmp_path_factory.mktemp("tampering")
    service = Deployment(directory / "service", {"service": {"workers": 1}})
    try:
        with service.start().client() as client:
            sign(client)
            audit(service.profile, "checkpoint")
            target = [sign(client)[1] for _ in range(4)][1].log_index
        held = save(directory / "held", audit(service.profile, "checkpoint").stdout)
        audit(service.profile, "export", "--out", directory / "export")
    finally:
        service.stop()
    config = load_config(service.config)
    shutil.copytree(config.state_dir, directory / "state")
    return SimpleNamespace(directory=directory, service=service, config=config, held=held, target=target)


@pytest.fixture
def service(original):
    shutil.rmtree(original.config.state_dir)
    shutil.copytree(original.directory / "state", original.config.state_dir)
    yield original.service
    original.service.stop()


def tamper(original, name, *, cover_up):
    """To cover up is to remove everything by which the service itself could notice."""
    with closing(sqlite3.connect(original.config.sqlite_path)) as store, store:
        bodies = [body for (body,) in store.execute("SELECT body FROM entries ORDER BY log_index")]
        TAMPERINGS[name](bodies, original.target)
        store.execute("DELETE FROM entries")
        rows = [(index, body, leaf_hash(body)) for index, body in enumerate(bodies)]
        store.executemany("INSERT INTO entries VALUES (?, ?, ?)", rows)
        store.execute("UPDATE log_head SET size = ?", [len(bodies)])
        if cover_up:
            store.execute("DELETE FROM checkpoints")
            store.execute("DELETE FROM outcomes")
            shutil.rmtree(original.config.anchor_path)


@pytest.mark.parametrize("name", TAMPERINGS)
def test_a_fork_that_the_service_signs_is_caught_by_the_auditor(original, service, tmp_path, name):
    tamper(original, name, cover_up=True)
    service.start()
    audit(service.profile, "export", "--out", tmp_path)
    said = audit(service.profile, "verify", tmp_path, "--since", original.held, status=1).stdout
    assert ("truncated" if name == "truncate" else "forked") in said

    earlier = original.directory / "export"
    assert (
        "does not continue the export" in audit(service.profile, "export", "--out", earlier, status=1).stderr
    )
    assert audit(service.profile, "verify", earlier, "--since", original.held).stdout.startswith("verified")


def test_with_its_anchor_the_service_stops_and_the_auditor_locates_the_edit(original, service, tmp_path):
    tamper(original, "edit", cover_up=False)
    service.start(wait=False)
    eventually(lambda: "does not extend its last checkpoint" in service.log_text())
    eventually(lambda: not service.ready())
    audit(service.profile, "export", "--out", tmp_path, "--last-signed")
    said = audit(service.profile, "verify", tmp_path, "--since", original.held, status=1).stdout
    assert f"entries {original.target - 1} to " in said


def test_a_search_shows_a_damaged_entry_for_what_it_is(original, service):
    with closing(sqlite3.connect(original.config.sqlite_path)) as store, store:
        store.execute(
            "UPDATE entries SET body = ? WHERE log_index = ?", [b'{},"index":0\xff', original.target]
        )
    service.start()
    assert f"{original.target}  not a valid entry" in audit(service.profile, "search").stdout
    assert search(service.profile)[original.target]["entry"] == '{},"index":0\ufffd'


def test_a_recovery_is_shown_to_the_auditor_and_followed_by_tail(original, service, tmp_path):
    def tail():
        lines = service.cli("audit", "tail", "--cursor", tmp_path / "cursor").stdout.splitlines()
        return [json.loads(line)["entry"] for line in lines]

    def recover():
        service.stop()
        store = original.config.sqlite_path
        for journal in store.parent.glob(f"{store.name}-*"):
            journal.unlink()
        for part in (original.directory / "state").glob(f"{store.name}*"):
            shutil.copy(part, store.parent)
        recovery = service.cli("store", "recover")
        assert recovery.returncode == 0, recovery.stderr
        with service.start().client() as client:
            return sign(client)[1]

    with service.start().client() as client:
        lost = sign(client)[1]
    assert lost.digest in str(tail())
    held = save(tmp_path / "held", audit(service.profile, "checkpoint").stdout)
    later = recover()

    followed = tail()
    assert (followed[0]["type"], later.digest in str(followed)) == ("recovery", True)
    export = tmp_path / "export"
    audit(service.profile, "export", "--out", export)
    assert (
        "recovered from a backup" in audit(service.profile, "verify", export, "--since", original.held).stdout
    )
    assert ": lost: " in audit(service.profile, "verify", export, "--since", held, status=1).stdout
    assert audit(service.profile, "reconcile", "-", input=lost.digest, status=1).stdout == f"{lost.digest}\n"

    # The same backup again. Its log knows nothing of the origin that the cursor names.
    assert recover().digest in str(tail())
    audit(service.profile, "export", "--out", tmp_path / "again")
    audit(service.profile, "verify", tmp_path / "again", "--since", original.held)
