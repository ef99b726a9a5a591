"""The faults. Each case starts what it needs, does its damage, and says when each cause ended."""

import signal
import time
from contextlib import closing, contextmanager, suppress

import psutil

from aacp_signer.files import file_lock
from aacp_signer.settings import DAY, HOUR
from tests.faults.devices import CommitCutter, RemoteHsm, SmallDisk, SteppedClock
from tests.faults.flood import Flood
from tests.faults.trial import Trial, family
from tests.harness import eventually
from tests.production.support import problem

CASES = {}


def case(function):
    CASES[function.__name__.replace("_", "-")] = function
    return function


def run_case(name, directory, seed, *, full):
    with Trial(directory, seed, full=full) as trial:
        CASES[name](trial)
        return trial.verdict()


def _remote_hsm(trial, deployment):
    hsm = trial.enter_context(closing(RemoteHsm(deployment)))
    hsm.start()
    return hsm


def _until_all_say(trial, words):
    for replica in trial.replicas:
        eventually(lambda replica=replica: words in problem(replica))


@case
def kill(trial):
    """kill -9 of a whole replica, its front or its workers."""
    first = trial.deploy({"store": {"url": trial.postgres().new_database()}})
    # SoftHSM in the killed process would be an HSM that loses power with every kill.
    _remote_hsm(trial, first)
    trial.start(first, 3)
    kills, between_checks = (200, 20) if trial.full else (5, 5)
    for number in range(1, kills + 1):
        # Each kill waits until evidence flows again, or it would strike no call.
        trial.let_sign(pause=0)
        ready = eventually(lambda: [replica for replica in trial.replicas if replica.ready()])
        # Mostly one that is signing, and now and then one that may still be starting.
        replica = trial.chance.choice(ready if trial.chance.random() < 0.85 else trial.replicas)
        time.sleep(trial.chance.uniform(0, 0.1))
        front, *others = family(psutil.Process(replica.process.pid))
        victims = trial.chance.choice([[front, *others], [front], others or [front]])
        _send(victims, signal.SIGKILL)
        if front in victims:
            replica.process.wait()
            replica.start(wait=False)
        if number % between_checks == 0:
            trial.cause_ended(between_checks)


@case
def postgres_restart(trial):
    """PostgreSQL crashed or shut down, and started again; and in the full run, frozen and thawed."""
    server = trial.postgres()
    trial.start(trial.deploy({"store": {"url": server.new_database()}}), trial.size(3, 2))
    for mode in trial.size(["immediate", "fast"] * 2, ["immediate"]):
        server.stop(mode)
        _until_all_say(trial, "store failed")
        server.start()
        trial.cause_ended()
        trial.let_sign()
    if trial.full:
        with _frozen(int((server.dir / "data/postmaster.pid").read_text().split()[0])):
            _until_all_say(trial, "store")
        trial.cause_ended()


@contextmanager
def _frozen(pid):
    (parent := psutil.Process(pid)).suspend()
    try:
        _send(parent.children(), signal.SIGSTOP)
        yield
    finally:
        _send(family(parent), signal.SIGCONT)


