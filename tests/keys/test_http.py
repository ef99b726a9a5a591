"""The public endpoints of a running service."""

import httpx
import pytest

from aacp_protocol.checkpoint import parse_checkpoint
from aacp_protocol.encoding import format_time
from aacp_protocol.history import verify_history
from aacp_protocol.keys import parse_jwk
from tests.harness import eventually

KEY_SET, HISTORY = "/issuers/dev/jwks.json", "/issuers/dev/key-history.jwt"


@pytest.fixture(scope="module")
def http(service):
    with httpx.Client(base_url=service.http_url, trust_env=False, timeout=60) as client:
        yield client


@pytest.mark.parametrize(
    ("path", "media_type"),
    [
        (KEY_SET, "application/jwk-set+json"),
        (f"{KEY_SET}?at=4000000000", "application/jwk-set+json"),
        ("/.well-known/jwks.json", "application/jwk-set+json"),
        (HISTORY, "application/jwk-set+jwt"),
    ],
)
def test_answers_are_cached_for_the_cache_time_and_revalidated_by_etag(http, path, media_type):
    response = http.get(path)
    assert (response.status_code, response.headers["content-type"]) == (200, media_type)
    # The age of what was read comes off, where the store is slow to answer.
    assert response.headers["cache-control"] in [f"public, max-age={n}, must-revalidate" for n in range(1, 6)]
    etag = response.headers["etag"]
    for held in (etag, f'"other", W/{etag}', "*"):
        again = http.get(path, headers={"If-None-Match": held})
        assert (again.status_code, again.content, again.headers["etag"]) == (304, b"", etag)
        assert "max-age" in again.headers["cache-control"]
    assert http.get(path, headers={"If-None-Match": '"other"'}).content == response.content
    assert http.head(path).headers["etag"] == etag


def test_every_endpoint_tells_of_the_same_keys(http, service):
    keys = [parse_jwk(key) for key in http.get(KEY_SET).json()["keys"]]
    pinned = parse_jwk((service.dir / "trust-key.jwk").read_bytes())
    assert verify_history(http.get(HISTORY).text, issuer_url=service.issuer_url, pinned=pinned).keys == keys
    assert http.get("/.well-known/jwks.json").content == http.get(KEY_SET).content
    with service.client() as client:
        assert client.get_key_set().jwks_json == http.get(KEY_SET).text
    assert len(keys) == 2 and all(key.nbf == key.iat - 30 and key.exp is None for key in keys)


@pytest.mark.parametrize("path", [KEY_SET, "/.well-known/jwks.json"])
def test_at_gives_the_keys_whose_window_holds_the_time(http, path):
    first = http.get(KEY_SET).json()["keys"][0]
    start = first["nbf"]
    an_hour_east = format_time(start + 3600).replace("Z", "+01:00")
    for at in (start, f"{start}.5", format_time(start), an_hour_east, an_hour_east.replace("+", "%2B")):
        assert first in http.get(f"{path}?at={at}").json()["keys"]
    early = http.get(f"{path}?at={format_time(start - 0.002)}")
    assert early.json() == {"keys": []} and early.headers["etag"] != http.get(path).headers["etag"]


@pytest.mark.parametrize(
    "query", ["at=", "at=today", "at=2030-01-31", "at=2030-01-31T09:00:00", "at=1&at=2", "at=nan"]
)
def test_a_time_that_could_be_misread_is_refused(http, query):
    response = http.get(f"{KEY_SET}?{query}")
    assert response.status_code == 400 and "RFC 3339" in response.text


def test_an_unknown_issuer_is_not_cached(http):
    for name in ("jwks.json", "key-history.jwt"):
        response = http.get(f"/issuers/nobody/{name}")
        assert (response.status_code, response.headers["cache-control"]) == (404, "no-store")


def test_the_checkpoint_is_always_revalidated(http):
    response = eventually(lambda: (answer := http.get("/checkpoint")).status_code == 200 and answer)
    assert parse_checkpoint(response.text).size > 0 and "max-age=0," in response.headers["cache-control"]
