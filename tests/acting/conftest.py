import pytest

from tests.acting.support import Clock, SoftIssuer


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def issuer(clock):
    return SoftIssuer(clock)
