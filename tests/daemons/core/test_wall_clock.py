import asyncio
import os
import random
import time

import pytest

from pycondor.classad import ClassAd
from pycondor.classad.job_attributes import DATES
from pycondor.daemons.core.platform.wall_clock import LEAST_STEP_S, WallClock
from pycondor.daemons.core.pool.clock_skew import moved_dates
from pycondor.daemons.host.portable import DeviceIdleness
from pycondor.daemons.schedd.claims.parallel.gang import _earliest_file_date


def test_the_age_of_a_date_that_follows_the_clock_is_always_elapsed_time():
    async def check(rng):
        uptime_s, booted, dates = 0.0, 1e9, [1e9]
        clock = WallClock(lambda: booted + uptime_s, lambda: uptime_s)
        clock.follow(lambda step_s: dates.append(dates[-1] + step_s))
        for _ in range(300):
            uptime_s += rng.choice([0, 1, 9999])
            booted += rng.choice([0, 1.5, -2, 86400, -3600])
            assert abs(clock.now() - dates[-1] - uptime_s) < LEAST_STEP_S
            if rng.random() < 0.5:
                await asyncio.sleep(0)
                assert abs(clock.now() - (booted + uptime_s)) < LEAST_STEP_S

    for seed in range(10):
        asyncio.run(check(random.Random(seed)))


@pytest.mark.beyond_wine  # Its `stat` reads the file, which changes the time of access.
def test_a_terminal_does_not_become_idle_because_the_clock_is_set(tmp_path, monkeypatch):
    (terminal := tmp_path / "tty1").touch()
    now, uptime_s = time.time(), 1000
    os.utime(terminal, (now - 60, now))
    devices = DeviceIdleness(lambda: uptime_s)
    assert round(devices.idle_s(terminal)) == 60
    monkeypatch.setattr(time, "time", lambda: now + 86400)
    uptime_s += 10
    assert round(devices.idle_s(terminal)) == 70
    os.utime(terminal, (now + 86397, now))
    assert round(devices.idle_s(terminal)) == 3


def test_what_a_node_wrote_before_a_step_forward_still_counts_as_its_runs():
    job = ClassAd({"GlobalJobId": "submit1#1.0#1000", "QDate": 1000, "JobCurrentStartDate": 1500})
    assert _earliest_file_date(job) == 1500
    job.update(moved_dates(job, DATES, 86400))
    assert _earliest_file_date(job) == 1500
