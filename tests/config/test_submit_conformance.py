"""HTCondor's answers for submit descriptions."""

import json
import os
import re
from pathlib import Path

import pytest

from pycondor.classad.printing import format_value
from pycondor.config import load_config
from pycondor.config.job_text import job_arguments, job_environment
from pycondor.config.submit import SubmitDescription, SubmitError

LINES = (Path(__file__).parents[1] / "conformance" / "submit.jsonl").read_text("utf-8").splitlines()
# HTCondor gave these answers on Linux, and they differ on Windows.
OF_LINUX = {"basic-shell-command", "environment-old", "generated-worker-pool", "queue-from-command"}
# pycondor reads these as tables, and keeps HTCondor's answer for a list under any other name.
OF_PLAIN_LISTS = {"queue-from-quotes-do-not-group"}
NAMES = [json.loads(line)["id"] for line in LINES]
CASES = [
    pytest.param(line, id=name, marks=[pytest.mark.linux_only] * (name in OF_LINUX))
    for line, name in zip(LINES, NAMES, strict=True)
]


def dry_run(case, folder):
    options = {"before": [], "append": []}
    words = iter(case.get("args", []))
    for word in words:
        if word in ("-a", "-append"):
            options["append"].append(next(words))
        elif word == "-batch-name":
            options["append"].append(f"batch_name = {next(words)}")
        elif word == "-queue":
            options["queue"] = next(words)
        else:
            options["before"].append(word)
    return SubmitDescription.from_file("job.sub", cwd=folder, **options).expand(
        load_config(environ={"PYCONDOR_HOME": str(folder)}, facts={"OPSYS": "LINUX"}),
        cluster=1,
        owner="user1",
        environ=case.get("env", {}),
        now=0,
        dry_run=True,
    )


def observe(job, name):
    if name == "@argv":
        return job_arguments(job)
    if name == "@env":
        return job_environment(job)
    text = format_value(job[name], old_syntax=True)
    return text.replace(os.sep, "/") if name in ("Cmd", "Iwd", "UserLog", "Full") else text


@pytest.mark.parametrize("line", CASES)
def test_submit_case(line, tmp_path):
    case = json.loads(line.replace("@DIR@", tmp_path.as_posix()))
    if case["id"] in OF_PLAIN_LISTS:
        case = json.loads(json.dumps(case).replace(".csv", ".txt"))
    for name, text in case["files"].items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(text.encode())
    for name in case.get("executable_files", []):
        (tmp_path / name).chmod(0o755)
    if "error" in case["expect"]:
        with pytest.raises(SubmitError) as refusal:
            dry_run(case, tmp_path)
        assert re.fullmatch(r"job\.sub:\d+: .+\. [A-Z].+[.?]", str(refusal.value))
    else:
        jobs, expected = dry_run(case, tmp_path).jobs, case["expect"]["jobs"]
        assert len(jobs) == len(expected)
        for job, attributes in zip(jobs, expected, strict=True):
            assert {name: observe(job, name) for name in attributes} == attributes
