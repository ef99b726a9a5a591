import pytest
from click.testing import CliRunner

from aacp_signer.cli import main


@pytest.fixture
def run():
    """Runs a command in this process, which saves an interpreter's start. Only click's exits are caught."""

    def invoke(profile, *arguments, **options):
        environment = {"AACP_SIGNER_PROFILE": profile and str(profile)}
        return CliRunner().invoke(
            main, list(map(str, arguments)), env=environment, catch_exceptions=False, **options
        )

    return invoke
