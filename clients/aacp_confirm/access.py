"""Who is at the browser: enrolment, sign-in and the check of a passkey's answer."""

import hmac

from aacp_confirm.config import Config
from aacp_confirm.errors import FrontEndError, Problem
from aacp_confirm.passkeys import Json, RelyingParty
from aacp_confirm.store import Store
from aacp_confirm.store.users import Invitation, Passkey
from aacp_protocol.encoding import b64url

_SIGN_IN_SECONDS = 3600


class Access:
    """`browser` is the value of a visitor's cookie: random before sign-in, a session token after it.

    Challenges are derived from it and not stored, so a stranger's visit writes nothing.
    """

    def __init__(self, config: Config, store: Store) -> None:
        self._config = config
        self._store = store
        self.party = RelyingParty(config)

    def csrf_token(self, browser: str) -> str:
        return b64url(self._derive("csrf", browser))

    def subject(self, browser: str, now: float, *, finishing: bool = False) -> str | None:
        """Who is signed in. A lapsed session lasts one more dialog time for finishing what it has shown."""
        return self._store.sessions.subject(browser, now if finishing else now + self._config.dialog_time)

    def enrolment_options(self, invitation: Invitation, browser: str) -> Json:
        challenge = self._derive("enrol", invitation.token_digest, browser)
        enrolled = self._store.users.passkeys(invitation.subject)
        return self.party.creation_options(invitation, challenge, enrolled)

    def enrol(self, token: str, credential: Json, browser: str, now: float) -> tuple[Invitation, str]:
        """Use up the invitation, and return it with a new session."""
        with self._store.transaction():
            invitation = self._store.users.invitation(token, now)
            challenge = self._derive("enrol", invitation.token_digest, browser)
            passkey = self.party.verify_creation(credential, challenge, invitation.subject, now)
            self._store.users.add_passkey(passkey)
            self._store.users.end_invitation(invitation.subject)
            return invitation, self._begin_session(passkey, browser, now)

    def sign_in_options(self, browser: str, now: float) -> tuple[int, Json]:
        """Return the options and their expiry, which the browser must send back."""
        expires = int(now) + _SIGN_IN_SECONDS
        return expires, self.party.assertion_options(self._derive("sign-in", str(expires), browser))

    def sign_in(self, credential: Json, expires: int, browser: str, now: float) -> str:
        challenge = self._derive("sign-in", str(expires), browser)
        with self._store.transaction():
            passkey = self.verify(credential, challenge, now)
            if now >= expires or not self._store.sessions.spend(challenge, expires):
                raise FrontEndError(Problem.PASSKEY_REFUSED, "This page is out of date. Reload it.")
            return self._begin_session(passkey, browser, now)

    def verify(self, credential: Json, challenge: bytes, now: float) -> Passkey:
        """Return the enrolled passkey that answered the challenge. Call it inside a transaction."""
        passkey_id = credential.get("id")
        passkey = self._store.users.passkey(passkey_id) if isinstance(passkey_id, str) else None
        if passkey is None:
            raise FrontEndError(Problem.PASSKEY_REFUSED, "That passkey is not enrolled here.")
        used = self.party.verify_assertion(credential, challenge, passkey, now)
        self._store.users.record_use(used)
        return used

    def _begin_session(self, passkey: Passkey, browser: str, now: float) -> str:
        self._store.sessions.end(browser)
        expires_at = now + self._config.session_time + self._config.dialog_time
        return self._store.sessions.begin(passkey.id, expires_at)

    def _derive(self, *parts: str) -> bytes:
        return hmac.digest(self._store.sessions.challenge_key, "\n".join(parts).encode(), "sha256")
