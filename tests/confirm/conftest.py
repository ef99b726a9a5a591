from contextlib import closing

import pytest

from aacp_client.signer import SignerClient
from tests.confirm.rig import GRADED, Relay, Site


@pytest.fixture(scope="module")
def site(service, tmp_path_factory):
    """A shared front-end on the shared signer. Don't move its clock."""
    with closing(Site(tmp_path_factory.mktemp("confirm"), service.profile, assurance=GRADED)) as shared:
        yield shared.start()


@pytest.fixture
def new_site(service, tmp_path_factory):
    """Makes a front-end of the test's own, not yet started."""
    sites = []

    def make(profile=service.profile, **settings):
        sites.append(Site(tmp_path_factory.mktemp("confirm"), profile, **settings))
        return sites[-1]

    yield make
    for made in sites:
        made.close()


@pytest.fixture
def agent(site):
    return site.agent()


@pytest.fixture
def user(site):
    return site.user()


@pytest.fixture
def relay(service):
    with closing(Relay(service)) as made:
        yield made


@pytest.fixture(scope="module")
def signer(service):
    with SignerClient(service.profile) as client:
        yield client
