"""Cuts a caller off. The commit of evidence takes the same lock, so none follows a suspension."""

import re

from aacp_protocol.encoding import format_time
from aacp_protocol.entries import CallerEntry
from aacp_protocol.reasons import Reason, RefusalError
from aacp_signer.store.records import Suspension
from aacp_signer.store.transaction import Transaction

_FINGERPRINT = re.compile(r"(?:sha-?256[: ]\s*(?:fingerprint=)?)?((?:[0-9a-f]{2}:?){32})", re.IGNORECASE)


def parse_caller(text: str) -> str:
    """An identity as it is, or a fingerprint, as OpenSSL or a browser spells it, in our one spelling."""
    text = text.strip()
    if match := _FINGERPRINT.fullmatch(text):
        return "sha256:" + match[1].replace(":", "").lower()
    if not re.fullmatch(r"[!-~]{1,2048}", text) or re.match(
        r"(?i)sha-?(1|256)[: ]|([0-9a-f]{2}:?){16,}$", text
    ):
        message = "Give a URI or DNS identity, or all 64 hex digits of a SHA-256 fingerprint."
        raise RefusalError(Reason.MALFORMED_INPUT, message, "caller")
    return text


def suspend(transaction: Transaction, caller: str, actor: str, now: float) -> Suspension:
    suspension = transaction.state().suspensions.get(caller)
    if suspension is None:
        suspension = Suspension(caller, actor, now)
        transaction.append(CallerEntry(time=format_time(now), event="suspended", caller=caller, actor=actor))
        transaction.save(suspension)
    return suspension


def resume(transaction: Transaction, caller: str, actor: str, now: float) -> bool:
    suspension = transaction.state().suspensions.get(caller)
    if suspension is not None:
        transaction.append(CallerEntry(time=format_time(now), event="resumed", caller=caller, actor=actor))
        transaction.delete(suspension)
    return suspension is not None
