"""What a verifier demands of evidence, by the effect class of the action."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from aacp_protocol.limits import MAX_LOA


@dataclass(frozen=True, kw_only=True)
class Rule:
    """The demands on one effect class. `None` accepts any method, or any trusted issuer."""

    min_loa: int = 0
    methods: Collection[str] | None = None
    issuers: Collection[str] | None = None
    require_rendering_digest: bool = True

    def __post_init__(self) -> None:
        if self.min_loa not in range(MAX_LOA + 1):
            raise ValueError(f"min_loa must be a whole number from 0 to {MAX_LOA}")
        for name in ("methods", "issuers"):
            # `in` on a string would accept every substring.
            if isinstance(getattr(self, name), str):
                raise TypeError(f"{name} must be a collection of strings, not one string")


@dataclass(frozen=True)
class Policy:
    """A rule for each effect class. `default` serves other classes, and actions that name none."""

    effects: Mapping[str, Rule] = field(default_factory=dict)
    default: Rule = Rule()

    def rule_for(self, effect: str | None) -> Rule:
        return self.default if effect is None else self.effects.get(effect, self.default)
