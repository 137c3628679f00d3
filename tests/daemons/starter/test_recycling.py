"""A sandbox that is handed on to the claim's next job."""

import os

import pytest

from pycondor.classad import ClassAd
from pycondor.daemons.starter.sandbox.folder import JOB_AD, MACHINE_AD, Sandbox

pytestmark = pytest.mark.linux_only


@pytest.fixture
def earlier(tmp_path):
    sandbox = Sandbox(str(tmp_path / "earlier"))
    sandbox.create(ClassAd(), ClassAd(), 0)
    for name in ("plain", "linked", "replaced"):
        (tmp_path / "earlier" / name).write_text(name)
    sandbox.remember_inputs()
    return sandbox


def left_in(sandbox):
    return set(os.listdir(sandbox.path)) - {JOB_AD, MACHINE_AD}


def test_only_inputs_that_the_job_has_left_alone_are_kept_as_spares(earlier, tmp_path):
    os.link(earlier.inside("linked"), tmp_path / "kept by the job")
    (tmp_path / "new").write_text("replaced")
    os.replace(tmp_path / "new", earlier.inside("replaced"))
    (tmp_path / "earlier" / "output").write_text("output")
    earlier.note_end()
    assert list(earlier.listing().children) == ["linked", "output", "plain", "replaced"]

    later = Sandbox(str(tmp_path / "later"))
    assert later.recycle(earlier) and left_in(later) == {"plain"}
    later.spares.clear()
    assert not left_in(later)


def test_a_file_that_appears_after_the_jobs_end_is_not_handed_on(earlier, tmp_path):
    os.utime(earlier.path, (0, 0))
    earlier.note_end()
    (tmp_path / "earlier" / "late").write_text("late")
    later = Sandbox(str(tmp_path / "later"))
    assert later.recycle(earlier) and "late" not in left_in(later)
