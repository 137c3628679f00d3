"""`pycondor doctor`"""

import textwrap
import time

from ..._admin_results import Finding
from ..._display.terminal import (
    Style,
    columns,
    on_terminal,
    one_line,
    paint,
    say,
    say_on_stderr,
    write,
    write_styled,
)
from ..._pool import Pool
from ..args.flags import Flag, Options, Subcommand
from ..interruptions import Interrupted, on_interruption
from ..output.records import write_json

_STYLES = {"ok": Style.GREEN, "warning": Style.YELLOW, "failed": Style.RED, "skipped": Style.DIM}
_STATUS_WIDTH, _STEP_WIDTH = 9, 15
_NOT_ALL_RAN = 2
_CLEARING_UP_S = 10.0


def _doctor(options: Options) -> int:
    if "self-test" in options:
        return _self_test(options)
    findings = Pool().doctor(options.words)
    failed = _steps(findings, "failed")
    if "json" in options:
        write_json(findings)
    else:
        write_styled("".join(map(_shown, findings)) + "\n")
        say(f"Failed: {', '.join(failed)}." if failed else "Nothing failed.")
    return 1 if failed else 0


def _self_test(options: Options) -> int:
    clears_up_until = 0.0

    def interrupt(number: int) -> None:
        nonlocal clears_up_until
        if time.monotonic() < clears_up_until:  # A second Ctrl-C would cut that short.
            return
        clears_up_until = time.monotonic() + _CLEARING_UP_S
        say_on_stderr("Interrupted. Removing the self-test's job and files.")
        raise Interrupted(number)

    on_interruption(interrupt)
    show = None if "json" in options else lambda finding: write_styled(_shown(finding))
    try:
        findings = Pool().self_test(options.words, progress=show)
    except Interrupted as interrupted:
        return interrupted.exit_status
    failed, skipped = _steps(findings, "failed"), _steps(findings, "skipped")
    if "json" in options:
        write_json(findings)
    else:
        lists = (("Failed", failed), ("Could not run", skipped))
        summary = " ".join(f"{heading}: {', '.join(steps)}." for heading, steps in lists if steps)
        write("\n")
        say(summary or "Every check passed.")
    return 1 if failed else _NOT_ALL_RAN if skipped else 0


def _steps(findings: list[Finding], status: str) -> list[str]:
    return list(dict.fromkeys(each.step for each in findings if each.status == status))


def _shown(finding: Finding) -> str:
    margin, lines = _STATUS_WIDTH + _STEP_WIDTH, []
    for text in map(one_line, (finding.detail, *[f"Fix: {finding.fix}"] * bool(finding.fix))):
        width = max(columns() - margin, 40) if on_terminal() else len(text)
        lines += textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)
    status = finding.status.upper() if finding.status == "failed" else finding.status
    heading = paint(status.ljust(_STATUS_WIDTH), _STYLES[finding.status]) + finding.step.ljust(_STEP_WIDTH)
    return heading + f"\n{' ' * margin}".join(lines) + "\n"


DOCTOR = Subcommand(
    "doctor",
    _doctor,
    arguments="[MACHINE]...",
    about="The steps are configuration, name look-up, port, token, authorisation, daemons, route, jobs, "
    "folders and clock. It changes nothing, needs no running master, and exits 0 only if nothing failed. "
    "With MACHINE, it tries that peer only.",
    flags=[
        Flag(
            "self-test",
            "Instead, run a few real jobs through this node or MACHINE: files, limits, and a checkpoint on "
            "eviction. Exits 1 if a check failed, and otherwise 2 if one could not run.",
        ),
        Flag("json", "Print the findings as a JSON array."),
    ],
    examples=["", "worker7", "-self-test"],
)
