"""Carries out statements in order: assignments, conditions, includes, templates and messages."""

import operator
import os
import re
from collections.abc import Callable, Iterable, Iterator

from .errors import SourceError, shown
from .macros import Macros, ReadRecord
from .reading import decode_lines, read_file
from .references import NAME
from .statements import Conditional, Directive, MacroAssignment, Malformed, Queue, Statement, parse_statements
from .version import HTCONDOR_VERSION

MAX_INCLUDE_DEPTH = 20
MAX_FILES = 2000

_VERSION_TEST = r"version\s*(<=|>=|==|!=|<|>)\s*([0-9]{1,9}(?:\.[0-9]{1,9}){1,2})"
_COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    ">=": operator.ge,
    ">": operator.gt,
}
_MOST_TEMPLATES, _DEEPEST_TEMPLATES = 10_000, 20
_TRUTH = {"true": True, "yes": True, "false": False, "no": False, "": False}


class Interpreter:
    def __init__(self, macros: Macros, record: ReadRecord, *, submit: bool) -> None:
        self.macros, self.record, self.submit = macros, record, submit
        self._reading: list[str] = []
        # For a submit file. From a `use` line's category, requests and place to each one's name and text.
        self.templates: Callable[[str, str, str], Iterable[tuple[str, str]]] = lambda *_: ()
        self._templates_used = 0

    def run(self, statements: list[Statement]) -> Iterator[Queue]:
        """Pauses at each queue statement, with the macros as they stand at that line."""
        pending = statements[::-1]
        while pending:
            match statement := pending.pop():
                case MacroAssignment():
                    self._assign(statement)
                case Conditional(branches):
                    for place, condition, body in branches:
                        if condition is None or self._holds(condition, place):
                            pending.extend(reversed(body))
                            break
                case Directive():
                    self._obey(statement)
                case Malformed(place, message):
                    raise SourceError(place, message)
                case Queue():
                    yield statement

    def read(self, source: str, what: str, place: str, *, is_command: bool = False) -> None:
        """Carries out a whole file, or the output of a command."""
        path = source if is_command else os.path.join(self.macros.cwd, source)
        # A file is read first, as resolving a name too long to open takes quadratic time.
        data = b"" if is_command else read_file(path, what, place)
        identity = source if is_command else os.path.realpath(path)
        if identity in self._reading:
            raise SourceError(place, f"{shown(source, 300)} ends up including itself. Remove this include.")
        if len(self._reading) > MAX_INCLUDE_DEPTH or len(self.record.files) >= MAX_FILES:
            raise SourceError(
                place,
                f"includes go more than {MAX_INCLUDE_DEPTH} deep or name over {MAX_FILES:,} files. "
                "Merge some of them.",
            )
        if is_command:
            from .program_output import read_program

            data = read_program(source, self.macros.cwd, self.macros.environ, place)
            source += " |"
        self.record.files.append(source)
        self._reading.append(identity)
        lines = decode_lines(data, source)
        self._run_included(parse_statements(lines, source, submit=self.submit))
        self._reading.pop()

    def _run_included(self, statements: list[Statement]) -> None:
        for queue in self.run(statements):
            raise SourceError(
                queue.place, "queue cannot be in an included file or a template. Move it to the submit file."
            )

    def _assign(self, assignment: MacroAssignment) -> None:
        place, name, text, joiner = assignment
        name = self.macros.expand(name, place)
        if name.startswith("+"):
            name = "MY." + name[1:]
        if not NAME.fullmatch(name):
            raise SourceError(place, f"{shown(name)} is not a name. Use letters, digits and _.")
        if joiner and self.macros.earlier_text(name.lower()):
            text = f"$({name}){joiner}{text}"
        self.macros.assign(name, text, place)

    def _obey(self, directive: Directive) -> None:
        place, keyword, options, text = directive
        if keyword == "use" and self.submit:
            self._use_submit_templates(options, text, place)
            return
        text = self.macros.expand(text, place).strip()
        if keyword == "error":
            raise SourceError(place, text or "the file stops here with an error statement.")
        if keyword == "warning":
            self.record.warnings.append(f"{place}: {text}")
        elif keyword == "include":
            self._include(options.lower().split(), text, place)
        else:
            self.use(options, text, place)

    def _use_submit_templates(self, category: str, requests: str, place: str) -> None:
        self._templates_used += 1
        if self._templates_used > _MOST_TEMPLATES or place.count(", use ") > _DEEPEST_TEMPLATES:
            message = f"there are over {_MOST_TEMPLATES:,} uses of templates, or one uses itself. Use fewer."
            raise SourceError(place.partition(", use ")[0], message)
        if requests.lstrip().startswith("$"):  # Otherwise a macro in an argument waits for each job.
            requests = self.macros.expand(requests, place)
        for name, text in self.templates(category, requests.strip(), place):
            self.record.template_places.add(origin := f"{place}, use {name}")
            self._run_included(parse_statements(text.splitlines(), origin, submit=True, numbered=False))

    def _include(self, options: list[str], source: str, place: str) -> None:
        if unknown := [word for word in options if word not in ("ifexist", "ifexists", "command", "output")]:
            raise SourceError(
                place,
                f"include {shown(unknown[0])} is not supported. "
                "Write 'include : FILE', 'include ifexist : FILE' or 'include command : PROGRAM'.",
            )
        is_command = source.endswith("|") or "command" in options or "output" in options
        is_optional = "ifexist" in options or "ifexists" in options
        source = source.removesuffix("|").strip()
        if not source and not is_optional:
            raise SourceError(place, "this include names nothing. Give a file after the colon.")
        if self._reading and not self.submit and not is_command:
            # A daemon's working folder is arbitrary, so a relative name starts from the file that has it.
            source = os.path.join(os.path.dirname(self._reading[-1]), source)
        if is_command or not is_optional or os.path.isfile(os.path.join(self.macros.cwd, source)):
            self.read(source, "the included file", place, is_command=is_command)

    def use(self, category: str, requests: str, place: str) -> None:
        from .templates import instantiate

        for title, text in instantiate(category, requests, place, self.record.warnings):
            origin = f"{place}, use {title}"
            self.record.template_places.add(origin)
            self._run_included(parse_statements(text.splitlines(), origin, submit=False, numbered=False))

    def _holds(self, condition: str, place: str) -> bool:
        text = self.macros.expand(condition, place).strip()
        negated = text.startswith("!")
        text = text.removeprefix("!").strip()
        if match := re.fullmatch(r"defined(?:\s+(.*))?", text, re.I | re.S):
            return self._is_defined(match[1] or "", "$" in condition, place) != negated
        if match := re.fullmatch(_VERSION_TEST, text, re.I):
            wanted = tuple(int(part) for part in match[2].split("."))
            return bool(_COMPARISONS[match[1]](HTCONDOR_VERSION[: len(wanted)], wanted)) != negated
        if text.lower() in _TRUTH:
            return _TRUTH[text.lower()] != negated
        if re.fullmatch(r"[-+]?[0-9]+(\.[0-9]*)?", text):
            return bool(float(text)) != negated
        raise SourceError(
            place,
            f"the condition {shown(text)} is not true or false. Use 'defined NAME', 'version >= 9.0', "
            "or a macro that gives true or false; for a comparison, put it in a macro and test $EVAL(NAME).",
        )

    def _is_defined(self, subject: str, was_expanded: bool, place: str) -> bool:
        if match := re.fullmatch(r"use\s+(\w+)\s*(?::\s*(\w+))?", subject, re.I):
            from .templates import is_template

            return is_template(match[1], match[2])
        if NAME.fullmatch(subject) and not (
            was_expanded and (subject.isdigit() or subject.lower() in _TRUTH)
        ):
            self.macros.used.add(subject.lower())
            definition = self.macros.find(subject.lower())
            return bool(definition and definition.text)
        if not was_expanded:
            raise SourceError(
                place, f"'defined' takes one name, not {shown(subject)}. Nest ifs to test more."
            )
        return bool(subject)
