"""`audit verify` on exports that were tampered with, and on logs whose signer broke the rules."""

import json
import random

import pytest
from msgspec.structs import replace

from aacp_client.audit import files
from aacp_client.audit.verify import verify_export
from aacp_protocol import entries as kinds
from aacp_protocol.errors import InputError
from aacp_protocol.keys import Revocation
from tests.audit.scribe import FRONT_END, LIFETIME, ORIGIN, START, TAMPERINGS, Scribe, SoftKey


@pytest.fixture
def scribe():
    """Has 40 entries, with a checkpoint after every ten."""
    scribe = Scribe()
    for count in (7, 10, 10, 10):
        scribe.sign(count)
        scribe.checkpoint()
    return scribe


@pytest.fixture
def findings(scribe, tmp_path):
    def find(pinned=None, **options):
        report = verify_export(tmp_path, (pinned or scribe.first_trust).jwk, **options)
        return [str(finding) for finding in report.findings]

    return find


def change_lines(directory, change):
    lines = (directory / files.ENTRIES).read_bytes().splitlines(keepends=True)
    change(lines)
    (directory / files.ENTRIES).write_bytes(b"".join(lines))


def test_an_honest_log_passes_with_rotation_clock_steps_and_a_longer_lifetime(scribe, findings, tmp_path):
    old = scribe.rotate()
    scribe.sign()
    scribe.now -= 500
    scribe.key = scribe.key_event("redated", scribe.key, nbf=scribe.now - 30)
    scribe.sign()
    scribe.key_event("destroyed", old, longest=10 * LIFETIME)
    scribe.key_event("revoked", old, revoked=Revocation(scribe.now, "compromised", START))
    other = scribe.key_event("activated", scribe.prepare("shop"), issuer="shop")
    scribe.sign(issuer="shop", kid=other.kid, request_id=scribe.sign().request_id)
    scribe.add(kinds.HeartbeatEntry, replica="a")
    scribe.checkpoint()
    report = verify_export(scribe.write(tmp_path), scribe.trust.jwk, since=scribe.checkpoints)
    assert (report.findings, report.checkpoints) == ([], 5)
    assert report.last_heartbeat == json.loads(scribe.bodies[-1])["time"]


@pytest.mark.parametrize(
    ("tampering", "expected"),
    [
        ("edit", "entry 25: edited"),
        ("delete", "entry 25: deleted or moved"),
        ("insert", "entry 24: inserted or moved"),
        ("reorder", "entry 25: deleted or moved"),
        ("truncate", "entries 25 to 39: truncated"),
    ],
)
def test_changed_lines_are_named_exactly(scribe, findings, tmp_path, tampering, expected):
    change_lines(scribe.write(tmp_path), lambda lines: TAMPERINGS[tampering](lines, 25))
    (finding,) = findings()
    assert finding.startswith(expected)


@pytest.mark.parametrize("tampering", ["edit", "delete", "insert", "reorder"])
@pytest.mark.parametrize("held", [[], [2], [3]])
def test_changes_with_new_hashes_are_placed_between_two_checkpoints(
    scribe, findings, tmp_path, tampering, held
):
    TAMPERINGS[tampering](scribe.bodies, 25)
    scribe.write(tmp_path)
    (finding,) = findings(since=[scribe.checkpoints[n] for n in held])
    assert finding.startswith("entries 20 to 29: changed")


@pytest.mark.parametrize("tampering", TAMPERINGS)
def test_a_log_that_was_signed_again_is_caught_by_a_held_checkpoint(scribe, findings, tmp_path, tampering):
    held, scribe.checkpoints = scribe.checkpoints, []
    TAMPERINGS[tampering](scribe.bodies, 25)
    scribe.checkpoint()
    scribe.write(tmp_path)
    assert findings() == [] or tampering == "insert"
    expected = "entries 25 to 29: truncated" if tampering == "truncate" else "entries 20 to 29: forked"
    (finding,) = findings(since=held[:3])
    assert finding.startswith(expected)


def test_a_far_copy_of_a_line_does_not_accuse_the_entries_between(scribe, findings, tmp_path):
    change_lines(scribe.write(tmp_path), lambda lines: lines.insert(30, lines[5]))
    assert findings() == ["entry 29: inserted or moved: another line for entry 5 follows it"]


def test_a_line_cannot_carry_a_second_entry(scribe, findings, tmp_path):
    def double(lines):
        forged = scribe.bodies[25].replace(b"confirmed", b"denied")
        lines[25] = lines[25].replace(b'"entry":', b'"entry":' + forged + b',"entry":')

    change_lines(scribe.write(tmp_path), double)
    assert findings() == ["entry 25: edited: its line is not as `audit export` writes it"]


