import pytest
import tomli_w

from aacp_signer.config import load_config
from aacp_signer.errors import SetupError
from aacp_signer.settings import Seconds
from tests.harness import merged

MINIMAL = {
    "state_dir": "state",
    "grpc": {"certificate": "server.pem", "key": "server-key.pem", "client_ca": "ca.pem"},
    "token": {"module": "/opt/vendor/pkcs11.so", "label": "signer", "pin_file": "pin"},
    "issuers": {"payments": {"url": "https://keys.example/issuers/payments"}},
}
OPERATOR = {"identity": "spiffe://corp.example/a", "role": "operator", "issuers": ["payments"]}


def load(tmp_path, data):
    (tmp_path / "signer.toml").write_bytes(data)
    return load_config(tmp_path / "signer.toml")


def issuer(**settings):
    return {"issuers": {"payments": settings}}


def test_a_file_as_editors_save_it_means_the_same(tmp_path):
    text = tomli_w.dumps(MINIMAL)
    clean = load(tmp_path, text.encode())
    reordered = tomli_w.dumps(dict(reversed(MINIMAL.items())))
    for saved in ("\ufeff" + text, text.replace("\n", "\r\n"), text.replace("\n", "  \n\t"), reordered):
        assert load(tmp_path, saved.encode()) == clean
    assert (clean.token.pin_file, clean.default) == (tmp_path / "pin", "payments")
    assert clean.issuers["payments"].rotation.period == 30 * 86400


def test_another_encoding_is_named(tmp_path):
    with pytest.raises(SetupError, match="not UTF-8"):
        load(tmp_path, tomli_w.dumps(MINIMAL).encode("utf-16"))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"token": {"pin": "1234"}}, "unknown field `pin`.*token"),
        ({"token": {"label": None}}, "label or serial"),
        ({"token": {"pin_env": "PIN"}}, "either pin_file or pin_env"),
        ({"token": {"sessions": 1}}, "at least service.workers"),
        ({"grpc": {"listen": "7443"}}, "an address such as.*grpc.listen"),
        ({"http": {"key": "key.pem"}}, "both certificate and key"),
        ({"store": {"path": "a.db", "url": "postgresql://db/a"}}, "not both"),
        ({"state_dir": "~no-such-user/state"}, "home directory is unknown.*state_dir"),
        ({"token": {"pin_file": "pin\0"}}, "NUL character.*`token.pin_file`"),
        ({"token": {"env": {"A\0": "1234"}}}, "NUL character.*`token.env`"),
        ({"callers": [OPERATOR | {"identity": "a\0"}]}, r"NUL character.*`callers\[0\].identity`"),
        (issuer(algorithm="HS256"), "HS256.*issuers.payments.algorithm"),
        (issuer(max_lifetime="an hour"), "a duration.*issuers.payments.max_lifetime"),
        (issuer(max_lifetime=float("nan")), "a duration"),
        (issuer(rotation={"perod": "1d"}), "unknown field `perod`.*issuers.payments.rotation"),
        (issuer(rotation={"overlap": "10m"}), r"overlap \(10m\) is shorter than max_lifetime \(1h\)"),
        (issuer(rotation={"lead_time": "5m"}), "longer than cache_time"),
        ({"issuers": {"../x": {"url": "https://a.example"}}}, "issuer name"),
        ({"issuers": {"b": {"url": "https://b.example"}}}, "name one as default_issuer"),
        ({"callers": [OPERATOR | {"issuers": ["payment"]}]}, "unknown issuer 'payment'"),
        ({"callers": [OPERATOR, OPERATOR | {"issuers": ["*"]}]}, "twice"),
        ({"callers": [OPERATOR | {"role": "front-end"}]}, "needs audiences, methods and max_loa"),
        ({"callers": [OPERATOR | {"audiences": ["a"]}]}, "front-end only"),
    ],
)
def test_a_mistake_is_refused_by_name(tmp_path, changes, cause):
    with pytest.raises(SetupError, match=cause) as caught:
        load(tmp_path, tomli_w.dumps(merged(MINIMAL, changes)).encode())
    assert "1234" not in str(caught.value).replace(str(tmp_path), "")


@pytest.mark.parametrize(
    ("written", "seconds"),
    [(90, 90), ("90s", 90), ("250ms", 0.25), ("1.5h", 5400), ("30 d", 2592000), (0, 0)],
)
def test_durations_survive_being_stored_as_text(written, seconds):
    assert Seconds(written) == Seconds(str(Seconds(written))) == seconds
