"""The `audit` commands on single pieces of evidence: prove, verify-proof and reconcile."""

import re
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import click

from aacp_client.audit.bundle import (
    MAX_BUNDLE_BYTES,
    Bundle,
    Held,
    Proven,
    Trust,
    decided_action,
    parse_bundle,
    verify_bundle,
)
from aacp_client.audit.verify import verify_export
from aacp_client.keysource.fetch import fetch
from aacp_protocol.descriptor import Descriptor, parse_descriptor
from aacp_protocol.encoding import format_time
from aacp_protocol.entries import Entry, SignatureEntry
from aacp_protocol.errors import InputError
from aacp_protocol.keys import Jwk
from aacp_protocol.limits import MAX_HISTORY_BYTES
from aacp_protocol.note import NoteKey, parse_witness_key
from aacp_protocol.rendering import rendering_text
from aacp_protocol.text import escape, headed_lines
from aacp_signer.cli.audit_options import (
    DIRECTORY,
    FILE,
    audit_errors,
    held_checkpoint,
    pinned_key,
    progress,
    remote_log,
    require_sound,
    trust_key_option,
)
from aacp_signer.cli.common import (
    columns_of,
    load_input,
    parse_cli_time,
    profile_option,
    read_input,
    require_profile,
)
from aacp_signer.cli.verify import masked

_FETCH_SECONDS = 3
_MAX_DIGEST_FILE_BYTES = 256 << 20


def _judging_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(
        [
            click.option(
                "--descriptor", metavar="FILE", help="Also show the action, if it is the evidence's."
            ),
            click.option("--history", metavar="FILE", help="The newest key history that you have."),
            click.option("--origin", metavar="NAME", help="The log's name, if its trust key was stolen."),
            click.option("--witness", multiple=True, metavar="KEY", help="A witness to believe. May repeat."),
            click.option("--held", type=FILE, metavar="CHECKPOINT", help="A checkpoint that you kept."),
            click.option("--held-at", metavar="TIME", help="Since when you have had it, by your records."),
            trust_key_option,
            profile_option,
        ]
    ):
        command = option(command)
    return command


@dataclass(frozen=True)
class _Judge:
    """The options of both commands, read before anything is asked or written."""

    descriptor: Descriptor | None
    history: bytes | None
    origin: str | None
    witnesses: list[NoteKey]
    held: Held | None
    pinned_for: Callable[[str], Jwk]

    @classmethod
    def of(
        cls,
        *,
        descriptor: str | None,
        history: str | None,
        origin: str | None,
        witness: tuple[str, ...],
        held: Path | None,
        held_at: str | None,
        trust_key: Path | None,
        profile_path: Path | None,
    ) -> "_Judge":
        if bool(held) != bool(held_at):
            raise click.UsageError("--held and --held-at go together.")
        return cls(
            None if descriptor is None else load_input(descriptor, parse_descriptor),
            None if history is None else read_input(history, MAX_HISTORY_BYTES),
            origin,
            [parse_witness_key(key) for key in witness],
            Held(held_checkpoint(held), parse_cli_time(held_at)) if held and held_at else None,
            partial(pinned_key, profile_path, trust_key),
        )

    def verdict(self, bundle: Bundle, published: bytes | None, columns: int) -> str:
        """`published` is the service's key history, which counts only if the auditor gave none."""
        newest = published if self.history is None else self.history
        trust = Trust(self.pinned_for(bundle.issuer_url), newest, self.witnesses, self.held, self.origin)
        proven = verify_bundle(bundle, trust)
        facts = _facts(proven, enclosed_history=newest is None)
        lines = ["proven", headed_lines(((name, escape(text)) for name, text in facts), columns)]
        if self.descriptor:
            lines += ["", f"The action that the user {proven.evidence.decision}:"]
            lines.append(rendering_text(masked(decided_action(proven, self.descriptor)), columns))
        return "\n".join(lines)


def _facts(proven: Proven, *, enclosed_history: bool) -> list[tuple[str, str]]:
    evidence, key, attestation = proven.evidence, proven.key, proven.attestation
    time_basis = "the signer's clock alone"
    if attestation:
        source = f"witness {attestation.witness}" if attestation.witness else "the checkpoint that you held"
        time_basis = f"{source}: logged by {format_time(attestation.time)}; before that, the signer's clock"
    standing = "revoked as compromised, from after this was logged" if key.compromised else "not compromised"
    history = f"signed at {format_time(proven.history.issued_at)}"
    history += ", from the proof itself" if enclosed_history else ""
    history += ", now expired" if proven.history.expires_at < time.time() else ""
    history += "; a compromise declared since then shows only with a newer --history"
    return [
        ("Decision", evidence.decision),
        ("Subject", evidence.subject),
        ("Audience", evidence.audience),
        ("Time", evidence.confirmed_at),
        ("Time rests on", time_basis),
        ("Authentication", f"{evidence.auth_context.method}, assurance {evidence.auth_context.loa}"),
        ("Request", evidence.request_id),
        ("Action digest", evidence.action_digest),
        ("Evidence digest", proven.digest),
        ("Logged", f"entry {proven.index} of {proven.origin}"),
        ("Issuer", proven.history.issuer_url),
        ("Key", f"{key.kid}, {standing}"),
        ("Key history", history),
    ]


