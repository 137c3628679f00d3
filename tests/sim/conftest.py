import gc

import pytest

from pycondor.daemons.schedd.matching.claim_reuse import ClaimReuse
from tests.sim.simulation import Simulation


@pytest.fixture(scope="module", autouse=True)
def few_collections():
    """A simulation makes much garbage, and each full collection would walk all that pytest has imported."""
    usual = gc.get_threshold()
    gc.freeze()
    gc.set_threshold(50_000, 10, 10)
    yield
    gc.set_threshold(*usual)
    gc.unfreeze()


@pytest.fixture
def sim():
    with Simulation() as simulation:
        yield simulation


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    try:
        return (yield)
    except Exception as failure:
        if simulation := item.funcargs.get("sim"):
            failure.add_note(simulation.report())
        raise


@pytest.fixture
def ahead_on_one_slot(monkeypatch):
    """Has one slot stand for one of several, as it is then plain which job waits behind which."""
    monkeypatch.setattr(ClaimReuse, "_run_side_by_side", lambda *_: True)
