"""The PKCS#11 layer on SoftHSM. A module starts once in a process, so each case runs in a new one."""

import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import pkcs11
import pytest
from msgspec.structs import replace

from aacp_protocol.keys import verify_signature
from aacp_signer.config import TokenConfig
from aacp_signer.dev.directory import softhsm_module
from aacp_signer.errors import SetupError
from aacp_signer.hsm import device, module, objects
from aacp_signer.hsm.device import Pkcs11Token
from aacp_signer.hsm.token import KeyMissingError, TokenError, TokenRefusedError, WrongPinError


def isolated(function, *args):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *args).result()


@pytest.fixture
def config(tmp_path):
    (tmp_path / "tokens").mkdir()
    (tmp_path / "softhsm2.conf").write_text(f"directories.tokendir = {tmp_path}/tokens\n")
    (tmp_path / "pin").write_bytes(b"\xef\xbb\xbfright pin\r\n")
    env = {"SOFTHSM2_CONF": str(tmp_path / "softhsm2.conf")}
    config = TokenConfig(Path(softhsm_module()), label="first", pin_file=tmp_path / "pin", env=env)
    isolated(module.create_soft_token, config, "right pin", "officer pin")
    return config


def opened(config, sessions=1):
    return Pkcs11Token(config, config.pin_file.parent, sessions=sessions)


def serial(config):
    return opened(config).serial


def keys_only_sign_and_never_leave(config):
    token = opened(config)
    session = module.find_token(config).open()
    for algorithm in ("ES256", "EdDSA"):
        key = token.generate(algorithm, algorithm)
        (signature,) = token.sign(key.label, key.jwk, [b"longer than a digest " * 10])
        assert verify_signature(key.jwk, b"longer than a digest " * 10, signature)
        private = objects.find_one(session, pkcs11.ObjectClass.PRIVATE_KEY, key.label)
        with pytest.raises(pkcs11.AttributeSensitive):
            private[pkcs11.Attribute.VALUE]
        assert private[pkcs11.Attribute.NEVER_EXTRACTABLE]
        assert not any(private[pkcs11.Attribute[use]] for use in ("DERIVE", "DECRYPT", "UNWRAP"))
        with pytest.raises(TokenRefusedError, match="already has"):
            token.generate(algorithm, algorithm)


def attributes_are_read_back(config):
    token = opened(replace(config, private_template={"extractable": True}))
    with pytest.raises(TokenRefusedError, match="EXTRACTABLE is not false"):
        token.generate("loose", "ES256")


def a_signature_by_another_key_is_never_released(config):
    token = opened(config)
    first, second = token.generate("a", "ES256"), token.generate("b", "ES256")
    with pytest.raises(KeyMissingError, match="not the registered key"):
        token.sign(first.label, second.jwk, [b"message"])


def a_key_is_gone_only_when_the_token_proves_it(config):
    token = opened(config)
    key = token.generate("a", "ES256")
    assert not token.destroy("elsewhere", "another serial")
    token.sign(key.label, key.jwk, [b"message"])
    assert token.destroy(key.label, key.serial)
    with pytest.raises(KeyMissingError):
        token.sign(key.label, key.jwk, [b"message"])
    # With no private key in sight, the login may have been lost.
    assert not token.destroy(key.label, key.serial)
    token.generate("b", "ES256")
    assert token.destroy(key.label, key.serial)


def threads_share_the_sessions(config):
    token = opened(config, sessions=4)
    key = token.generate("shared", "ES256")

    def work(name):
        for round in range(25):
            messages = [f"{name} {round} {n}".encode() for n in range(8)]
            for message, signature in zip(messages, token.sign(key.label, key.jwk, messages), strict=True):
                assert verify_signature(key.jwk, message, signature)
            if name == 0 and round % 5 == 0:
                assert token.destroy(token.generate(f"passing {round}", "ES256").label, "")

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(work, range(8)))


