"""Verifies an export with nothing but the pinned trust key, in one pass and in flat memory."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path

import msgspec

from aacp_client.audit import files
from aacp_client.audit.lineage import Lineage
from aacp_client.audit.rules import RuleError, Rules
from aacp_protocol.checkpoint import Checkpoint
from aacp_protocol.entries import (
    Entry,
    HeartbeatEntry,
    RecoveryEntry,
    TrustKeyEntry,
    decode_entry,
    encode_entry,
)
from aacp_protocol.keys import Jwk
from aacp_protocol.merkle import HASH_SIZE, Frontier, leaf_hash

MAX_FINDINGS = 20
_STEP = 4096
_decode_line = msgspec.json.Decoder(files.EntryLine).decode


@dataclass(frozen=True)
class Finding:
    """Something in the entries from `first` to `last`, both included, is wrong."""

    first: int
    last: int
    problem: str

    def __str__(self) -> str:
        where = f"entry {self.first}" if self.first == self.last else f"entries {self.first} to {self.last}"
        return f"{where}: {self.problem}"


@dataclass
class Report:
    """The export is sound if there are no findings. Only then is the rest proven."""

    checkpoint: Checkpoint
    findings: list[Finding] = field(default_factory=list)
    checkpoints: int = 0
    withheld: int = 0
    last_heartbeat: str | None = None
    recoveries: list[tuple[int, RecoveryEntry]] = field(default_factory=list)


class _BrokenError(Exception):
    """Nothing after this point can be checked."""

    def __init__(self, first: int, last: int, problem: str) -> None:
        self.finding = Finding(first, max(first, last), problem)


def verify_export(
    directory: Path,
    pinned: Jwk,
    *,
    since: Sequence[Checkpoint] = (),
    partial: bool = False,
    progress: Callable[[int, int], None] = lambda done, total: None,
    on_entry: Callable[[Entry], None] | None = None,
) -> Report:
    """`since` are checkpoints that the auditor kept. `partial` accepts entries that are only a hash."""
    final = files.read_checkpoint(directory / files.CHECKPOINT)
    logged = chain(files.read_checkpoints(directory / files.CHECKPOINTS), [final])
    rules = Rules()
    with (directory / files.ENTRIES).open("rb") as file, closing(rules.outcomes):
        walk = _Walk(files.read_lines(file), Report(final), Lineage(pinned), rules, progress, on_entry)
        return walk.run(logged, since, partial=partial)


@dataclass
class _Walk:
    lines: Iterator[bytes]
    report: Report
    lineage: Lineage
    rules: Rules
    progress: Callable[[int, int], None]
    on_entry: Callable[[Entry], None] | None
    tree: Frontier = field(default_factory=Frontier)
    breaches: list[Finding] = field(default_factory=list)
    first_withheld: int = 0
    last_withheld: int = 0
    sound_size: int = 0  # Vouched for by one of the export's checkpoints.
    held_size: int = 0  # Vouched for by one of the auditor's.
    contradicted: Checkpoint | None = None  # One of the auditor's that does not match.

    def run(self, logged: Iterable[Checkpoint], since: Sequence[Checkpoint], *, partial: bool) -> Report:
        report = self.report
        try:
            self._check_tree(logged, since)
        except _BrokenError as error:
            report.findings.append(error.finding)
        if report.withheld and not partial:
            problem = (
                f"withheld: for {report.withheld} the export has only a hash. "
                "That is right for an auditor of some issuers alone, who verifies with --partial"
            )
            report.findings.append(Finding(self.first_withheld, self.last_withheld, problem))
        # A rule that seems broken in a damaged copy says nothing about the signer.
        if not report.findings:
            for request_id, first, last in islice(self.rules.outcomes.repeated(), MAX_FINDINGS):
                problem = f"request-id {request_id} already had an outcome, in entry {first}"
                self.breaches.append(Finding(last, last, problem))
            report.findings = sorted(self.breaches, key=lambda finding: finding.first)[:MAX_FINDINGS]
        report.recoveries = self.lineage.recoveries
        return report

    def _check_tree(self, logged: Iterable[Checkpoint], since: Sequence[Checkpoint]) -> None:
        size = self.report.checkpoint.size
        held = sorted(since, key=lambda checkpoint: checkpoint.size)
        stops = heapq.merge(
            ((checkpoint, self._check_held) for checkpoint in held if checkpoint.size <= size),
            ((checkpoint, self._check_logged) for checkpoint in logged),
            key=lambda stop: stop[0].size,
        )
        for checkpoint, check in stops:
            if checkpoint.size < self.tree.size:
                raise _BrokenError(checkpoint.size, self.tree.size - 1, self._disorder())
            self._read_up_to(checkpoint.size)
            check(checkpoint)
        if next(self.lines, None):
            raise _BrokenError(size, size, self._disorder())
        if not self.lineage.trusted:
            problem = "the log is not signed by the pinned trust key, nor by one that it endorsed"
            raise _BrokenError(0, size - 1, problem)
        if held and held[-1].size > size:
            self._require_signed(held[-1])
            problem = f"truncated: the export ends before your checkpoint of {held[-1].size} entries"
            raise self._lost(held[-1]) or _BrokenError(size, held[-1].size - 1, problem)

    def _disorder(self) -> str:
        return "the checkpoint does not cover it: inserted, or left by an export that must be run again"

    def _read_up_to(self, size: int) -> None:
        while self.tree.size < size:
            first = self.tree.size
            wanted = min(_STEP, size - first)
            lines = enumerate(islice(self.lines, wanted), first)
            leaves = [self._read(index, line) for index, line in lines]
            if len(leaves) < wanted:
                last = max(size, self.report.checkpoint.size) - 1
                raise _BrokenError(first + len(leaves), last, "truncated: missing from the end of the export")
            self.tree.extend(b"".join(leaves))
            self.progress(self.tree.size, self.report.checkpoint.size)

    def _read(self, index: int, text: bytes) -> bytes:
        try:
            line = _decode_line(text)
        except (ValueError, RecursionError):
            raise _BrokenError(index, index, "edited: its line is not a line of an export") from None
        if line.index > index:
            last = min(line.index, self.report.checkpoint.size) - 1
            raise _BrokenError(index, last, f"deleted or moved: entry {line.index} stands there")
        if line.index < index:
            problem = f"inserted or moved: another line for entry {line.index} follows it"
            raise _BrokenError(max(index - 1, 0), index - 1, problem)
        if len(line.hash) != HASH_SIZE:
            raise _BrokenError(index, index, "edited: its hash has the wrong length")
        body = bytes(line.entry)
        if body and leaf_hash(body) != line.hash:
            self._edited(index, "it does not match its hash")
        elif not files.is_as_written(line, text):
            self._edited(index, "its line is not as `audit export` writes it")
        elif body:
            self._take(index, body)
        else:
            self._withhold(index)
        # Going on with the stated hash shows whether the entries around an edited one are intact.
        return line.hash

    def _edited(self, index: int, problem: str) -> None:
        if len(self.report.findings) < MAX_FINDINGS:
            self.report.findings.append(Finding(index, index, f"edited: {problem}"))

    def _withhold(self, index: int) -> None:
        self.rules.skip()
        if not self.report.withheld:
            self.first_withheld = index
        self.last_withheld = index
        self.report.withheld += 1

    def _take(self, index: int, body: bytes) -> None:
        try:
            entry = decode_entry(body)
            if isinstance(entry, HeartbeatEntry):
                self.report.last_heartbeat = entry.time
            elif isinstance(entry, TrustKeyEntry):
                self.lineage.take_key(entry)
            elif isinstance(entry, RecoveryEntry):
                self.lineage.take_recovery(index, entry)
            self.rules.check(index, entry)
            if encode_entry(entry) != body:
                raise RuleError("it is not in canonical form, or has a repeated or unknown member")
        except (RuleError, ValueError, RecursionError) as error:
            if len(self.breaches) < MAX_FINDINGS:
                problem = str(error) if isinstance(error, RuleError) else f"it is not a valid entry ({error})"
                self.breaches.append(Finding(index, index, problem))
        else:
            if self.on_entry:
                self.on_entry(entry)

    def _check_logged(self, checkpoint: Checkpoint) -> None:
        first, last = self.sound_size, checkpoint.size - 1
        if checkpoint.root != self.tree.root():
            last = self.contradicted.size - 1 if self.contradicted else last
            problem = f"they do not match the checkpoint of {checkpoint.size} entries"
            raise _BrokenError(min(first, max(last, 0)), last, f"changed: {problem}")
        if not self.lineage.is_next(checkpoint) and not self.report.findings:
            problem = f"the checkpoint of {checkpoint.size} entries lacks the log's origin or signature"
            raise _BrokenError(min(first, max(last, 0)), last, problem)
        if held := self.contradicted:
            problem = f"forked: the log signed other entries than in your checkpoint of {held.size}"
            raise self._lost(held) or _BrokenError(min(self.held_size, held.size), held.size - 1, problem)
        self.report.checkpoints += checkpoint.size > self.sound_size
        self.sound_size = checkpoint.size

    def _check_held(self, checkpoint: Checkpoint) -> None:
        self._require_signed(checkpoint)
        if self.contradicted:
            return
        if checkpoint.root == self.tree.root():
            self.held_size = checkpoint.size
        else:
            # The export's next checkpoint tells whether the copy was changed or the log itself.
            self.contradicted = checkpoint

    def _require_signed(self, held: Checkpoint) -> None:
        if not self.lineage.ever_signed(held):
            problem = f"your checkpoint of {held.size} entries is not signed by a trust key of this log"
            raise _BrokenError(0, held.size - 1, problem)

    def _lost(self, held: Checkpoint) -> _BrokenError | None:
        """A recovery entry is the log's own excuse, and vouches for none of the entries before it."""
        for index, recovery in self.lineage.recoveries:
            if recovery.previous_origin == held.origin and index < held.size:
                problem = f"lost: the log says that it was recovered from a backup at entry {index}"
                problem += f", {recovery.time}"
                if self.held_size < index:
                    problem += "; no checkpoint of yours shows the range before that to be unchanged"
                return _BrokenError(min(self.held_size, index), held.size - 1, problem)
        return None
