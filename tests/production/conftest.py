import pytest


@pytest.fixture(params=["sqlite", "postgres"])
def store_settings(request):
    if request.param == "sqlite":
        return {}
    return {"store": {"url": request.getfixturevalue("postgres_url")}}


@pytest.fixture
def replicate(cleanup):
    """Starts another replica of a deployment."""

    def start(deployment, name, changes=None, *, wait=True):
        replica = deployment.replica(name, changes)
        cleanup.callback(replica.stop)
        return replica.start(wait=wait)

    return start
