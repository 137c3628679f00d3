from tests.sim.conftest import pytest_runtest_call, sim  # noqa: F401
