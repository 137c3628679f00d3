from tests.sim.conftest import few_collections, pytest_runtest_call, sim  # noqa: F401