def test_a_withheld_entry_may_be_the_end_of_a_suspension(scribe, findings, tmp_path):
    def hide(lines):
        lines[41] = lines[41].partition(b',"entry"')[0] + b"}\n"

    for event in ("suspended", "resumed"):
        scribe.add(kinds.CallerEntry, event=event, caller=FRONT_END, actor="t")
    scribe.sign()
    scribe.checkpoint()
    change_lines(scribe.write(tmp_path), hide)
    assert findings(partial=True) == []


def test_lines_after_the_checkpoint_fail(scribe, findings, tmp_path):
    scribe.sign()
    scribe.write(tmp_path)
    assert findings()[0].startswith("entry 40: the checkpoint does not cover it")


def test_an_entry_cannot_be_hidden_behind_its_hash(scribe, findings, tmp_path):
    def hide(lines):
        lines[25] = lines[25].partition(b',"entry"')[0] + b"}\n"

    change_lines(scribe.write(tmp_path), hide)
    assert findings()[0].startswith("entry 25: withheld")
    assert findings(partial=True) == []


def test_no_flipped_bit_in_any_file_goes_unnoticed(scribe, findings, tmp_path):
    chance = random.Random(7)
    for path in sorted(scribe.write(tmp_path).iterdir()):
        sound = path.read_bytes()
        for _ in range(100):
            damaged = bytearray(sound)
            at = chance.randrange(len(sound) - 1)
            # The last character of a hash in base64 has two bits to spare.
            damaged[at] ^= 0x20 if sound[at + 1] == ord("=") else 1 << chance.randrange(8)
            path.write_bytes(damaged)
            try:
                assert findings(), (path.name, at)
            except InputError as error:
                assert path.name in str(error)
        path.write_bytes(sound)


def test_an_export_survives_an_editor(scribe, findings, tmp_path):
    for path in scribe.write(tmp_path).iterdir():
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")
    assert findings() == []


def _before_window(scribe):
    scribe.now = START - 100
    scribe.sign()


def _suspended(name):
    return lambda s: (s.add(kinds.CallerEntry, event="suspended", caller=name, actor="t"), s.sign())


def _unrevoked(scribe):
    old = scribe.rotate()
    scribe.key_event("revoked", old, revoked=Revocation(scribe.now, "compromised"))
    scribe.key_event("destroyed", old)


def _compromised_later(scribe):
    old = scribe.rotate()
    for since in (START, START + 10):
        scribe.key_event("revoked", old, revoked=Revocation(scribe.now, "compromised", since))


def _activated_though_compromised(scribe):
    scribe.key_event("retired", scribe.key, exp=scribe.now + LIFETIME)
    scribe.key_event("activated", scribe.prepare(), revoked=Revocation(scribe.now, "compromised"))


def _with_member(member):
    return lambda s: (s.sign(), s.bodies.append(b"{" + member + b"," + s.bodies.pop()[1:]))


def _retired_by_a_slow_clock(scribe):
    scribe.now -= 20
    scribe.key_event("retired", scribe.key, exp=scribe.now + LIFETIME)


def _closed_twice(scribe):
    first = scribe.sign()
    shared = ("issuer", "request_id", "action_digest", "audience", "subject_hash", "caller", "certificate")
    scribe.add(kinds.UnobtainableEntry, reason="cs-error", **{name: getattr(first, name) for name in shared})


BREACHES = {
    "was unpublished": lambda s: s.sign(kid=SoftKey().jwk.kid),
    "which was unpublished": lambda s: s.sign(issuer="shop"),
    "was not active": lambda s: s.sign(kid=s.prepare().kid),
    "was retired or revoked at": lambda s: s.sign(kid=s.rotate().kid),
    "outside the window": _before_window,
    "activated before it was published": lambda s: s.key_event("activated", SoftKey().jwk),
    "activated after it was retired": lambda s: s.key_event("activated", s.rotate()),
    "overlap is broken": lambda s: s.key_event("retired", s.key, exp=s.now + LIFETIME - 5),
    "20 s too early": _retired_by_a_slow_clock,
    "window has no end": lambda s: s.key_event("retired", s.key),
    "now starts after": lambda s: s.key_event("redated", s.key, nbf=s.now),
    "undoes the revocation": _unrevoked,
    "compromise begin later": _compromised_later,
    "after it was retired or revoked": _activated_though_compromised,
    "moves the end": lambda s: s.key_event("destroyed", s.rotate(), exp=s.now + 100 * LIFETIME),
    "was not retired": lambda s: s.key_event("activated", s.prepare()),
    "thumbprint": lambda s: s.key_event("prepared", SoftKey().jwk, kid="k" * 43),
    "repeated": _with_member(b'"decision":"denied"'),
    "unknown member": _with_member(b'"a-subject":"ada"'),
    "already had an outcome, in entry 40": lambda s: s.sign(request_id=s.sign().request_id),
    "already had an outcome": _closed_twice,
    "was suspended": _suspended(FRONT_END),
    "suspended at that point": _suspended("sha256:" + "ab" * 32),
    "not a valid entry": lambda s: s.bodies.append(b'{"type":"other"}'),
}


