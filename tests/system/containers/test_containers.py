"""Jobs under the real Apptainer. When the tests run as root, the jobs have a spare account."""

import pytest

from tests.pool.harness import until
from tests.pool.terminals import Window
from tests.system.containers.registry import registry


def as_folder(tree):
    return {"container_image": tree, "transfer_container": False, "transfer_executable": True}


def test_a_job_runs_in_a_transferred_image_with_its_arguments_variables_and_files(user, sif):
    user.write("data", "given\n")
    job = user.run(
        'cat /etc/image data -; printf "[%s]" "$@" "$A" "$PWD" "$HOME" '
        '"$_CONDOR_JOB_AD" "$CUDA_VISIBLE_DEVICES"\n'
        'echo made >result; echo x >/tmp/x || exit 1; [ -e "$SIGNS" ] || exit 7',
        container_image=sif,
        transfer_executable=True,
        container_target_dir="/srv",
        arguments="\"'a  b' $HOME `x` --nv $$(CondorScratchDir)/y\"",
        environment="\"A='$B `c`, d' ODD-NAME=1\"",
        transfer_input_files="data",
        input=user.write("typed", "typed\n"),
        request_gpus=1,
    )
    assert (user.read("err"), job["ExitCode"]) == ("", 7)
    words = "[a  b][$HOME][`x`][--nv][/srv/y][$B `c`, d][/srv][/srv][/srv/.job.ad][0]"
    assert user.read("out") == f"inside\ngiven\ntyped\n{words}"
    assert sorted(path.name for path in user.folder.iterdir()) == ["data", "err", "out", "result", "typed"]


def test_a_job_has_its_umask_in_the_image(user, tree):
    user.run("umask", **as_folder(tree), **{"+JobUmask": 0o027})
    assert user.read("out") == "0027\n"


def test_a_jobs_own_signal_and_exit_code_255_are_its_own(user, tree):
    killed = user.submit("kill -USR1 $$", **as_folder(tree), output="", error="")
    failed = [user.submit("exit 255", **as_folder(tree), error=error) for error in ("", "err")]
    assert user.finished(killed)["ExitSignal"] == 10
    assert [user.finished(job)["ExitCode"] for job in failed] == [255, 255]


def test_a_running_job_can_be_read_visited_and_checkpointed(user, tree):
    job = user.submit(
        "[ -e saved ] && exec cat saved\ntrap 'echo resumed >saved; exit 85' TERM\n"
        "echo mine >/tmp/note; echo ready; sleep 1000 & wait",
        **as_folder(tree),
        checkpoint_exit_code=85,
    )
    user.started(job)
    until(lambda: b"".join(user.pool.tail(f"{job.cluster}.0")) == b"ready\n")
    assert user.pool.exec(f"{job.cluster}.0", ["cat", "/etc/image", "/tmp/note"]).stdout == b"inside\nmine\n"
    user.pool.vacate_jobs(job)
    assert user.finished(job)["ExitCode"] == 0
    assert user.read("out") == "ready\nresumed\n"


def test_an_interactive_jobs_shell_is_in_its_image(user, tree):
    words = f"container_image={tree}", "transfer_container=false"
    with Window(user.node, "submit", "-i", *words, cwd=user.folder) as shell:
        shell.job()
        shell.type("[ -t 0 ] && cat /etc/image > result; exit 255\n")
        assert (shell.status(), user.read("result")) == (255, "inside\n")


def test_a_job_in_place_sees_its_folder(user, tree):
    user.folder.chmod(0o777)
    user.write("data", "here\n")
    assert user.run("cat /etc/image data", **as_folder(tree), should_transfer_files="NO")["ExitCode"] == 0
    assert user.read("out") == "inside\nhere\n"


def test_a_folder_that_cannot_be_mounted_is_blamed(user, tree):
    (folder := user.folder / "a,b").mkdir()
    for each in (user.folder, folder):
        each.chmod(0o777)
    job = user.submit("true", **as_folder(tree), should_transfer_files="NO", initialdir=folder)
    assert "has a comma or a colon. Use another folder" in user.held(job)["HoldReason"]


def test_memory_is_limited(user, tree):
    hog = "cat /dev/zero | { tail -c 200000000; }"
    job = user.submit(hog, **as_folder(tree), request_memory=100, retry_request_memory=False)
    assert user.held(job)["HoldReasonCode"] == 34


@pytest.mark.parametrize("error", ["err", ""])
def test_what_cannot_start_is_held_with_the_cause(user, tree, error):
    causes = {
        "image format not recognized": {
            "body": "true",
            "container_image": user.write("junk.sif", "junk" * 999),
        },
        "/no/image: No such file": {"body": "true", **as_folder("/no/image")},
        "/bin/absent": {"executable": "/bin/absent", **as_folder(tree), "transfer_executable": False},
    }
    if error:
        script = user.write("script", "#!/bin/perl\n")
        causes["/script"] = {"executable": script, **as_folder(tree)}
    jobs = {
        cause: user.submit(**commands, error=error and f"{error}{len(cause)}")
        for cause, commands in causes.items()
    }
    for cause, job in jobs.items():
        reason = user.held(job)["HoldReason"]
        assert reason.startswith("The job cannot start in the image") and cause in reason


def test_a_docker_image_is_fetched_and_runs_its_entry_point(user, tree):
    settings = {
        "Entrypoint": ["/bin/sh", "-c", 'echo "$FROM_IMAGE $0"'],
        "Env": ["FROM_IMAGE=yes", "PATH=/bin"],
    }
    with registry(tree, settings) as name:
        common = {"universe": "docker", "environment": "B=1"}
        missing = user.submit(docker_image=name.replace("tool:1", "tool:2"), error="other", **common)
        assert user.run(docker_image=name, arguments="word", **common)["ExitCode"] == 0
        assert "404" in user.held(missing)["HoldReason"]
    assert user.read("out") == "yes word\n"


def test_a_machine_whose_apptainer_fails_says_so_and_advertises_none(site):
    pool, config = site.manager.pool, site.manager.home / "condor_config"
    config.write_text(f"{config.read_text()}SINGULARITY = /bin/false\n")
    pool.control("reconfig")
    until(lambda: not pool.ads(constraint="HasContainer || HasDocker || HasApptainer"))
    assert "takes no container jobs: /bin/false runs no container" in site.complaints()[0]
