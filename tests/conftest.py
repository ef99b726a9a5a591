from contextlib import ExitStack, closing
from itertools import count
from pathlib import Path

import pytest

from tests.harness import Deployment
from tests.postgres import PostgresServer


@pytest.fixture(scope="session", autouse=True)
def _environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("user-state")))
        # The tests start hundreds of interpreters, which would each compile every module again.
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        patch.delenv("AACP_SIGNER_PROFILE", raising=False)
        patch.delenv("AACP_SIGNER_CONFIG", raising=False)
        yield


@pytest.fixture(scope="session")
def vectors():
    path = Path(__file__).resolve().parents[2] / "shared" / "vectors"
    if not path.is_dir():
        pytest.skip("the published test vectors are not in ../shared/vectors")
    return path


@pytest.fixture(scope="session")
def postgres_server():
    with closing(PostgresServer()) as server:
        yield server


@pytest.fixture
def postgres_url(postgres_server):
    return postgres_server.new_database()


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    """A running deployment that tests share. Leave its keys, callers and process alone."""
    deployment = Deployment(tmp_path_factory.mktemp("service"))
    try:
        yield deployment.start()
    finally:
        deployment.stop()


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def deploy(tmp_path, cleanup):
    """Makes deployments of the test's own. `settings` are merged over those of `aacp-signer dev`."""
    numbers = count()

    def make(settings=None, *, start=True):
        deployment = Deployment(tmp_path / f"deployment-{next(numbers)}", settings)
        cleanup.callback(deployment.stop)
        return deployment.start() if start else deployment

    return make
