"""An edit that will have no effect is pointed out."""

from pycondor.classad import Expr


def test_qedit_points_out_what_will_have_no_effect(user):
    (job,) = user.submit("true", hold=True, periodic_release="Earlier > 1").job_ids
    said = user.node.command("pycondor", "qedit", job, "PeriodicRemove", "JobRunCnt > 3")
    assert (said.returncode, said.stderr.count("WARNING")) == (0, 1)
    assert "PeriodicRemove reads JobRunCnt" in said.stderr and "Did you mean JobRunCount?" in said.stderr
    sound = {
        "PeriodicRemove": Expr.parse("JobRunCount > Most"),
        "Most": 3,
        "requestcpus": 1,
        "request_memory": 2048,
        "arguments": "a",
    }
    assert user.pool.edit(job, sound).warnings == ()
