"""Brief jobs that are sent ahead, on real daemons."""

from tests.pool.harness import PATIENCE_S, SANDBOXED, lines

_COUNT = 60


def test_each_of_many_brief_jobs_runs_once_and_gets_its_own_results(user):
    script = "echo $1 >> $SIGNS/runs; echo $1; echo $1 > result$1; test $(($1 % 20)) != 19"
    jobs = user.submit(script, count=_COUNT, arguments="$(Process)", output="out$(Process)", **SANDBOXED)
    user.pool.wait(jobs, timeout_s=PATIENCE_S)
    assert "next come attempts" in user.node.logs()["StartLog"]
    assert sorted(map(int, lines(user.signs / "runs"))) == list(range(_COUNT))
    for ad in user.pool.history(jobs):
        number = ad["ProcId"]
        assert (ad["ExitCode"], ad["NumShadowStarts"], ad["NumJobStarts"]) == (number % 20 == 19, 1, 1)
        assert user.read(f"out{number}") == user.read(f"result{number}") == f"{number}\n"


def test_a_hold_in_mid_run_and_an_edit_reach_every_job_that_has_not_ended(user):
    script = "echo $1 $COLOUR; [ $1 != 30 ] || pause gate"
    jobs = user.submit(script, count=2 * _COUNT, arguments="$(Process)", output="out$(Process)")
    user.paused()
    user.pool.hold(jobs)
    held = {ad["ProcId"] for ad in user.pool.jobs(jobs, constraint="JobStatus == 5")}
    user.pool.edit(jobs, {"Environment": "COLOUR=blue"})
    user.resume()
    user.pool.release(jobs)
    user.pool.wait(jobs, timeout_s=PATIENCE_S)
    assert 30 in held
    for number in range(2 * _COUNT):
        assert user.read(f"out{number}") == (f"{number} blue\n" if number in held else f"{number}\n")
