"""An issuer's keys as a timeline for a person to read."""

import sys

from aacp_protocol.text import escape
from aacp_protocol.v1.keys_pb2 import Key, KeyState, ListKeysResponse, RevocationReason
from aacp_signer.cli.listing import duration, enum_word, moment, table

_WIDTH = 30
_DAY = 86_400
_LEGEND = ". published, waiting   # signing   - retired, window still open   x compromised"


def timeline(listing: ListKeysResponse, now: float, columns: int = sys.maxsize) -> str:
    """One bar a key, on one time axis, with its dates below it. A bar that has no room goes below the kid."""
    heading = f"Issuer {escape(listing.issuer)}: {_next_rotation(listing, now)}."
    if not listing.keys:
        return f"{heading} It has no keys."
    # A key has no publication time if the trust key was out of reach when it was made.
    start = min(key.publish_time.seconds or now for key in listing.keys)
    end = max(now, start + 1, *(key.window_end_time.seconds for key in listing.keys))
    part = slice(0, 10) if end - start > _DAY else slice(11, 20)
    axis = moment(start)[part].ljust(10) + (moment(end)[part] if end > now else "now").rjust(_WIDTH - 8)
    rows = [(key.kid, key.algorithm, _state(key)) for key in listing.keys]
    titles, *names = table([("KID", "ALG", "STATE"), *rows]).splitlines()
    width = max(map(len, [titles, *names])) + 2

    def with_bar(text: str, bar: str) -> str:
        return text.ljust(width) + bar if width + len(bar) <= columns else f"{text}\n{'':14}{bar}"

    lines = [heading, "", with_bar(titles, axis)]
    for name, key in zip(names, listing.keys, strict=True):
        lines += [with_bar(name, _bar(key, start, end, now)), *_dates(key)]
    return "\n".join([*lines, "", _LEGEND])


def _next_rotation(listing: ListKeysResponse, now: float) -> str:
    if not listing.HasField("next_rotation_time"):
        return "no rotation is scheduled"
    at = listing.next_rotation_time.seconds
    return f"next rotation at {moment(at)}, " + (f"in {duration(at - now)}" if at > now else "due now")


def _state(key: Key) -> str:
    return enum_word(KeyState.Name(key.state)) or "unknown"


def _bar(key: Key, start: float, end: float, now: float) -> str:
    def cell(at: float) -> int:
        return max(0, min(int((at - start) / (end - start) * _WIDTH), _WIDTH - 1))

    # An unset time is zero. Later phases are drawn over earlier ones, and signing always gets a cell.
    retired = key.retire_time.seconds
    phases = [
        (".", key.publish_time.seconds, retired or now),
        ("-", retired, key.window_end_time.seconds),
        ("#", key.activate_time.seconds, retired or now),
        ("x", key.compromise_time.seconds, key.window_end_time.seconds or now),
    ]
    cells = [" "] * _WIDTH
    for mark, first, last in phases:
        if first:
            for index in range(cell(first), cell(last) + 1):
                cells[index] = mark
    return f"|{''.join(cells)}|"


def _dates(key: Key) -> list[str]:
    def span(first: int, last: int) -> str:
        return f"{moment(first)} to {moment(last)}" if last else f"since {moment(first)}"

    lines = [("window", span(key.window_start_time.seconds, key.window_end_time.seconds))]
    if key.state == KeyState.KEY_STATE_PREPARED and not key.HasField("publish_time"):
        lines.append(("waiting", "for the trust key to sign a history that lists it"))
    if key.HasField("activate_time"):
        lines.append(("signing", span(key.activate_time.seconds, key.retire_time.seconds)))
    if reason := enum_word(RevocationReason.Name(key.revocation_reason)):
        since = f" since {moment(key.compromise_time.seconds)}" if key.HasField("compromise_time") else ""
        lines.append(("revoked", f"{moment(key.revoke_time.seconds)} as {reason}{since}"))
    if key.HasField("destroy_time"):
        lines.append(("destroyed", moment(key.destroy_time.seconds)))
    return [f"    {name:<10}{text}" for name, text in lines]
