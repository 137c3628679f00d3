"""`pycondor doctor`"""

import dataclasses
import json
import textwrap

from .._pool import Pool
from .._results import Finding
from .flags import Command, Flag, Options
from .terminal import Style, columns, on_terminal, one_line, paint, say, write, write_styled

_STYLES = {"ok": Style.GREEN, "warning": Style.YELLOW, "failed": Style.RED, "skipped": Style.DIM}
_STATUS_WIDTH, _STEP_WIDTH = 9, 15


def _doctor(options: Options) -> int:
    findings = Pool().doctor(options.words)
    failed = list(dict.fromkeys(each.step for each in findings if each.status == "failed"))
    if "json" in options:
        write(json.dumps(list(map(dataclasses.asdict, findings)), indent=2) + "\n")
    else:
        write_styled("".join(map(_shown, findings)) + "\n")
        say(f"Failed: {', '.join(failed)}." if failed else "Nothing failed.")
    return 1 if failed else 0


def _shown(finding: Finding) -> str:
    margin, lines = _STATUS_WIDTH + _STEP_WIDTH, []
    for text in map(one_line, (finding.detail, *[f"Fix: {finding.fix}"] * bool(finding.fix))):
        width = max(columns() - margin, 40) if on_terminal() else len(text)
        lines += textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)
    status = finding.status.upper() if finding.status == "failed" else finding.status
    heading = paint(status.ljust(_STATUS_WIDTH), _STYLES[finding.status]) + finding.step.ljust(_STEP_WIDTH)
    return heading + f"\n{' ' * margin}".join(lines) + "\n"


DOCTOR = Command(
    "doctor",
    _doctor,
    arguments="[MACHINE]...",
    about="The steps are configuration, name look-up, port, token, authorisation, daemons, route, jobs, "
    "folders and clock. It changes nothing, needs no running master, and exits 0 only if nothing failed. "
    "With MACHINE, it tries that peer only.",
    flags=[Flag("json", "Print the findings as a JSON array.")],
    examples=["", "worker7"],
)
