"""The short form of `make faults`. It judges no time, since the machine may be busy."""

import pytest

from tests.faults.cases import CASES, run_case
from tests.faults.devices import CannotRunError


@pytest.mark.faults
@pytest.mark.parametrize("name", CASES)
def test_the_promises_hold(name, tmp_path):
    try:
        result = run_case(name, tmp_path, seed=1, full=False)
    except CannotRunError as reason:
        pytest.skip(str(reason))
    assert result.faults and result.acknowledged
    assert result.problems == []
