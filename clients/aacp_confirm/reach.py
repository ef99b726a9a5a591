"""Whether, and how, a request's subject can be asked."""

from aacp_confirm.config import Config
from aacp_confirm.store import Store
from aacp_confirm.store.dialogs import Dialog
from aacp_confirm.store.users import Address, Passkey
from aacp_protocol.request import ConfirmationRequest


def modes(request: ConfirmationRequest) -> list[str]:
    return list(request.channel.modes or ()) if request.channel else []


def addresses(request: ConfirmationRequest, config: Config, store: Store) -> list[Address]:
    """The subject's addresses that the request allows, in its order of preference."""
    known = {a.mode: a for a in store.users.addresses(request.subject) if a.mode in config.channels}
    return [known[mode] for mode in dict.fromkeys(modes(request) or config.channels) if mode in known]


def strong_enough(passkey: Passkey, dialog: Dialog, config: Config) -> bool:
    return config.assurance.of(synced=passkey.synced) >= dialog.min_loa
