"""Endless sources and macro bombs are refused, early and with their limit."""

import io
import itertools
import sys

import psutil
import pytest

from pycondor.config import ConfigError, knobs, program_output
from pycondor.config.submit import SubmitDescription, SubmitError, budget, python_values
from tests.pool.harness import is_alive, until


@pytest.mark.linux_only
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("queue x from yes |", "the command 'yes' gives over 2,000,000 lines"),
        ("queue x from [:5] yes |", "the command 'yes' gives over 20,000,000 lines"),
        ("include command : yes", "the command 'yes' gives over 20,000,000 lines"),
        ("queue x from sh -c 'yes >&2' |", "gives over 2,000,000 lines"),
        ("queue x from /dev/zero", "the item file '/dev/zero' gives over 256 MiB"),
    ],
)
def test_an_endless_source_is_refused(folder, text, expected):
    assert expected in folder.refusal(text)


@pytest.mark.linux_only
def test_an_endless_configuration_is_refused(configure):
    with pytest.raises(ConfigError, match="gives over 20,000,000 lines"):
        configure("LOCAL_CONFIG_FILE = yes |")


@pytest.mark.linux_only
@pytest.mark.parametrize(("last", "expected"), [("yes", "gives over"), ("wait", "did not finish")])
def test_a_refused_program_leaves_no_process(folder, monkeypatch, last, expected):
    monkeypatch.setattr(program_output, "TIMEOUT_S", 1 if last == "wait" else 60)
    refusal = folder.refusal(f"queue x from sh -c 'sleep 600 & echo $! > pid; {last}' |")
    assert expected in refusal
    pid = int((folder.path / "pid").read_text())

    def has_ended():
        try:
            return not is_alive(psutil.Process(pid))
        except psutil.NoSuchProcess:
            return True

    until(has_ended)


def test_endless_standard_input_is_refused(folder, monkeypatch):
    class Endless(io.RawIOBase):
        def readable(self):
            return True

        def readinto(self, buffer):
            buffer[:] = b"\r" * len(buffer)
            return len(buffer)

    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(Endless())))
    assert "standard input gives over 2,000,000 lines" in folder.refusal("queue x from -")


def test_endless_items_are_read_only_as_far_as_the_limit(folder):
    items = itertools.count()
    description = SubmitDescription.from_mapping(
        {"executable": "a.sh"}, cwd=folder.path, count=1000, items=items
    )
    with pytest.raises(SubmitError, match="the items make over 1,000,000 jobs"):
        folder.expand(description)
    assert next(items) == 1001


def test_endless_large_items_are_refused(folder):
    with pytest.raises(SubmitError, match="the items add up to over 1 GiB"):
        SubmitDescription.from_mapping({}, cwd=folder.path, items=itertools.repeat("x" * 1_000_000))


def test_a_pool_that_allows_more_jobs_gets_the_rest_of_the_items():
    usual = int(knobs.MAX_JOBS_PER_SUBMISSION.default)
    supply = python_values.Supply(iter(range(5)), "items", "here", jobs_each=usual)
    assert supply.all(5 * usual) == supply.all(5 * usual) == [0, 1, 2, 3, 4]


def doubling(first, times):
    return f"a0 = {first}\n" + "".join(f"a{n + 1} = $(a{n})$(a{n})\n" for n in range(times))


BOMBS = {
    "many references": doubling("$(Item)", 14) + "description = $(a14)\nqueue 1000000 in (x)",
    "no text at all": doubling("$SUBSTR(Process,0,0)", 8) + "description = $(a8)\nqueue 1000000",
    "long values": "a = x\n" + "a = $(a)$(a)\n" * 11 + "description = $(a)$(Process)\nqueue 1000000",
    "a long operand": "a = x\n" + "a = $(a)$(a)\n" * 20 + "description = $SUBSTR(a,Process,1)\nqueue 1000000",
    "a long expression": "a = 1+\n" + "a = $(a)$(a)\n" * 9 + "+Sum = $(a)$(Process)\nqueue 1000000",
    "many statements": doubling("", 14) + "description = $(a14)\n" + "queue\n" * 20_000,
}


@pytest.mark.parametrize("bomb", BOMBS)
def test_a_macro_bomb_is_refused_long_before_it_has_done_the_work(folder, monkeypatch, bomb):
    monkeypatch.setattr(budget, "_STEPS_PER_CHECK", 50_000)
    monkeypatch.setattr(budget, "_LENGTH_PER_CHECK", 1 << 20)
    assert "jobs like these" in folder.refusal(BOMBS[bomb])


def test_the_forecast_allows_a_million_honest_jobs(folder, monkeypatch):
    """A thousandth of the jobs, against a thousandth of each limit."""
    for limit in ("MAX_STEPS", "MAX_LENGTH", "_STEPS_PER_CHECK", "_LENGTH_PER_CHECK"):
        monkeypatch.setattr(budget, limit, getattr(budget, limit) // 1000)
    commands = "".join(f'+A{n} = "run/$INT(Process,%06d)/$Fn(Item)-$(Step:0)"\n' for n in range(8))
    assert len(folder.submit(f"{commands}queue 1000 in (data/a.txt)").jobs) == 1000
