import pytest

from aacp_protocol.v1.signer_pb2_grpc import SignerServiceStub
from tests.server.support import open_channel


@pytest.fixture(scope="module")
def signer(service):
    with open_channel(service.profile) as channel:
        yield SignerServiceStub(channel)


@pytest.fixture(params=["sqlite", "postgres"])
def store_settings(request):
    return {"store": {"url": request.getfixturevalue("postgres_url")}} if request.param == "postgres" else {}
