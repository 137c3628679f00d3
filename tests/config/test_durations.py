"""Lengths of time, in submit commands and in flags."""

import pytest

from pycondor.client import Pool
from pycondor.client.cli.args.flags import Flag, Subcommand, UsageError
from pycondor.config.durations import read_duration
from pycondor.config.errors import SubmitError

TIMES = {
    "2h": 7200,
    "90m": 5400,
    "1d": 86400,
    "1h30m": 5400,
    "1.5H": 5400,
    "1 hour 5 min": 3900,
    "45s": 45,
    "02:00:00": 7200,
    "100:00:01": 360001,
    "1-02:00:00": 93600,
    "1-02:30": 95400,
    "0+00:01:00": 60,
}


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("PYCONDOR_HOME", str(tmp_path))


def job_with(**commands):
    return Pool().dry_run({"executable": "/bin/true", **commands}).jobs[0]


def test_a_time_has_units_or_colons():
    assert {text: read_duration(text) for text in TIMES} == TIMES
    assert {read_duration(text) for text in ("60", "1-2", "2 * Hours", "x ? 10:30", "1e3", "")} == {None}


@pytest.mark.parametrize(
    ("text", "words"),
    [("10:30", "10h30m or 10m30s"), ("1:75:00", "over 59"), ("2x", "not a length"), ("1h2h", "not a length")],
)
def test_a_doubtful_time_is_refused(text, words):
    with pytest.raises(SubmitError, match=words):
        job_with(allowed_job_duration=text)


def test_submit_commands_take_times_and_keep_expressions():
    job = job_with(
        allowed_execute_duration="96m",
        job_lease_duration="02:00:00",
        job_max_vacate_time="0.5s",
        deferral_window="1d",
        checkpoint_exit_code=85,
        checkpoint_interval="1h",
        allowed_job_duration="60 * RequestCpus",
    )
    names = ("AllowedExecuteDuration", "JobLeaseDuration", "JobMaxVacateTime", "DeferralWindow")
    assert [job[name] for name in (*names, "CheckpointInterval")] == [5760, 7200, 1, 86400, 3600]
    assert str(job["AllowedJobDuration"]) == "60 * RequestCpus"


def test_flags_take_times():
    def seconds(text):
        return Subcommand("x", print, flags=[Flag("wait TIME", "")]).parse(["-wait", text]).seconds("wait")

    assert [seconds(text) for text in ("0.5", "2h", "1-00:00:00")] == [0.5, 7200, 86400]
    with pytest.raises(UsageError, match="-wait 10:30 could be hours and minutes"):
        seconds("10:30")