def one_search_serves_every_session(config):
    token = opened(config, sessions=4)
    old = token.generate("a", "ES256")
    with mock.patch.object(objects, "find", wraps=objects.find) as find:
        for _ in range(8):
            token.sign(old.label, old.jwk, [b"message"])
    assert find.call_count == 1
    # No session goes on using the handle for the label's next key, or for the old one.
    token.destroy(old.label, old.serial)
    new = token.generate("a", "ES256")
    for _ in range(4):
        with pytest.raises(KeyMissingError):
            token.sign(old.label, old.jwk, [b"message"])
    for _ in range(4):
        assert verify_signature(new.jwk, b"message", *token.sign(new.label, new.jwk, [b"message"]))


def no_share_is_signed_by_two_keys(config):
    """Only the last signature of a share is checked."""
    token = opened(replace(config, private_template={"modifiable": True}), sessions=2)
    wrong, right = token.generate("a", "ES256"), token.generate("b", "ES256")
    token.sign("a", wrong.jwk, [b"message"])
    session = module.find_token(config).open(rw=True)

    def swapping_keys(*arguments):
        sign = module.signing_function(*arguments)

        def sign_and_swap(data):
            signature = sign(data)
            for key in objects.find(session, pkcs11.ObjectClass.PRIVATE_KEY, "b"):
                objects.find_one(session, pkcs11.ObjectClass.PRIVATE_KEY, "a").destroy()
                key[pkcs11.Attribute.LABEL] = "a"
            return signature

        return sign_and_swap

    with (
        mock.patch.object(device, "signing_function", swapping_keys),
        mock.patch.object(Pkcs11Token, "slow", False),
        pytest.raises(KeyMissingError),
    ):
        token.sign("a", right.jwk, [b"first", b"last"])
    for _ in range(2):
        assert verify_signature(right.jwk, b"message", *token.sign("a", right.jwk, [b"message"]))


def a_lost_login_is_a_failure_of_the_token_on_every_session(config):
    """It hides every key. Taken for a missing key, it would leave the worker running without a login."""
    token, not_logged_in = opened(config, sessions=2), 0x101
    key = token.generate("a", "ES256")
    token.sign(key.label, key.jwk, [b"message"])
    with (
        mock.patch.object(module, "_function", return_value=lambda *arguments: not_logged_in),
        mock.patch.object(objects, "find", return_value=[]),
        pytest.raises(TokenError, match="0x101") as raised,
    ):
        token.sign(key.label, key.jwk, [b"message"])
    assert type(raised.value) is TokenError


@pytest.mark.parametrize(
    "case",
    [
        keys_only_sign_and_never_leave,
        attributes_are_read_back,
        a_signature_by_another_key_is_never_released,
        a_key_is_gone_only_when_the_token_proves_it,
        threads_share_the_sessions,
        one_search_serves_every_session,
        no_share_is_signed_by_two_keys,
        a_lost_login_is_a_failure_of_the_token_on_every_session,
    ],
)
def test_on_the_token(config, case):
    isolated(case, config)


def add_a_twin(config):
    with pytest.raises(SetupError, match="several tokens"):
        module.create_soft_token(config, "right pin", "officer pin")


def test_a_token_is_chosen_by_label_or_serial(config):
    first = isolated(serial, config)
    with pytest.raises(TokenError, match=rf"no token matches 'second'; present: 'first' \(serial {first}\)"):
        isolated(serial, replace(config, label="second"))
    isolated(add_a_twin, config)
    with pytest.raises(SetupError, match="choose one by serial"):
        isolated(serial, config)
    assert isolated(serial, replace(config, label=None, serial=first)) == first


def test_a_wrong_pin_reaches_the_token_once_and_is_never_shown(config):
    config.pin_file.write_text("rihgt pin\n")
    messages = []
    for _ in range(2):
        with pytest.raises(WrongPinError) as caught:
            isolated(serial, config)
        messages.append(str(caught.value))
    assert "PinIncorrect" in messages[0] and "not tried again" in messages[1]
    remembered = Path(re.search(r"delete (.*)", messages[1])[1]).read_text()
    assert "rihgt" not in "".join([*messages, remembered])
    config.pin_file.write_text("right pin\n")
    assert isolated(serial, config)
