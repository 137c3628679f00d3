"""Use over time, and the file that keeps it."""

import json
import os
from collections import Counter
from dataclasses import replace

import pytest

from pycondor.client.web import timeline_file
from pycondor.client.web.machines import Census, Machine
from pycondor.client.web.sampler import Sampler
from pycondor.client.web.timeline import Samples, Timeline


def census(*names):
    machines = [
        Machine(name, "Linux", {"cores": 4, "memory": 8}, {"cores": 1, "memory": 4}) for name in names
    ]
    return Census(machines, [], [], Counter(idle=7))


def test_the_timeline_keeps_a_day_and_shows_an_outage_as_a_gap():
    timeline, pool = Timeline(), census("a")
    for moment in range(6000):
        timeline.record(moment, None if moment == 5998 else pool)
    assert [point.get("idle") for point in timeline.of_pool(5997)] == [7, None, 7]
    assert timeline.sparkline("a", 5997) == [25, None, 25]
    assert len(day := timeline.of_pool(0)) == 240 and day[0]["time"] > 240


def test_a_machines_use_outlasts_a_restart_and_the_time_between_is_a_gap(tmp_path):
    first = Sampler(path := tmp_path / "web/timeline.json")
    first.timeline.record(1000, census("a"))
    first.stop()
    assert os.listdir(path.parent) == [path.name]
    assert os.name == "nt" or not (path.stat().st_mode | path.parent.stat().st_mode) & 0o077
    timeline = Sampler(path).timeline
    timeline.record(1075, census("a"))
    assert [point.get("memory") for point in timeline.of_machine("a", 0)] == [50, None, None, None, None, 50]
    timeline.record(10**9, census("b"))
    assert list(timeline.copy().percents) == ["b"]


def test_a_sample_that_lacks_a_queue_says_so_also_after_a_restart(tmp_path):
    timeline = Timeline()
    for moment in (0, 15):
        timeline.record(moment, replace(census("a"), has_all_queues=not moment))
    timeline_file.save(tmp_path / "file", timeline.copy())
    points = Timeline(timeline_file.load(tmp_path / "file")).of_pool(0)
    assert [(point["cores"], "lacks_a_queue" in point) for point in points] == [(4, False), (4, True)]


def test_samples_go_on_when_the_clock_is_set_back():
    timeline = Timeline()
    for moment in (10**6, 1000, 1015):
        timeline.record(moment, census("a"))
    assert [point["time"] for point in timeline.of_pool(0)] == [985, 1000, 1015]


def test_of_too_many_machines_those_seen_last_are_saved(tmp_path, monkeypatch):
    monkeypatch.setattr(timeline_file, "MOST_MACHINES", 1)
    timeline = Timeline()
    for moment, name in enumerate("ab"):
        timeline.record(moment, census(name))
    timeline_file.save(tmp_path / "file", timeline.copy())
    assert list(timeline_file.load(tmp_path / "file").percents) == ["b"]


@pytest.mark.parametrize(
    "damage",
    [
        {"times": 1},
        {"times": [float("nan")]},
        {"pool": []},
        {"pool": [[1e308] * 5]},
        {"pool": [["a"] * 5]},
        {"machines": {"a": ["AA=="]}},
    ],
)
def test_a_damaged_file_gives_an_empty_timeline(tmp_path, damage):
    (path := tmp_path / "file").write_text(
        json.dumps({"times": [1], "pool": [None], "machines": {}} | damage)
    )
    assert timeline_file.load(path) == Samples()


def test_a_file_that_is_too_new_or_cannot_be_written_only_draws_a_warning(tmp_path, capsys):
    (path := tmp_path / "file").write_text('{"format": 99}')
    Sampler(path).stop()
    assert "written by a later pycondor" in capsys.readouterr().err and "99" in path.read_text()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda _: os.close(-1))
        Sampler(tmp_path / "other").stop()
    assert "cannot be saved" in capsys.readouterr().err and os.listdir(tmp_path) == ["file"]
