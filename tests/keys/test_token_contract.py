"""What the life cycle assumes of a token. The simulated years prove something only if both kinds keep it."""

from contextlib import closing

import pytest

from aacp_protocol.keys import verify_signature
from aacp_signer.config import load_config
from aacp_signer.hsm.device import Pkcs11Token
from aacp_signer.hsm.token import KeyMissingError, TokenRefusedError
from tests.keys.world import MemoryToken


def keeps_the_contract(token):
    others = token.labels()
    first, second = token.generate("first", "ES256"), token.generate("second", "EdDSA")
    assert sorted(token.labels()) == sorted([*others, "first", "second"])
    for key, algorithm in ((first, "ES256"), (second, "EdDSA")):
        assert (key.jwk.alg, key.serial, token.inspect(key.label)) == (algorithm, token.serial, key)
        messages = [b"one", b"two" * 100]
        signatures = token.sign(key.label, key.jwk, messages)
        assert all(verify_signature(key.jwk, *pair) for pair in zip(messages, signatures, strict=True))

    with pytest.raises(TokenRefusedError):
        token.generate("first", "ES256")
    assert token.inspect("first") == first
    third = token.generate("third", "ES256")
    with pytest.raises(KeyMissingError):
        token.sign("first", third.jwk, [b"message"])

    assert token.destroy("first", "any serial")
    assert sorted(token.labels()) == sorted([*others, "second", "third"])
    with pytest.raises(KeyMissingError):
        token.sign("first", first.jwk, [b"message"])
    with pytest.raises(KeyMissingError):
        token.inspect("first")
    # Only the token that had a key can say that it is gone.
    assert token.destroy("first", token.serial) and not token.destroy("first", "another serial")


def on_softhsm(path):
    config = load_config(path)
    with closing(Pkcs11Token(config.token, config.state_dir)) as token:
        keeps_the_contract(token)


def test_the_token_in_memory():
    keeps_the_contract(MemoryToken())


def test_softhsm(deploy, elsewhere):
    elsewhere(on_softhsm, deploy(start=False).config)
