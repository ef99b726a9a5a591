"""The `[audit]` section."""

from pathlib import Path
from typing import Annotated

from msgspec import Meta

from aacp_signer.settings import MINUTE, Seconds, Section

MAX_WITNESSES = 16


class WitnessConfig(Section, frozen=True):
    # The prefix before /add-checkpoint.
    url: Annotated[str, Meta(pattern=r"\Ahttps?://[!-~]+\Z")]
    # Its verifier key, NAME+KEYID+BASE64.
    key: str
    ca: Path | None = None

    def __post_init__(self) -> None:
        # Imported here, so that reading a configuration without witnesses loads no cryptography.
        from aacp_protocol.note import parse_witness_key

        parse_witness_key(self.key)


class AuditConfig(Section, frozen=True):
    # The name of a new log. The default is made from the default issuer's host and the store's id.
    origin: Annotated[str, Meta(pattern=r"\A[!-*,-~]{1,200}\Z")] | None = None
    checkpoint_interval: Seconds = Seconds(10)
    heartbeat_interval: Seconds = Seconds(MINUTE)
    # None keeps evidence for ever.
    evidence_retention: Seconds | None = None
    witnesses: Annotated[tuple[WitnessConfig, ...], Meta(max_length=MAX_WITNESSES)] = ()

    def __post_init__(self) -> None:
        if min(self.checkpoint_interval, self.heartbeat_interval) < 0.01:
            raise ValueError("checkpoint_interval and heartbeat_interval must be at least 10ms")
        if self.evidence_retention is not None and self.evidence_retention < 1:
            raise ValueError("evidence_retention must be at least a second; leave it out to keep evidence")
        if len({witness.key.partition("+")[0] for witness in self.witnesses}) < len(self.witnesses):
            raise ValueError("two witnesses have the same name")
