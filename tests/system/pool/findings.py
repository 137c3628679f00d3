"""Running `pycondor doctor` on a node."""

import json

STEPS = [
    "configuration",
    "name look-up",
    "port",
    "token",
    "authorisation",
    "daemons",
    "route",
    "jobs",
    "folders",
    "clock",
]


def findings(node, *words):
    """What each step says, and which failed."""
    ran = node.command("pycondor", "doctor", "-json", *words)
    listed, said = json.loads(ran.stdout), dict.fromkeys(STEPS, "")
    for each in listed:
        said[each["step"]] += f"{each['status']}: {each['detail']} {each['fix']}\n"
    failed = {each["step"] for each in listed if each["status"] == "failed"}
    assert all(each["fix"] for each in listed if each["status"] == "failed")
    assert (ran.returncode, ran.stderr) == (bool(failed), "") and all(said.values())
    return said, failed


def add_setting(node, line):
    with open(node.home / "condor_config", "a") as file:
        file.write(line + "\n")
