"""What a check can find."""

from typing import Literal

import msgspec

Area = Literal["configuration", "token", "store", "anchor", "log", "keys", "published"]

START = "Start the service, or run `aacp-signer init`. If it is running, its log says what stops it."
RECOVER = "Bring back the newest true store. Failing that, run `aacp-signer store recover`."


class Finding(msgspec.Struct, frozen=True):
    """A `problem` fails the check. A `note` is worth knowing, and all may still be well."""

    area: Area
    text: str
    mend: str = ""
    severity: Literal["problem", "note"] = "problem"


def note(area: Area, text: str, mend: str = "") -> Finding:
    return Finding(area, text, mend, "note")
