"""Who may do what. Everything that the configuration does not grant is denied."""

from typing import NamedTuple

from aacp_protocol.reasons import Reason, RefusalError
from aacp_signer.config import ANY, Config, Grant, Role


class Caller(NamedTuple):
    identity: str
    # SHA-256 of the certificate, lower-case hex.
    fingerprint: str


class Policy:
    def __init__(self, config: Config) -> None:
        self.config = config
        self._grants: dict[str, list[Grant]] = {}
        for grant in config.callers:
            self._grants.setdefault(grant.identity, []).append(grant)

    def grants(self, caller: Caller) -> list[Grant]:
        return self._grants.get(caller.identity, [])

    def require_known(self, caller: Caller) -> list[Grant]:
        if caller.identity not in self._grants:
            message = f"No [[callers]] entry names the identity {caller.identity!r}."
            raise RefusalError(Reason.UNKNOWN_CALLER, message)
        return self._grants[caller.identity]

    def require_role(self, caller: Caller, *roles: Role) -> list[Grant]:
        """The caller's grants of these roles, for whichever issuers."""
        grants = [grant for grant in self.require_known(caller) if grant.role in roles]
        if not grants:
            raise RefusalError(Reason.WRONG_ROLE, f"The call needs the role {' or '.join(roles)}.")
        return grants

    def require(self, caller: Caller, issuer: str, *roles: Role) -> Grant:
        """The grant that gives the caller one of the roles for the issuer. `ANY` asks for every issuer."""
        grants = self.require_role(caller, *roles)
        if issuer == ANY and ANY not in grants[0].issuers:
            return [self.require(caller, name, *roles) for name in self.config.issuers][-1]
        for grant in grants:
            if grant.covers(issuer):
                return grant
        reason = Reason.ISSUER_OUT_OF_SCOPE if issuer in self.config.issuers else Reason.UNKNOWN_ISSUER
        raise RefusalError(reason, field="issuer")

    def issuer_name(self, name: str) -> str:
        """The issuer that a request's `issuer` field stands for."""
        if name == ANY:
            raise RefusalError(Reason.UNKNOWN_ISSUER, field="issuer")
        return name or self.config.default


def require_audience(grant: Grant, audience: str) -> None:
    if audience not in grant.audiences and ANY not in grant.audiences:
        raise RefusalError(Reason.AUDIENCE_OUT_OF_SCOPE, field="request_json.audience")


def require_authentication(grant: Grant, method: str, loa: int) -> None:
    if method not in grant.methods and ANY not in grant.methods:
        raise RefusalError(Reason.METHOD_OUT_OF_SCOPE, field="auth_context.method")
    if loa > (grant.max_loa or 0):
        message = f"The caller may report an assurance of at most {grant.max_loa}."
        raise RefusalError(Reason.ASSURANCE_OUT_OF_SCOPE, message, "auth_context.loa")
