"""`pycondor run-shell`, which is `condor_run`: `run --` for a shell's command line."""

import os

from ....classad.printing import quote
from ....config.host import IS_WINDOWS
from ..args.flags import Flag, Options, Subcommand, UsageError
from .run import RUN


def _run_shell(options: Options) -> int:
    if not (line := " ".join(options.words)).strip():
        raise UsageError("give a command line in quotes, as in `condor_run 'sort big.txt | head'`.")
    settings = [f"input={os.devnull}", *(f"universe={name}" for name in options.values("universe"))]
    if requirements := _requirements():
        settings.append(f"requirements={requirements}")
    appended = [f"-append={each}" for each in options.values("append")]
    shell = ["cmd", "/c"] if IS_WINDOWS else [os.environ.get("SHELL") or "/bin/sh", "-c"]
    # The line is the shell's alone, even where it has the name of a macro or of a machine's attribute.
    literal = line.replace("$$(", "$$(DOLLARDOLLAR)(").replace("$", "$(DOLLAR)")
    return RUN.run(RUN.parse([*settings, *appended, "--", *shell, literal]))


def _requirements() -> str:
    clauses = [f"({own})"] if (own := os.environ.get("CONDOR_REQUIREMENTS")) else []
    for name in ("Arch", "OpSys"):
        if wanted := os.environ.get(f"CONDOR_{name.upper()}"):
            clauses.append(f"TARGET.{name} == {quote(wanted)}")
    return " && ".join(clauses)


RUN_SHELL = Subcommand(
    "run-shell",
    _run_shell,
    arguments="LINE...",
    about="Your SHELL runs the line, with no input. Its output comes here, and so does its exit status. "
    "CONDOR_REQUIREMENTS, CONDOR_ARCH and CONDOR_OPSYS in the environment choose the machine.",
    flags=[
        Flag("universe NAME", "The job's universe."),
        Flag("append LINE", "Add a submit command.", also=["a"], repeats=True),
        Flag("getenv", "Give the job your environment. This is the default."),
    ],
    examples=["'sort big.txt | head'", "-a request_memory=4GB 'make -j1 > make.log'"],
    flags_come_first=True,
)
