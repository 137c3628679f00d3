"""A job that runs for far longer than its lease."""

import pytest

from pycondor.daemons.collector import ads
from pycondor.daemons.core.pool import connections
from pycondor.daemons.core.runtime import watchdog
from pycondor.daemons.schedd.claims import leases
from pycondor.daemons.startd.claims import fencing, timeouts
from pycondor.protocol.rpc import connection

WEEK_S = 7 * 24 * 3600


@pytest.mark.timeout(600)  # It takes 10 s of processor time, and may get a small part of a core.
def test_a_week_long_job_keeps_its_lease(sim, monkeypatch):
    # A week of these at their usual rates would take longer than all the other scenarios.
    monkeypatch.setattr(connection, "HEARTBEAT_S", 3600.0)
    monkeypatch.setattr(leases, "_CHECK_S", 120.0)
    monkeypatch.setattr(connections, "_ADDRESS_CHECK_S", 3600.0)
    monkeypatch.setattr(fencing, "HEARTBEAT_S", 3600.0)
    monkeypatch.setattr(ads, "_SWEEP_S", 3600.0)
    monkeypatch.setattr(timeouts, "LEASE_CHECK_S", 120.0)
    monkeypatch.setattr(watchdog, "_gap_s", lambda _: 3600.0)
    sim.add_machine(UPDATE_INTERVAL=WEEK_S, POLLING_INTERVAL=3600)
    job = sim.add_user(PERIODIC_EXPR_INTERVAL=3600).submit(runs_for_s=WEEK_S)
    sim.run_for(WEEK_S - 1)
    sim.finish(within_s=2)
    assert len(job.runs) == 1
