"""DAGs whose steps a test can watch, pause and fail, in the current folder."""

from pathlib import Path

from tests.pool.harness import lines

# A step signs its name, waits while NAME.stop is there, and takes its exit code from NAME.codes.
STEP = """#!/bin/sh
cd {folder}
echo "$*" >> signs
while [ -e "$1.stop" ]; do sleep 0.02; done
code=$(head -1 "$1.codes" 2>/dev/null); sed -i 1d "$1.codes" 2>/dev/null
exit ${{code:-0}}
"""


def write_step_files():
    Path("step").write_text(STEP.format(folder=Path.cwd()))
    Path("step").chmod(0o755)
    Path("step.sub").write_text(f"executable = {Path.cwd()}/step\narguments = $(JOB) $(more)\nqueue\n")


def write(*text, nodes="", name="t.dag"):
    Path(name).write_text("\n".join([*(f"JOB {each} step.sub" for each in nodes.split()), *text]))


def codes(**by_step):
    for name, values in by_step.items():
        Path(f"{name}.codes").write_text("".join(f"{each}\n" for each in values))


def signs():
    return lines(Path("signs"))


def start(cli, *flags):
    status, out, err = cli("submit-dag", *flags, "t.dag")
    assert (status, err) == (0, ""), out
    return int(out.split()[-1].rstrip("."))


def finish(pool, dag):
    pool.wait(dag, timeout_s=60)
    assert Path("t.dag.lib.err").read_text() == "" and pool.jobs() == []
    return pool.history(dag)[0]