@pytest.mark.parametrize("problem", BREACHES)
def test_a_broken_rule_is_found_under_sound_hashes(scribe, findings, tmp_path, problem):
    BREACHES[problem](scribe)
    scribe.checkpoint()
    scribe.write(tmp_path)
    (finding,) = findings()
    assert finding.startswith(f"entry {len(scribe.bodies) - 1}: ")
    assert problem in finding


def test_any_key_of_the_chain_may_be_pinned_and_no_other(scribe, findings, tmp_path):
    chain = [scribe.trust]
    for _ in range(2):
        scribe.roll()
        scribe.checkpoint()
        chain.append(scribe.trust)
    scribe.write(tmp_path)
    assert [findings(key, since=scribe.checkpoints) for key in chain] == [[], [], []]
    assert "not signed by the pinned trust key" in findings(SoftKey())[0]


@pytest.mark.parametrize("how", [{"endorsed": False}, {"by": SoftKey()}])
def test_a_trust_key_without_a_true_endorsement_is_not_followed(scribe, findings, tmp_path, how):
    scribe.roll(**how)
    scribe.checkpoint()
    scribe.write(tmp_path)
    assert "not signed by the pinned trust key" in findings()[0]
    assert bool(findings(scribe.trust)) == ("by" in how)


def test_a_replaced_trust_key_signs_no_later_checkpoint(scribe, findings, tmp_path):
    scribe.roll()
    scribe.trust = scribe.first_trust
    scribe.checkpoint()
    scribe.write(tmp_path)
    assert "lacks the log's origin or signature" in findings()[0]


def test_the_pinned_kid_on_another_key_earns_no_trust(scribe, findings, tmp_path):
    scribe.trust = SoftKey()
    posing = replace(scribe.trust.jwk, kid=scribe.first_trust.jwk.kid)
    scribe.add(kinds.TrustKeyEntry, event="activated", key=posing, endorsement=None, actor="t")
    scribe.checkpoint()
    scribe.write(tmp_path)
    assert "lacks the log's origin or signature" in findings()[0]


def test_a_held_checkpoint_of_another_log_is_named(scribe, findings, tmp_path):
    scribe.write(tmp_path)
    assert "not signed by a trust key of this log" in findings(since=[Scribe().checkpoint()])[0]


@pytest.mark.parametrize("growth", [1, 30])
def test_recovery_changes_the_origin_and_does_not_hide_the_loss(scribe, findings, tmp_path, growth):
    held = list(scribe.checkpoints)
    del scribe.bodies[25:], scribe.checkpoints[2:]
    scribe.origin = f"{ORIGIN}/2"
    scribe.add(kinds.RecoveryEntry, previous_origin=ORIGIN, origin=scribe.origin, anchored_size=40, actor="t")
    scribe.sign(growth)
    scribe.checkpoint()
    scribe.write(tmp_path)
    assert findings(since=[held[1]]) == []
    assert findings(since=held[1::2])[0].startswith("entries 20 to 39: lost")


def test_a_recovery_entry_does_not_excuse_an_edit_before_it(scribe, findings, tmp_path):
    held, scribe.checkpoints = scribe.checkpoints[-1], []
    TAMPERINGS["edit"](scribe.bodies, 5)
    scribe.bodies.pop()
    scribe.origin = f"{ORIGIN}/2"
    scribe.add(kinds.RecoveryEntry, previous_origin=ORIGIN, origin=scribe.origin, anchored_size=40, actor="t")
    scribe.checkpoint()
    scribe.write(tmp_path)
    (finding,) = findings(since=[held])
    assert finding.startswith("entries 0 to 39: lost")
    assert "no checkpoint of yours shows" in finding


@pytest.mark.parametrize("kept", [0, 5, 600, 6000, 20000])
def test_an_interrupted_export_resumes_after_its_last_whole_line(scribe, tmp_path, kept):
    path = scribe.write(tmp_path) / files.ENTRIES
    data = path.read_bytes()[:kept]
    path.write_bytes(data)
    with path.open("a+b") as file:
        assert files.resume_after(file) == (data.count(b"\n") - 1 if b"\n" in data else None)
    assert path.read_bytes() == data[: data.rfind(b"\n") + 1]
