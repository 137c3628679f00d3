import pytest


def test_an_image_file_is_an_input(folder):
    folder.write("a.sif", "x" * 5000)
    submitted = folder.submit("container_image = a.sif\ncontainer_target_dir = /srv/\nqueue")
    (job,) = submitted.jobs
    assert (job["TransferInput"], job["ShouldTransferFiles"], job["ContainerTargetDir"]) == (
        "a.sif",
        "YES",
        "/srv",
    )
    assert (
        job["DiskUsage"] == 5 and "TARGET.HasContainer" in str(job["Requirements"]) and not submitted.warnings
    )


@pytest.mark.parametrize(
    "text",
    [
        "container_image = docker://lab/tool",
        "container_image = /cvmfs/lab/tool",
        "container_image = /images/a.sif\ntransfer_container = false",
        "docker_image = debian",
        "docker_image = debian:13@sha256:0a1b",
    ],
)
def test_other_images_are_for_the_machine_to_find(folder, text):
    assert "TransferInput" not in folder.submit(f"{text}\nqueue").jobs[0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("container_image = absent.sif", "does not exist"),
        ("container_image = docker://", "cannot be an image's name"),
        ("container_image = docker://ann:word@lab/tool", "cannot hold a registry's password"),
        ("docker_image = ann:word@lab/tool", "cannot hold a registry's password"),
        ("container_image = .", "is a folder"),
        ("container_image = ftp://lab/a.sif", "cannot come from ftp://"),
        ("container_image = a.sh\nuniverse = local", "the local universe cannot run in an image"),
        ("docker_image = a\ncontainer_image = a.sh", "a job has one image"),
        ("container_target_dir = srv\ndocker_image = a", "Write an absolute path"),
        ("transfer_container = true\ncontainer_image = a.sh\nshould_transfer_files = NO", "is NO"),
    ],
)
def test_what_could_not_run_is_refused_at_its_line(folder, text, cause):
    refusal = folder.refusal(f"{text}\nqueue")
    assert refusal.startswith("job.sub:2: ") and cause in refusal


def test_a_setting_without_an_image_draws_a_warning(folder):
    assert "no effect without an image" in folder.submit("transfer_container = false\nqueue").warnings[0]
