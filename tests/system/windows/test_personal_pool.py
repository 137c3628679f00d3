"""A whole pool on one Windows machine."""

from tests.system.windows.harness import windows_node


def test_a_personal_pool_runs_a_job_from_submit_to_output(site):
    node, folder = (
        windows_node(site, "laptop", is_personal=True).start(),
        site.user(site.node("unused")).folder,
    )
    (folder / "count.bat").write_bytes(b"@echo off\r\ntype %1\r\necho made> result.txt\r\nexit /b 3\r\n")
    (folder / "words.txt").write_bytes(b"one\ntwo\x1a\r\n")
    (folder / "job.sub").write_text(
        "executable = count.bat\narguments = words.txt\ntransfer_input_files = words.txt\n"
        "should_transfer_files = YES\noutput = out\nerror = err\nlog = log\nqueue\n"
    )
    assert "1 job(s) submitted" in node.said("submit", "job.sub", cwd=folder)
    waited = node.command("pycondor", "wait", "log", cwd=folder)
    assert waited.returncode == 0 and "1 failed, exit code 3: 1.0" in waited.stderr
    assert node.said("history", "-af", "ExitCode", "Owner") == "3 root\n"
    assert (folder / "result.txt").read_bytes() == b"made\r\n"
    assert (folder / "out").read_bytes().startswith(b"one\ntwo")
    ran = node.command("pycondor", "run", "--", "count.bat", "words.txt", cwd=folder)
    assert (ran.returncode, ran.stdout[:7]) == (3, "one\ntwo"), ran
    node.pc.share_drive_c()
    (node.pc.drive_c / "shared").symlink_to(folder)
    (folder / "post.bat").write_bytes(b"@>code.txt echo %1\r\n")
    (folder / "work.dag").write_text(
        "JOB A job.sub DIR \\\\localhost\\c$\\shared\nSCRIPT POST A post.bat $RETURN\nRETRY A 1\n"
    )
    node.said("submit-dag", r"\\localhost\c$\shared\work.dag", cwd=folder)
    node.said("wait", "work.dag.dagman.log", cwd=folder)
    assert (folder / "work.dag.dagman.out").read_text().endswith("STATUS 0\n")
    assert (folder / "code.txt").read_text() == "3\n"
    assert node.stop() == 0
    assert (node.sandboxes(), node.complaints()) == ([], [])
