"""Backup, restore, recovery and the move, through the command line."""

import json
import os
import shutil
import sqlite3
import stat
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from unittest.mock import ANY

import httpx
import psycopg
import pytest

from aacp_protocol.encoding import parse_time
from aacp_protocol.history import verify_history
from aacp_protocol.keys import parse_jwk
from aacp_protocol.reasons import RefusalError
from aacp_protocol.tokens import open_token
from aacp_signer import suspensions
from aacp_signer.anchor import Anchor
from aacp_signer.config import load_config
from aacp_signer.errors import SetupError
from aacp_signer.keys.changes import KeyChanges
from aacp_signer.recovery.backup import back_up, restore
from aacp_signer.recovery.backup_file import seal, unseal
from aacp_signer.recovery.recover import recover
from aacp_signer.store.sqlite_file import SqliteFile
from tests.client.support import decision
from tests.harness import EXECUTABLE, Deployment, eventually
from tests.production.support import QUICK, audited, fails, open_store, problem, refusal, succeeds

THIEF = "sha256:" + "ab" * 32


def history(deployment):
    """As a verifier sees it that pinned the first trust key."""
    token = httpx.get(f"{deployment.issuer_url}/key-history.jwt", trust_env=False).text
    pinned = parse_jwk((deployment.dir / "trust-key.jwk").read_bytes())
    return verify_history(token, issuer_url=deployment.issuer_url, pinned=pinned)


def key(deployment, kid):
    return next(jwk for jwk in history(deployment).keys if jwk.kid == kid)


def test_recovery_brings_back_what_happened_after_the_backup(deploy, store_settings, tmp_path):
    deployment, backup = deploy(QUICK | store_settings), tmp_path / "store.backup"
    with deployment.client() as client:
        kept_inputs = decision()
        kept = client.sign(**kept_inputs)
        succeeds(deployment, "store", "backup", "--out", backup)
        deployment.configure({"issuers": {"dev": {"max_lifetime": "2h"}}})
        eventually(lambda: "reloaded" in deployment.log_text())
        client.rotate_key(now=True, force=True)
        stolen = client.sign(**decision())
        client.revoke_key(stolen.kid, reason="compromised")
        lost = client.sign(**decision())
        client.suspend_caller(THIEF)
        client.roll_trust_key()
        trust_key = client.roll_trust_key()
    before = history(deployment)
    on_sqlite = not store_settings
    if on_sqlite:
        assert "stop the service" in fails(deployment, "store", "restore", backup, "--replace")
        # Killed, so that its write-ahead log stays behind.
        deployment.kill()
        assert (deployment.dir / "state/signer.db-wal").stat().st_size
    deployment.configure({"issuers": {"dev": {"max_lifetime": "10m"}}})
    eventually(lambda: "--replace" in fails(deployment, "store", "restore", backup))
    assert "is kept in" in succeeds(deployment, "store", "restore", backup, "--replace")
    if on_sqlite:
        deployment.start(wait=False)

    eventually(lambda: "store recover" in problem(deployment))
    with deployment.client(timeout=0.5) as client:
        eventually(lambda: refusal(client.sign, **decision()) == "STORE_RESTORED")
    assert httpx.get(f"{deployment.issuer_url}/jwks.json", trust_env=False).status_code == 503

    report = succeeds(deployment, "store", "recover")
    assert stolen.kid in report and THIEF in report
    assert "needs no recovery" in succeeds(deployment, "store", "recover")
    deployment.wait_until_ready()
    with deployment.client() as client:
        assert client.sign(**kept_inputs) == kept
        assert client.sign(**decision()).kid not in {jwk.kid for jwk in before.keys}
        assert [suspension.caller for suspension in client.list_suspensions()] == [THIEF]
    after = history(deployment)
    assert after.sequence > before.sequence and after.trust_key.kid == trust_key.kid
    assert {jwk.kid for jwk in before.keys} < {jwk.kid for jwk in after.keys}
    assert key(deployment, stolen.kid).compromised
    confirmed_at = parse_time(open_token(lost.token).evidence().confirmed_at)
    assert key(deployment, lost.kid).valid_at(confirmed_at + 7200)
    (recovery,) = [entry for entry in audited(deployment) if entry["type"] == "recovery"]
    assert recovery["origin"] != recovery["previous-origin"] and recovery["anchored-size"] > lost.log_index
    succeeds(deployment, "check")