@click.command()
@click.argument("evidence")
@click.option(
    "--out", metavar="FILE", default="-", help="Write the proof here, and the findings to standard output."
)
@_judging_options
@audit_errors
def prove(evidence: str, out: str, **options: Any) -> None:
    """Make one file that proves EVIDENCE offline, and say what it proves.

    The file holds the evidence, the key history, and inclusion proofs with their checkpoints.
    """
    from aacp_client.audit.lookup import make_bundle

    judge, token = _Judge.of(**options), read_input(evidence)
    with remote_log(options["profile_path"]) as log:
        bundle = make_bundle(log, token, judge.pinned_for, judge.held.checkpoint if judge.held else None)
    # It is written even if our verdict is no: another reader may trust a witness that it names.
    with click.open_file(out, "wb") as file:
        file.write(bundle.encode())
    err = out == "-"
    columns = columns_of(sys.stderr if err else sys.stdout)
    click.echo(judge.verdict(bundle, bundle.key_history.encode(), columns), err=err)


@click.command("verify-proof")
@click.argument("proof")
@_judging_options
@audit_errors
def verify_proof(proof: str, **options: Any) -> None:
    """Check a file that `audit prove` wrote. It needs only the pinned trust key.

    A key can be revoked after the proof was made. So without --history and --trust-key, the history that
    the profile names is used if it can be reached.
    """
    judge, bundle = _Judge.of(**options), parse_bundle(read_input(proof, MAX_BUNDLE_BYTES))
    published = None
    if judge.history is None and options["profile_path"] and not options["trust_key"]:
        published = _published_history(options["profile_path"], bundle.issuer_url)
    click.echo(judge.verdict(bundle, published, columns_of(sys.stdout)))


def _published_history(profile_path: Path, issuer_url: str) -> bytes | None:
    for trusted in require_profile(profile_path).trust:
        if trusted.issuer_url == issuer_url:
            location = trusted.history or f"{issuer_url.rstrip('/')}/key-history.jwt"
            try:
                return fetch(location, trusted.ca, _FETCH_SECONDS)
            except (OSError, ValueError) as error:
                click.echo(escape(f"no key history from {location}: {error}"), err=True)
    return None


@click.command()
@click.argument("digests")
@click.option("--export", "directory", type=DIRECTORY, help="Look in this export, offline. Quicker for many.")
@click.option("--partial", "is_partial", is_flag=True, help="As for `audit verify`.")
@trust_key_option
@profile_option
@audit_errors
def reconcile(
    digests: str, directory: Path | None, is_partial: bool, trust_key: Path | None, profile_path: Path | None
) -> None:
    """Print those evidence digests in the file DIGESTS that the log lacks.

    It has one a line. Accepted evidence that the log lacks was signed outside the service.
    """
    accepted, pinned = _read_digests(digests), pinned_key(profile_path, trust_key)
    missing = dict.fromkeys(accepted)

    def strike(entry: Entry) -> None:
        if isinstance(entry, SignatureEntry):
            missing.pop(entry.evidence_digest, None)

    if directory:
        with progress("checked") as show:
            report = verify_export(directory, pinned, partial=is_partial, progress=show, on_entry=strike)
        require_sound(report)
    else:
        _strike_online(profile_path, pinned, accepted, strike)
    for digest in missing:
        click.echo(digest)
    click.echo(f"the log lacks {len(missing):,} of {len(accepted):,} evidence digests", err=True)
    if missing:
        raise click.exceptions.Exit(1)


def _strike_online(
    profile_path: Path | None, pinned: Jwk, accepted: list[str], strike: Callable[[Entry], None]
) -> None:
    from aacp_client.audit.lookup import find_logged

    with remote_log(profile_path) as log, progress("proved") as show:
        checkpoint = log.checkpoint()
        log.require_signed(checkpoint, pinned)
        for done, (entry, _) in enumerate(find_logged(log, checkpoint, accepted), 1):
            strike(entry)
            show(done, len(accepted))


def _read_digests(path: str) -> list[str]:
    text = read_input(path, _MAX_DIGEST_FILE_BYTES).decode("utf-8-sig", errors="replace")
    lines = [line.strip() for line in text.splitlines()]
    for number, line in enumerate(lines, 1):
        if line and not re.fullmatch(r"[A-Za-z0-9_-]{43}", line):
            raise InputError(f"line {number} is not an evidence digest (43 characters of base64url)", path)
    return list(dict.fromkeys(filter(None, lines)))


COMMANDS = [prove, verify_proof, reconcile]
