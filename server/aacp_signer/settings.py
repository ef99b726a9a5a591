"""The kinds of value that configuration sections are made of."""

import math
import re
from typing import Self

import msgspec

MINUTE, HOUR, DAY = 60, 3600, 86400
_UNITS = {"d": DAY, "h": HOUR, "m": MINUTE, "s": 1, "ms": 0.001}


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A table of the configuration file."""


class Seconds(float):
    """A duration, written as a number of seconds or with a unit: "250ms", "30s", "5m", "12h", "30d"."""

    def __new__(cls, value: object) -> Self:
        if isinstance(value, str) and (match := re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?(ms|[dhms])", value)):
            value = float(match[1]) * _UNITS[match[2]]
        if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 36500 * DAY:
            raise ValueError('Expected a duration up to 100 years, such as 90, "5m", "12h" or "30d"')
        return super().__new__(cls, value)

    def __str__(self) -> str:
        for unit in "dhms":
            if self >= _UNITS[unit] and math.fmod(self, _UNITS[unit]) == 0:
                return f"{int(self // _UNITS[unit])}{unit}"
        return f"{self:.6f}".rstrip("0").rstrip(".") + "s"


class Address(str):
    """HOST:PORT, with an IPv6 host in brackets. Port 0 takes any free port."""

    def __new__(cls, value: object) -> Self:
        match = isinstance(value, str) and re.fullmatch(r"(?:[\w.-]+|\[[0-9a-fA-F:]+\]):([0-9]{1,5})", value)
        if not match or int(match[1]) > 65535:
            raise ValueError('Expected an address such as "0.0.0.0:7443" or "[::1]:7443"')
        return super().__new__(cls, value)

    @property
    def host(self) -> str:
        return self.rpartition(":")[0].strip("[]")

    @property
    def port(self) -> int:
        return int(self.rpartition(":")[2])

    def with_port(self, port: int) -> "Address":
        return Address(f"{self.rpartition(':')[0]}:{port}")