def test_a_database_put_back_by_other_means_signs_nothing_and_a_late_anchor_still_counts(
    deploy, replicate, postgres_server, postgres_url
):
    first = deploy(QUICK | {"store": {"url": postgres_url}}, start=False)
    name = postgres_url.rpartition("/")[2]
    with psycopg.connect(postgres_server.url("postgres"), autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}_old TEMPLATE {name}")
        with first.start().client() as client:
            client.sign(**decision())
        first.stop()
        second = replicate(first, "second")
        with second.client() as client:
            client.rotate_key(now=True, force=True)
            stolen = client.sign(**decision())
            client.revoke_key(stolen.kid, reason="compromised")
            client.suspend_caller(THIEF)
        second.stop()
        admin.execute(f"DROP DATABASE {name} WITH (FORCE)")
        admin.execute(f"ALTER DATABASE {name}_old RENAME TO {name}")

    first.start(wait=False)
    eventually(lambda: "store recover" in problem(first))
    with closing(open_store(first)) as store, store.read(even_if_halted=True) as transaction:
        assert transaction.head.halted
    assert stolen.kid not in succeeds(first, "store", "recover")
    first.wait_until_ready()

    # Only the second replica saw the revocation, and it was away during the recovery.
    second.start()
    eventually(lambda: stolen.kid in {jwk.kid for jwk in history(first).keys})
    assert key(first, stolen.kid).compromised
    with first.client() as client:
        assert [suspension.caller for suspension in client.list_suspensions()] == [THIEF]
    audited(first)


@pytest.fixture(scope="module")
def backed_up(tmp_path_factory):
    """A deployment that has never run, and its backup. Tests work on copies."""
    deployment = Deployment(tmp_path_factory.mktemp("backed-up"), QUICK)
    succeeds(deployment, "store", "backup", "--out", deployment.dir / "store.backup")
    return deployment


@pytest.fixture
def copied(backed_up, tmp_path, cleanup):
    shutil.copytree(backed_up.dir, tmp_path / "copy")
    deployment = Deployment(tmp_path / "copy", config=tmp_path / "copy/signer.toml")
    softhsm = deployment.dir / "softhsm2.conf"
    softhsm.write_text(softhsm.read_text().replace(str(backed_up.dir), str(deployment.dir)))
    deployment.configure({"token": {"env": {"SOFTHSM2_CONF": str(softhsm)}}})
    cleanup.callback(deployment.stop)
    return deployment


def test_a_backup_is_private_and_overwrites_nothing(backed_up):
    backup = backed_up.dir / "store.backup"
    assert stat.S_IMODE(backup.stat().st_mode) == 0o600
    assert "overwrites nothing" in fails(backed_up, "store", "backup", "--out", backup)
    assert not list(backed_up.dir.glob(".aacp-partial-*"))


def edit_an_entry(backup):
    unseal(backup, database := backup.with_name("edited"))
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.execute("UPDATE entries SET body = CAST('{}' AS BLOB) WHERE log_index = 1")
    seal(database, backup)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-4096]), "cut short"),
        (lambda path: path.write_bytes(path.read_bytes().replace(b"ES256", b"ES257", 1)), "checksum"),
        (edit_an_entry, "entry 1 is missing or was edited"),
    ],
)
def test_a_damaged_backup_replaces_nothing(copied, damage, message):
    database, backup = copied.dir / "state/signer.db", copied.dir / "store.backup"
    before = database.read_bytes()
    damage(backup)
    assert message in fails(copied, "store", "restore", backup, "--replace")
    assert database.read_bytes() == before


def test_a_lost_machine_is_recovered_only_knowingly(copied, backed_up):
    shutil.rmtree(copied.dir / "state")
    succeeds(copied, "store", "restore", copied.dir / "store.backup")
    assert "store recover" in fails(copied, "init")
    assert "--without-anchor" in fails(copied, "store", "recover")
    assert "holds no anchor" in fails(copied, "store", "recover", "--anchor", copied.dir / "tls")
    assert "signs with" in succeeds(copied, "store", "recover", "--anchor", backed_up.dir / "state/anchor")


def test_an_unreadable_store_is_kept_and_recovery_is_finished_once_the_token_is_back(copied):
    (copied.dir / "state/signer.db").write_bytes(b"what a failing disk left")
    succeeds(copied, "store", "restore", copied.dir / "store.backup", "--replace")
    (kept,) = copied.dir.glob("state/replaced-*/signer.db")
    assert kept.read_bytes() == b"what a failing disk left"

    copied.configure({"token": {"label": "away"}})
    assert "is recovered, but its keys are not ready" in fails(copied, "store", "recover")
    copied.configure({"token": {"label": "aacp-dev"}})
    report = succeeds(copied, "store", "recover")
    assert "needs no recovery" in report and "signs with" in report


def test_the_anchor_of_another_deployment_is_refused(copied):
    path = copied.dir / "state/anchor/position.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"deployment": "00000000"}))
    backup = copied.dir / "store.backup"
    assert "another deployment" in fails(copied, "store", "restore", backup, "--replace")
    assert "another store" in fails(copied, "store", "recover")


