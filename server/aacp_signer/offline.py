"""For commands that work on the store and the token themselves, without the service."""

import getpass
import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from aacp_signer.api.tls import Tls
from aacp_signer.config import Config
from aacp_signer.errors import SetupError
from aacp_signer.hsm.device import Pkcs11Token
from aacp_signer.keys.ceremony import Ceremony
from aacp_signer.keys.making import abandon_intents
from aacp_signer.keys.manager import KeyManager
from aacp_signer.policy_log import record_policy
from aacp_signer.store.records import State
from aacp_signer.store.store import Store


def command_actor() -> str:
    try:
        user = os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):
        # A container's user may have no name.
        user = str(os.getuid())
    return f"command:{user}@{socket.gethostname()}"


@contextmanager
def open_tokens(config: Config) -> Iterator[tuple[Pkcs11Token, Pkcs11Token]]:
    """The evidence token and the trust token, which are one unless the configuration says otherwise."""
    config.state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    with ExitStack() as stack:
        token = trust_token = stack.enter_context(closing(Pkcs11Token(config.token, config.state_dir)))
        if config.trust.token is not None:
            trust_token = stack.enter_context(closing(Pkcs11Token(config.trust.token, config.state_dir)))
        yield token, trust_token


@contextmanager
def open_ceremony(config: Config) -> Iterator[Ceremony]:
    with closing(Store.open(config)) as store, open_tokens(config) as (token, trust_token):
        store.upgrade()
        ceremony = Ceremony(KeyManager(config, store, token, trust_token), token, command_actor())
        ceremony.begin()
        yield ceremony


def initialize(config: Config) -> State:
    """Create or upgrade the store and make whichever keys are lacking. Safe to repeat, also after a crash."""
    client_trust = Tls(config).client_trust()
    with open_tokens(config) as tokens, closing(Store.open(config, create=True)) as store:
        manager = KeyManager(config, store, *tokens)
        store.create(config)
        return provision(manager, client_trust, command_actor())


def provision(manager: KeyManager, client_trust: dict[str, object], actor: str) -> State:
    store = manager.store
    manager.anchor.record(store)
    record_policy(store, manager.config, client_trust, actor)
    abandon_intents(store, lambda intent: True)
    if not store.state().trust_keys:
        manager.trust.replace_key(None, endorsed=False, actor=actor)
    if problems := manager.maintain(actor):
        raise SetupError("; ".join(problems))
    return manager.anchor.record(store)
