import subprocess
import sys

import pytest

from aacp_client.profile import load_profile
from aacp_protocol.errors import InputError

PROFILE = """
addresses = ["signer.example:7443", "[::1]:7443"]
ca = "tls/ca.pem"
key = "/keys/client.pem"

[[trust]]
issuer_url = "https://a.example"
key = "a.jwk"
history = "a.jwt"

[[trust]]
issuer_url = "https://b.example"
key = "b.jwk"
history = "https://mirror.example/b.jwt"
"""


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_paths_are_relative_to_the_file(tmp_path, encoding, newline):
    (tmp_path / "p.toml").write_text(PROFILE, encoding, newline=newline)
    profile = load_profile(tmp_path / "p.toml")
    assert (profile.ca, str(profile.key), profile.certificate) == (
        tmp_path / "tls/ca.pem",
        "/keys/client.pem",
        None,
    )
    assert [trusted.history for trusted in profile.trust] == [
        str(tmp_path / "a.jwt"),
        "https://mirror.example/b.jwt",
    ]
    assert not profile.dev


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"adresses = []", "unknown field `adresses`"),
        (b'[[trust]]\nissuer_url = "u"\nkey = "k"\npin = 1', "unknown field `pin`"),
        (b'addresses = "host:1"', "Expected `array`"),
        (b'addresses = ["https://host:1"]', "is not HOST:PORT"),
        (b'addresses = ["host:70000"]', "is not HOST:PORT"),
        (b"ca = 1", "Expected a file name"),
        (b"ca = ", "line 1|end of document"),
        ("dev = true".encode("utf-16"), "utf-8"),
        pytest.param(b"#" * (2 << 20), "larger than 1 MiB", id="huge"),
    ],
)
def test_a_bad_profile_is_refused_with_the_cause(tmp_path, content, words):
    (tmp_path / "p.toml").write_bytes(content)
    with pytest.raises(InputError, match=f"p.toml is not valid: .*({words})"):
        load_profile(tmp_path / "p.toml")


def test_the_profile_the_errors_and_the_clis_shared_parts_load_no_grpc():
    code = "import sys, aacp_signer.cli.common; sys.exit('grpc' in sys.modules or 'pkcs11' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
