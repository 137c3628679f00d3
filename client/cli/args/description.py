"""Reading what to submit from a command line: a submit file, or a command after `--`."""

import os
import re
import stat
import sys

from ....config import knobs
from ....config.reading import read_standard_input
from ....config.submit.after_rules import ATTRIBUTES, job_list
from ....config.submit.commands import BY_SPELLING
from ..._description import Description
from ..._display.terminal import is_piped_shim, say_on_stderr
from ..._jobs.selection import parse_selector
from ..._pool import Pool
from .flags import Flag, Options, UsageError, as_usage_errors
from .given_file import Kind, kind_of, script_command

_ASSIGNMENT = re.compile(r"\+?[A-Za-z_][\w.]*\s*=")
_WHOLE_QUEUE = r"(?is)[0-9]+|.*\b(in|from|matching)\s+\S.*"
_ITEMS_FROM_STDIN = r"(?i)\bfrom\s*(\[[^]]*\])?\s*-\s*$"
_SETTINGS_BY_FLAG = {"disable": "skip_filechecks=true", "factory": f"max_materialize={2**31 - 1}"}

DESCRIPTION_ARGUMENTS = "[FILE] [NAME=VALUE]... [-- COMMAND...]"
DESCRIPTION_FLAGS = [
    Flag("append LINE", "Add a line just before each `queue`, so that it wins.", also=["a"], repeats=True),
    Flag("queue ARGUMENTS...", "Supply the `queue` statement, for a command or a file that has none."),
    Flag("batch-name NAME", "The name under which `pycondor q` groups the jobs."),
    Flag("after JOBS", "Start when these clusters, jobs or batches have succeeded.", repeats=True),
    Flag("after-any JOBS", "Start when they have ended, in any way.", also=["afterany"], repeats=True),
    Flag("file FILE", "The submit file, if its name could be taken for something else."),
]


