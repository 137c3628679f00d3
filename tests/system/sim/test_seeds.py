"""Seeded random faults. PYCONDOR_SIM_SEEDS sets how many seeds are tried."""

import os

import pytest

from tests.sim.chaos import QUICK_SEEDS, play


@pytest.mark.parametrize("seed", range(QUICK_SEEDS, int(os.environ.get("PYCONDOR_SIM_SEEDS", "30"))))
def test_every_job_ends_once_and_nothing_leaks_whatever_goes_wrong(seed):
    play(seed)


def test_the_same_seed_gives_the_same_story():
    assert play(1) == play(1) != play(2)