def record(deployment):
    with closing(open_store(deployment)) as store:
        return Anchor(deployment.dir / "state/anchor").record(store)


def recovered(deployment, *, without_anchor=False):
    with closing(open_store(deployment)) as store:
        recover(load_config(deployment.config), store, [], without_anchor=without_anchor, actor="test")
        return store.state()


def roll_back(deployment, *, revoke):
    """Suspends a caller, anchors that, and puts the older file back. Returns the key that was active."""
    database = deployment.dir / "state/signer.db"
    before = database.read_bytes()
    with closing(open_store(deployment)) as store, store.write() as transaction:
        active, now = transaction.state().active["dev"], store.clock()
        suspensions.suspend(transaction, THIEF, "test", now)
        if revoke:
            KeyChanges(transaction, "dev", now=now, skew=0, actor="test").revoke(active, "compromised", None)
    record(deployment)
    database.write_bytes(before)
    return active.kid


def test_without_an_anchor_a_store_that_looks_sound_is_recovered_all_the_same(copied):
    before = record(copied)
    shutil.rmtree(copied.dir / "state/anchor")
    copied.configure({"token": {"label": "away"}})
    assert "Recovered." in fails(copied, "store", "recover", "--without-anchor")
    # Repeating it needs no option, and starts no third log.
    after = record(copied)
    assert recovered(copied).deployment.origin == after.deployment.origin != before.deployment.origin
    assert not after.active
    # An anchor that came back with the store, or was made from it, proves nothing.
    assert recovered(copied, without_anchor=True).epoch > after.epoch


def test_an_anchor_that_lost_its_position_still_keeps_a_revocation(copied):
    kid = roll_back(copied, revoke=True)
    (copied.dir / "state/anchor/position.json").unlink()
    with pytest.raises(RefusalError, match="store recover"):
        record(copied)
    state = recovered(copied)
    assert state.keys[kid].jwk.compromised and THIEF in state.suspensions
    assert record(copied).epoch == state.epoch


def test_an_anchor_that_lost_its_position_still_keeps_a_suspension(copied):
    roll_back(copied, revoke=False)
    (copied.dir / "state/anchor/position.json").unlink()
    with pytest.raises(RefusalError, match="store recover"):
        record(copied)
    assert THIEF in recovered(copied).suspensions


def test_an_anchor_that_lost_its_position_leaves_a_lifted_suspension_lifted(copied):
    path = copied.dir / "state/anchor/position.json"
    for change in (suspensions.suspend, suspensions.resume):
        record(copied)
        with closing(open_store(copied)) as store, store.write() as transaction:
            change(transaction, THIEF, "test", store.clock())
    path.unlink()
    assert not recovered(copied).suspensions
    assert not record(copied).suspensions
    # Also when nothing has happened since the state was written.
    before = path.read_bytes()
    path.unlink()
    record(copied)
    assert path.read_bytes() == before


def test_an_anchor_that_lost_its_position_and_missed_a_recovery_does_not_halt_it(copied):
    anchor = copied.dir / "state/anchor"
    kid = roll_back(copied, revoke=True)
    away = anchor.rename(copied.dir / "away")
    epoch = recovered(copied, without_anchor=True).epoch
    away.rename(anchor)
    (anchor / "position.json").unlink()
    state = record(copied)
    assert state.epoch == epoch and state.keys[kid].jwk.compromised and THIEF in state.suspensions


def forget_every_position(deployment):
    """Leaves only a `state.json` that has no position in it."""
    anchor = deployment.dir / "state/anchor"
    (anchor / "position.json").unlink()
    state = json.loads((anchor / "state.json").read_bytes())
    state.pop("position", None)
    (anchor / "state.json").write_text(json.dumps(state))


def test_an_anchor_without_any_position_still_gives_what_it_remembers(copied):
    kid = roll_back(copied, revoke=True)
    forget_every_position(copied)
    state = record(copied)
    assert state.keys[kid].jwk.compromised and THIEF in state.suspensions


def test_an_anchor_without_any_position_gives_nothing_to_another_deployment(copied):
    forget_every_position(copied)
    path = copied.dir / "state/anchor/state.json"
    with closing(open_store(copied)) as store:
        path.write_text(path.read_text().replace(store.state().trust_key.kid, "another"))
    for use in (record, recovered):
        with pytest.raises(SetupError, match="another store"):
            use(copied)


def test_an_anchor_that_lost_its_state_gets_it_back(copied):
    path = copied.dir / "state/anchor/state.json"
    before = json.loads(path.read_bytes())
    path.unlink()
    with pytest.raises(SetupError, match="--without-anchor"):
        recovered(copied)
    record(copied)
    assert json.loads(path.read_bytes()) == before | {"position": ANY}


