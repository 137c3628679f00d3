"""More seeds of random faults than CI has time for."""

import pytest

from tests.sim.chaos import play


@pytest.mark.parametrize("seed", range(30, 200))
def test_every_job_ends_once_and_nothing_leaks_whatever_goes_wrong(seed):
    play(seed)