class Request:
    """A command line's words, sorted into NAME=VALUE settings, files, and the command if there is one."""

    def __init__(self, options: Options) -> None:
        self._options, self.command = options, options.command
        if self.command and _is_only_end_of_flags(self.command):
            self.command = None
        words = options.words[: len(options.words) - len(self.command or ())]
        queue, late_settings = _without_settings(options.values("queue"))
        self.settings = [*filter(_is_assignment, words), *late_settings]
        self.files = [word for word in words if word not in self.settings] + options.values("file")
        self.settings[:0] = [line for flag, line in _SETTINGS_BY_FLAG.items() if flag in options]
        self.queue = " ".join(queue) if queue else None
        if self.command is not None and self.files:
            raise UsageError(
                f"{self.files[0]!r} comes before the `--`, and is not NAME=VALUE. "
                "Give either a submit file or a command."
            )
        if self.command is not None and not (self.command and self.command[0]):
            raise UsageError("no program follows the `--`. Name one, as in `-- gzip a.dat`.")
        self.kind = kind_of(self.files[0]) if self.files else None
        for name in options.values("batch-name"):
            if not _can_select(name) and not is_piped_shim():
                say_on_stderr(
                    f"WARNING: commands will not take {name[:80]!r} for a batch's name, so use the "
                    'cluster. Next time, start it with a letter, and leave out =<>!&|".'
                )

    def take_script_as_command(self) -> None:
        """The words after the script are then its arguments."""
        self.command, self.files = [*script_command(self.files[0]), *self.files[1:]], []

    @property
    def appended_lines(self) -> list[str]:
        options = self._options
        lines = [
            *options.values("append"),
            *(f"batch_name = {name}" for name in options.values("batch-name")),
        ]
        for command, attribute in ATTRIBUTES.items():
            flag = command.replace("_", "-")
            try:
                listed = ",".join(map(job_list, options.values(flag)))
            except ValueError as error:
                raise UsageError(f"the value of -{flag} {error}") from None
            # As an attribute, because a file may have a macro of the command's name.
            lines += [f'MY.{attribute} = "{job_list(listed)}"'] if listed else []
        return lines

    @property
    def has_unclaimed_stdin(self) -> bool:
        """Whether standard input is a pipe or a file with contents, and nothing else is to be read."""
        lines = [*self.settings, *self._options.values("append")]
        names = (line.partition("=")[0].strip().lower() for line in lines)
        if any(name in BY_SPELLING and BY_SPELLING[name].name == "input" for name in names):
            return False
        if any(re.search(_ITEMS_FROM_STDIN, line) for line in (self.queue or "", *lines)):
            return False
        try:
            status = os.fstat(sys.stdin.fileno())
        except (AttributeError, OSError, ValueError):  # It is closed.
            return False
        return status.st_size > 0 if stat.S_ISREG(status.st_mode) else not stat.S_ISCHR(status.st_mode)

    def description(self) -> Description:
        """With no file, or `-`, the description is on stdin, unless that is an interactive job's."""
        files, before, append, queue = self.files, self.settings, self.appended_lines, self.queue
        is_interactive = "interactive" in self._options
        if self.command is not None:
            if is_interactive:
                raise UsageError("-interactive opens a shell. For a command, use `pycondor run -- COMMAND`.")
            pairs = (setting.partition("=") for setting in before)
            commands = {name.strip(): value for name, _, value in pairs}
            with as_usage_errors():
                return Description.from_command(self.command, commands, append=append, queue=queue)
        self._check_is_one_submit_file()
        if is_interactive and files == ["-"]:
            raise UsageError("-interactive needs stdin for the shell. Name a submit file, or none.")
        if is_interactive and not files and (usual := Pool()._node.config()[knobs.INTERACTIVE_SUBMIT_FILE]):
            files, before, append = [str(usual)], [], before + append  # It has only defaults.
        if files and files != ["-"]:
            return Description.from_file(files[0], before=before, append=append, queue=queue)
        if not is_interactive and sys.stdin is not None and (files or not sys.stdin.isatty()):
            text = read_standard_input("stdin")
            return Description.from_text(text, name="stdin", before=before, append=append, queue=queue)
        if is_interactive or (before and queue is not None):
            return Description.from_text(
                "", name="the command line", before=before, append=append, queue=queue
            )
        raise UsageError(
            "name a submit file, such as job.sub, or `-` to type one in, or a command after `--`."
        )

    def _check_is_one_submit_file(self) -> None:
        if not self.files or self.files == ["-"]:
            return
        first, *others = self.files
        if self.kind is Kind.DAG:
            raise UsageError(f"{first} is a DAG. Use `pycondor submit-dag {first}`.")
        if self.kind is Kind.SCRIPT:
            command = " ".join([*script_command(first), *others])
            raise UsageError(f"{first} is a program, not a submit file. Use `pycondor submit -- {command}`.")
        if not os.path.lexists(first):
            import shutil  # It is slow to import.

            if shutil.which(first):
                raise UsageError(
                    f"there is no submit file {first!r}. To run that program, put `--` before its name."
                )
        if others:
            raise UsageError(
                f"{first!r} and {others[0]!r} are both taken for submit files. Submit one at a time."
            )


def _can_select(batch_name: str) -> bool:
    try:
        return isinstance(parse_selector(batch_name), str) and not batch_name.startswith("-")
    except ValueError:
        return not batch_name


def _is_assignment(word: str) -> bool:
    return bool(_ASSIGNMENT.match(word)) and not os.path.isfile(word)


def _without_settings(words: list[str]) -> tuple[list[str], list[str]]:
    """Parts the words after `-queue` into its statement, and the NAME=VALUE words that follow that.

    In `-queue x in a=1 b=2` they are items, unless they name a submit command.
    """
    is_whole = bool(words and re.fullmatch(_WHOLE_QUEUE, words[0]))
    end = len(words)
    while end > 1 and _is_assignment(last := words[end - 1]):
        name = last.partition("=")[0].strip().lower()
        if not (is_whole or name in BY_SPELLING or name.startswith(("+", "my.", "request_"))):
            break
        end -= 1
    return words[:end], words[end:]


def _is_only_end_of_flags(words: list[str]) -> bool:
    """As in `submit -- -odd.sub`."""
    return words[0].endswith((".sub", ".submit", ".dag")) and kind_of(words[0]) is not Kind.SCRIPT
