"""An issuer's keys as a timeline for a person to read."""

from aacp_protocol.text import escape
from aacp_protocol.v1.keys_pb2 import Key, KeyState, ListKeysResponse, RevocationReason
from aacp_signer.cli.listing import duration, enum_word, moment, table

_WIDTH = 30
_DAY = 86_400
_LEGEND = ". published, waiting   # signing   - retired, window still open   x compromised"


def timeline(listing: ListKeysResponse, now: float) -> str:
    """One bar a key, on one time axis, with its dates below it."""
    heading = f"Issuer {escape(listing.issuer)}: {_next_rotation(listing, now)}."
    if not listing.keys:
        return f"{heading} It has no keys."
    start = min(key.publish_time.seconds for key in listing.keys)
    end = max(now, start + 1, *(key.window_end_time.seconds for key in listing.keys))
    part = slice(0, 10) if end - start > _DAY else slice(11, 20)
    axis = moment(start)[part].ljust(10) + (moment(end)[part] if end > now else "now").rjust(_WIDTH - 8)
    rows = [(key.kid, key.algorithm, _state(key), _bar(key, start, end, now)) for key in listing.keys]
    titles, *bars = table([("KID", "ALG", "STATE", axis), *rows]).splitlines()
    blocks = ["\n".join([bar, *_dates(key)]) for bar, key in zip(bars, listing.keys, strict=True)]
    return "\n".join([heading, "", titles, *blocks, "", _LEGEND])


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
    if key.HasField("activate_time"):
        lines.append(("signing", span(key.activate_time.seconds, key.retire_time.seconds)))
    if reason := enum_word(RevocationReason.Name(key.revocation_reason)):
        since = f" since {moment(key.compromise_time.seconds)}" if key.HasField("compromise_time") else ""
        lines.append(("revoked", f"{moment(key.revoke_time.seconds)} as {reason}{since}"))
    if key.HasField("destroy_time"):
        lines.append(("destroyed", moment(key.destroy_time.seconds)))
    return [f"    {name:<10}{text}" for name, text in lines]