def _send(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


@case
def commit_cut(trial):
    """The connection to PostgreSQL cut during a commit, which lands or does not."""
    server = trial.postgres()
    proxy = trial.enter_context(closing(CommitCutter(server.port)))
    url = server.new_database().replace(f":{server.port}/", f":{proxy.port}/")
    trial.start(trial.deploy({"store": {"url": url}}), trial.size(3, 1))
    for number in range(trial.size(40, 4)):
        proxy.cut(commit_lands=number % 2 == 0)
        trial.cause_ended()


@case
def hsm_kill(trial):
    """The HSM killed, and started again."""
    first = trial.deploy({"service": {"workers": trial.size(2)}})
    hsm = _remote_hsm(trial, first)
    trial.start(first)
    for _ in range(trial.size(5)):
        # Under the token lock: SoftHSM, unlike an HSM, does not survive dying as it writes.
        with file_lock(first.dir / "state/token.lock"):
            hsm.kill()
        _until_all_say(trial, "token is out of reach")
        time.sleep(trial.chance.uniform(0, trial.size(3, 0)))
        hsm.start()
        trial.cause_ended()
        trial.let_sign()


@case
def hsm_freeze(trial):
    """The HSM frozen until past the deadline of its calls, and thawed."""
    first = trial.deploy({"service": {"workers": trial.size(2)}, "token": {"call_timeout": trial.size(5, 2)}})
    hsm = _remote_hsm(trial, first)
    trial.start(first)
    for _ in range(trial.size(3)):
        hsm.send(signal.SIGSTOP)
        _until_all_say(trial, "token is out of reach")
        assert first.ready("/healthz") and first.ready("/readyz/keys"), "the frozen HSM hangs the service"
        time.sleep(trial.chance.uniform(0, trial.size(3, 0)))
        hsm.send(signal.SIGCONT)
        trial.cause_ended()
        trial.let_sign()


@case
def full_disk(trial):
    """The disk of the SQLite store and the anchor filled to the last block."""
    disk = trial.enter_context(closing(SmallDisk(trial.dir / "disk")))
    trial.start(trial.deploy({"state_dir": str(disk.path)}))
    for _ in range(trial.size(3)):
        disk.fill()
        eventually(lambda: problem(trial.replicas[0]))
        time.sleep(trial.size(4, 1))
        disk.free()
        trial.cause_ended()
        trial.let_sign()


def _untimely(trial):
    return trial.load.refusals["DECISION_TOO_LATE"] + trial.load.refusals["DECISION_IN_FUTURE"]


@case
def clock_step(trial):
    """The clock of a lone replica stepped both ways, by up to 40 days."""
    clock, first = SteppedClock(trial.dir / "clock"), trial.deploy()
    first.env = clock.env
    trial.expected |= {"DECISION_TOO_LATE", "DECISION_IN_FUTURE"}
    trial.start(first)
    for offset in trial.size([20, -20, HOUR, -HOUR, 40 * DAY, -20 * DAY], [40 * DAY, -HOUR]):
        # With nothing to hold its clock against, it must sign at the wrong time as well.
        for step in (offset, 0):
            clock.set(step)
            before = _untimely(trial)
            trial.cause_ended()
            time.sleep(trial.size(1.5, 0.5))
            # The replica's refusals show that its clock did move.
            if abs(step) >= HOUR:
                eventually(lambda before=before: _untimely(trial) > before)


@case
def clock_skew(trial):
    """The clock of one of two replicas stepped both ways, against PostgreSQL's."""
    clock = SteppedClock(trial.dir / "clock")
    first = trial.deploy({"store": {"url": trial.postgres().new_database()}})
    first.env = clock.env
    trial.start(first, 2)
    for offset in trial.size([20, -20, 40 * DAY, -20 * DAY], [HOUR, -HOUR]):
        clock.set(offset)
        eventually(lambda: "clock" in problem(first))
        trial.let_sign()
        clock.set(0)
        trial.cause_ended()
        eventually(first.ready)


@case
def overload(trial):
    """Ten times the rate that the replica has just sustained."""
    first = trial.deploy({"service": {"workers": 2, "queue": trial.size(8192, 500)}})
    trial.start(first)
    load = trial.load
    flood = Flood(first, load.acknowledged)
    _, sustained = load.run(flood.offer(trial.size(4, 0.5), in_flight=4))
    load.run(flood.drained())
    offered, signed = load.run(flood.offer(trial.size(20, 1), rate=max(10 * sustained, 10_000)))
    trial.cause_ended()
    load.run(flood.drained())
    trial.result.note = (
        f"sustained {sustained:,.0f}/s; offered {offered:,.0f}/s, of which it signed {signed:,.0f}/s"
    )
    assert flood.results.keys() <= {"OK", "RESOURCE_EXHAUSTED", "DEADLINE_EXCEEDED"}, flood.results
    if trial.full:
        assert offered >= 9.5 * sustained and flood.results["RESOURCE_EXHAUSTED"], trial.result.note
