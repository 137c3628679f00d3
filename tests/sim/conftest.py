import pytest

from pycondor.daemons.schedd.matching.claim_reuse import ClaimReuse
from tests.sim.simulation import Simulation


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
