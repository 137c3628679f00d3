"""A policy that reads a name which nothing defines is pointed out, and no other is."""

import random

import pytest

from pycondor.classad import ClassAd, Expr
from pycondor.classad.job_attributes import SET_LATER
from pycondor.config import load_config
from pycondor.config.submit import SubmitDescription, complete_job_ad


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    return load_config(None, {"PYCONDOR_HOME": str(tmp_path_factory.mktemp("home"))})


@pytest.fixture
def warnings_for(settings, tmp_path):
    (tmp_path / "program").write_bytes(b"#!/bin/sh\n")

    def expand(lines):
        text = f"executable = program\n{lines}\n" + ("" if "\nqueue" in lines else "queue\n")
        description = SubmitDescription.from_text(text, name="job.sub", cwd=tmp_path)
        return description.expand(settings, cluster=1, owner="user1", environ={}, now=1000).warnings

    return expand


@pytest.mark.parametrize(
    ("lines", "start", "end"),
    [
        ("on_exit_remove = ExitCode == 0 || JobRunCnt >= 3", "2: on_exit_remove", "mean JobRunCount?"),
        ("max_retries = 3\nretry_until = exit_code == 2", "3: retry_until reads exit_code", "mean ExitCode?"),
        ("on_exit_hold = ExitCod =!= 0", "2: on_exit_hold reads ExitCod", "mean ExitCode?"),
        ("periodic_hold = MY.MemoryUsed > 9", "2: periodic_hold reads MemoryUsed", "mean MemoryUsage?"),
        ("periodic_hold = MemoryUsage > request_memory", "2: periodic_hold", "mean RequestMemory?"),
        ("periodic_hold = MemoryUsage > TARGET.Memory", "2: periodic_hold", "mean MemoryProvisioned?"),
        ("periodic_hold = yes", "2: periodic_hold reads yes", "mean true?"),
        ("periodic_remove = ServerTime - QDate > 9", "2: periodic_remove", "mean time()?"),
        ("periodic_release = NumJobStarts < JobMaxRetries", "2: periodic_release", "Set max_retries."),
        ("periodic_release = NumJobCoolDowns < 3", "2: periodic_release", "Leave it out."),
        ("leave_in_queue = Wanted", "2: leave_in_queue reads Wanted", "+Wanted = VALUE."),
        ("+Budget = 9\nallowed_job_duration = Budjet * 60", "3: allowed_job_duration", "mean Budget?"),
        ("+Over = NumJobStart > 2\n+PeriodicHold = Over", "2: MY.Over reads NumJobStart", "NumJobStarts?"),
        ("queue 500\nperiodic_hold = Oops\nqueue", "3: periodic_hold reads Oops", "VALUE."),
        ("periodic_hold = Oops > $(Process)\nqueue 500", "2: periodic_hold reads Oops", "VALUE."),
    ],
)
def test_an_undefined_name_draws_one_warning_with_its_line_and_a_remedy(warnings_for, lines, start, end):
    (warning,) = warnings_for(lines)
    assert warning.startswith(f"job.sub:{start}") and warning.endswith(end)


@pytest.mark.parametrize(
    "lines",
    [
        "on_exit_remove = ExitCode == 0 || jobruncount >= 3",
        "max_retries = 3\nsuccess_exit_code = 2\nretry_until = ExitSignal == 9",
        "periodic_release = NumHoldsByReason.JobPolicy < 3 && CurrentTime - EnteredCurrentStatus > 60",
        "periodic_remove = Cancelled =?= true",
        "periodic_remove = Deadline =!= undefined && time() > Deadline",
        "periodic_remove = Deadline isnt undefined && time() > MY.Deadline",
        "periodic_remove = ifThenElse(isUndefined(Deadline), false, time() > Deadline)",
        "periodic_remove = NumJobStarts > (Tries ?: 3)",
        "periodic_remove = NumJobStarts > (Tries ? : 3)",
        "periodic_remove = [most = 3; over = NumJobStarts > most].over",
        "periodic_remove = countMatches(Capability < 7, {}) > 0",
        "+Most = 3\nperiodic_remove = NumJobStarts > Most && Owner == User",
        "request_fpgas = 1\nperiodic_hold = FpgasProvisioned < RequestFpgas",
        'arguments = $$(Name)\nperiodic_hold = MATCH_Name == "a"',
        "universe = parallel\nmachine_count = 2\nperiodic_remove = ChirpStep > 9",
        'periodic_hold = DAGManNodeRetry > 1\nperiodic_hold_reason = strcat("on ", RemoteHost)',
    ],
)
def test_a_name_that_is_set_later_or_guarded_draws_none(warnings_for, lines):
    assert warnings_for(lines) == []


def test_a_name_with_a_letter_missing_is_traced_to_a_real_one(warnings_for):
    rng, known = random.Random(1), set(map(str.lower, SET_LATER))
    for name in rng.sample([name for name in SET_LATER if len(name) > 8], 25):
        gap = rng.randrange(len(name))
        if (slip := name[:gap] + name[gap + 1 :]).lower() not in known:
            assert warnings_for(f"periodic_hold = {name} > 1") == []
            assert warnings_for(f"periodic_hold = {slip} > 1")[0].endswith(f"mean {name}?")


def test_a_ready_made_ad_is_judged_with_its_own_attributes(settings, tmp_path):
    (tmp_path / "program").write_bytes(b"#!/bin/sh\n")
    ad = ClassAd({"Cmd": "program", "Most": 3, "OnExitRemove": Expr.parse("JobRunCnt >= Most")})
    (warning,) = complete_job_ad(ad, settings, cwd=tmp_path, owner="user1").warnings
    assert warning.startswith("job ad: OnExitRemove reads JobRunCnt")


def test_an_attribute_that_the_queue_would_drop_is_pointed_out(folder):
    _, (job,), (warning,) = folder.submit("+JobRunCount = 5\nqueue")
    assert "+JobRunCount has no effect, because the queue sets it" in warning
    assert "JobRunCount" not in job