@pytest.mark.parametrize("steps", range(5))
def test_an_interrupted_restore_never_parts_a_database_from_its_log(tmp_path, monkeypatch, steps):
    files = {"signer.db": b"old", "signer.db-wal": b"newest commits"}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    (shelf := tmp_path / "shelf").mkdir()
    allowed = iter(range(steps))

    def interruptible(step):
        return lambda *args, **kwargs: (next(allowed), step(*args, **kwargs))

    with monkeypatch.context() as patch, suppress(StopIteration):
        for name in ("replace", "unlink"):
            patch.setattr(os, name, interruptible(getattr(os, name)))
        SqliteFile(tmp_path / "signer.db").set_aside(shelf)
    place = tmp_path if (tmp_path / "signer.db").exists() else shelf
    assert {path.name: path.read_bytes() for path in place.glob("signer.db*")} == files


def test_a_restore_follows_a_link_to_another_volume_and_lets_go_of_every_file(copied, monkeypatch):
    link, config = copied.dir / "state/signer.db", load_config(copied.config)
    (volume := copied.dir / "volume").mkdir()
    link.symlink_to(link.rename(volume / "signer.db"))
    monkeypatch.setattr(os, "nice", lambda increment: 0)
    back_up(config, copied.dir / "new.backup")
    (volume / "signer.db-wal").write_bytes(b"newest commits")
    _, kept = restore(config, copied.dir / "new.backup", replace=True)
    assert link.is_symlink() and (kept / "signer.db-wal").read_bytes() == b"newest commits"
    recovered(copied)
    assert {path.name for path in volume.iterdir()} == {"signer.db", kept.name}


def test_a_command_that_is_terminated_leaves_no_partial_copy(copied):
    # Nothing is ever written to it, so the restore waits.
    os.mkfifo(backup := copied.dir / "slow.backup")
    with subprocess.Popen([EXECUTABLE, "store", "restore", backup, "--config", copied.config]) as process:
        try:
            eventually(lambda: list(copied.dir.glob("state/.aacp-partial-*")))
            time.sleep(0.1)
        finally:
            process.terminate()
    assert not list(copied.dir.glob("state/.aacp-partial-*"))


def test_a_backup_without_room_does_not_blame_the_store(copied):
    command = [EXECUTABLE, "store", "backup", "--out", copied.dir / "new.backup", "--config", copied.config]
    result = subprocess.run(["prlimit", "--fsize=60000", *command], capture_output=True, text=True)
    assert "is there room" in result.stderr and not list(copied.dir.glob(".aacp-partial-*"))


def test_a_command_that_waited_for_a_move_does_not_get_the_old_store(tmp_path):
    file = SqliteFile(tmp_path / "signer.db")
    with ThreadPoolExecutor(1) as pool, file.alone():
        waiting = pool.submit(file.share)
        file.mark_moved("postgresql://db/aacp")
    with pytest.raises(SetupError, match="was moved"):
        waiting.result()


def test_a_store_file_that_is_replaced_under_the_service_takes_no_commit(copied):
    database = copied.dir / "state/signer.db"
    with copied.start().client(timeout=0.5) as client:
        database.rename(aside := database.with_name("aside"))
        shutil.copy(aside, database)
        eventually(lambda: refusal(client.sign, **decision()) == "STORE_UNAVAILABLE")
        aside.replace(database)
        client.sign(**decision(), timeout=30)


def test_the_move_keeps_everything_and_the_old_store_never_signs_again(copied, postgres_server):
    url, other = postgres_server.new_database(), postgres_server.new_database()
    inputs = [decision(str(number)) for number in range(5)]
    with copied.start().client() as client:
        signed = [client.sign(**each) for each in inputs]
    (checkpoint := copied.dir / "kept.checkpoint").write_text(copied.cli("audit", "checkpoint").stdout)
    assert "stop the service" in fails(copied, "store", "move", "--to", url)
    copied.stop()
    # A failed move changes nothing.
    assert "secret" not in fails(copied, "store", "move", "--to", url.replace("@", ":secret@") + "_absent")
    succeeds(copied, "store", "move", "--to", url)
    succeeds(copied, "store", "move", "--to", url)

    for command in (["serve"], ["store", "recover"], ["store", "move", "--to", other]):
        assert "was moved to postgresql://" in fails(copied, *command)
    (copied.dir / "state/signer.db.moved").unlink()
    assert "store recover" in fails(copied, "init")

    copied.configure({"store": {"url": url}})
    with copied.start().client() as client:
        assert [client.sign(**each) for each in inputs] == signed
        assert client.sign(**decision()).kid == signed[0].kid
    audited(copied, since=[checkpoint])
