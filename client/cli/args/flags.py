"""HTCondor's way with flags, which argparse cannot follow.

A flag takes one dash or two, may be cut short, and may have several values, or letters after a colon.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ....classad import ClassAd

# HTCondor flags that some commands lack. They must not pass for a shortened or mistyped one of ours.
_UNSUPPORTED = {"compact", "dag", "direct", "global", "interactive", "name", "pool", "remote", "spool", "xml"}
_REFUSED_BY_ALL = {
    "addr": "Daemons are reached by name: use -name.",
    "debug": "Commands keep no log. `pycondor doctor` checks the connection, and `pycondor logs` shows a "
    "daemon's log.",
}
_MOST_SECONDS = 9e9


class UsageError(Exception):
    """A command line that cannot be carried out."""


@contextmanager
def as_usage_errors() -> Iterator[None]:
    """For a call to the API with the user's words, which it refuses with a ValueError."""
    try:
        yield
    except ValueError as error:
        raise UsageError(f"{str(error).rstrip('.')}.") from None


class Flag:
    """`spelling` is as in the help: `limit N`, `format FORMAT EXPR`, or `autoformat[:LETTERS] EXPR...`.

    `shortest` is how far it may be cut, even if other flags begin with those letters too.
    """

    def __init__(
        self, spelling: str, help: str, *, also: Sequence[str] = (), repeats: bool = False, shortest: str = ""
    ) -> None:
        first, *self.values = spelling.split()
        self.name, colon, _ = first.partition("[:")
        self.takes_letters = bool(colon)
        self.spelling, self.help, self.also, self.repeats = spelling, help, also, repeats
        self.shortest = shortest

    def begins_with(self, letters: str) -> bool:
        is_long_enough = len(letters) >= max(len(self.shortest), 1)
        return is_long_enough and any(each.startswith(letters) for each in (self.name, *self.also))

    @property
    def takes_many(self) -> bool:
        return bool(self.values) and self.values[-1].endswith("...")

    @property
    def has_optional_value(self) -> bool:
        """As `join [@FILE]` has. Left out, the value is empty."""
        return len(self.values) == 1 and self.values[0].startswith("[")


HELP_FLAG = Flag("help", "Show this help.", also=["h"])
# `rm -v 12` must not pass for a removal that went well.
VERSION_FLAG = Flag("version", "Show the version, and do nothing else.", shortest="vers")
POOL = Flag("pool HOST[:PORT]", "Go on only if HOST is the manager of this node's pool.", shortest="p")


class Options:
    """A parsed command line. A flag's letters, if it takes any, come before its values."""

    def __init__(self) -> None:
        self.words: list[str] = []
        self.command: list[str] | None = None  # What follows `--`, which is also the end of `words`.
        self.uses: dict[str, list[list[str]]] = {}
        self.target: ClassAd | None = None  # The ad of -target, once it has been read.

    def __contains__(self, name: str) -> bool:
        return name in self.uses

    def values(self, name: str) -> list[str]:
        return [value for use in self.uses.get(name, ()) for value in use]

    def value(self, name: str) -> str | None:
        return self.uses[name][0][0] if name in self.uses else None

    def letters(self, name: str) -> str:
        """What follows the colon, in every use of a flag that takes letters."""
        return "".join(use[0] for use in self.uses.get(name, ()))

    def count(self, name: str) -> int | None:
        text = self.value(name)
        if text is not None and not (text.isascii() and text.isdigit() and len(text) <= 18):
            raise UsageError(f"-{name} takes a whole number, not {text!r}.")
        return None if text is None else int(text)

    def seconds(self, name: str) -> float | None:
        """A number of seconds, or a time such as 2h or 02:00:00."""
        if (text := self.value(name)) is None:
            return None
        from ....config.durations import read_duration

        try:
            is_plain = text.isascii() and text.replace(".", "", 1).isdigit()
            seconds = float(text) if is_plain else read_duration(text)
        except ValueError as error:
            raise UsageError(f"-{name} {text} {error}") from None
        if seconds is None or seconds >= _MOST_SECONDS:
            raise UsageError(
                f"-{name} takes a number of seconds, or a time such as 90m or 02:00:00, not {text!r}."
            )
        return seconds

    def one_of(self, *names: str) -> str | None:
        """Which of these flags was given, for flags that exclude one another."""
        given = [name for name in names if name in self.uses]
        if len(given) > 1:
            raise UsageError(f"-{given[0]} and -{given[1]} cannot be used together. Choose one.")
        return given[0] if given else None


class Subcommand:
    """A shortened flag means one of the `rare_flags` only if it fits none of the `flags`.

    `refused` has HTCondor's flags that it lacks, each with the reason or the alternative.
    With `flags_come_first`, all that follows the first other word is left as it is.
    One that `is_unparsed` gets all its words as they are, unless the only one is -help or -version.
    """

    def __init__(
        self,
        name: str,
        run: Callable[[Options], int],
        *,
        arguments: str = "",
        about: str = "",
        flags: Sequence[Flag] = (),
        rare_flags: Sequence[Flag] = (),
        refused: Mapping[str, str] | None = None,
        examples: Sequence[str] = (),
        takes_negative_numbers: bool = False,
        flags_come_first: bool = False,
        is_unparsed: bool = False,
    ) -> None:
        self.name, self.run, self.arguments, self.about = name, run, arguments, about
        has_version = any(flag.name == "version" for flag in (*flags, *rare_flags))
        self._rare_flags = [*rare_flags] if has_version else [*rare_flags, VERSION_FLAG]
        self.flags, self.examples = [*flags, *self._rare_flags, HELP_FLAG], examples
        self.refused, self._is_unparsed = refused or {}, is_unparsed
        self._takes_negative_numbers, self._flags_come_first = takes_negative_numbers, flags_come_first

    def parse(self, words: Sequence[str]) -> Options:
        options, pending = Options(), list(reversed(words))
        if self._is_unparsed and [word.lstrip("-").lower() for word in words] not in (["help"], ["version"]):
            options.words = list(words)
            return options
        while pending:
            word = pending.pop()
            if word == "--":
                options.command = pending[::-1]
                options.words += options.command
                break
            if _is_flag(word) and not (self._takes_negative_numbers and word[1].isdigit()):
                self._take_flag(word, pending, options)
            elif self._flags_come_first:
                options.words = [word, *reversed(pending)]
                break
            else:
                options.words.append(word)
        if options.words and not self.arguments:
            raise UsageError(f"`pycondor {self.name}` takes no arguments, but got {options.words[0]!r}.")
        return options

    def _take_flag(self, word: str, pending: list[str], options: Options) -> None:
        head, equals, attached = word.removeprefix("-").removeprefix("-").partition("=")
        name, colon, letters = head.partition(":")
        flag = self._find(name)
        if colon and not flag.takes_letters:
            raise UsageError(f"-{flag.name} takes nothing after a colon. Remove ':{letters}'.")
        if equals and not flag.values:
            raise UsageError(f"-{flag.name} takes no value. Remove '={attached}'.")
        values = [attached] if equals else []
        if flag.takes_many:
            while pending and not _is_flag(pending[-1]):
                values.append(pending.pop())
        else:
            while pending and len(values) < len(flag.values) and not self._is_own_flag(pending[-1]):
                values.append(pending.pop())
        if not values and flag.has_optional_value:
            values = [""]
        if len(values) < len(flag.values):
            raise UsageError(f"-{flag.name} lacks a value. Write -{flag.spelling}")
        if flag.values and flag.name in options and not flag.repeats:
            raise UsageError(f"-{flag.name} was given twice. Keep one.")
        options.uses.setdefault(flag.name, []).append([letters, *values] if flag.takes_letters else values)

    def _is_own_flag(self, word: str) -> bool:
        """So that `rm -reason -all` is a missing value, while `-format -%d X` is not."""
        return _is_flag(word) and any(word.lstrip("-") in (flag.name, *flag.also) for flag in self.flags)

    def _find(self, typed: str) -> Flag:
        name = typed if typed in self.refused else typed.lower()  # -X may be refused, and -x not.
        for flag in self.flags:
            if name == flag.name or name in flag.also:
                return flag
        see_help = f"`pycondor {self.name} -help` lists its flags."
        refused = {**dict.fromkeys(_UNSUPPORTED, see_help), **_REFUSED_BY_ALL, **self.refused}
        if name not in refused and (longer := self._beginning_with(name)):
            if len(longer) == 1:
                return longer[0]
            raise UsageError(f"-{name} could be {' or '.join('-' + f.name for f in longer)}. Spell it out.")
        fitting = [each for each in (*self.refused, *_REFUSED_BY_ALL) if name and each.startswith(name)]
        if name in refused or fitting:
            whole = name if name in refused else fitting[0]
            raise UsageError(f"`pycondor {self.name}` does not support HTCondor's -{whole}. {refused[whole]}")
        from ....config.errors import closest

        match = closest(name, [spelling for f in self.flags for spelling in (f.name, *f.also)], 0.7)
        remedy = f"Did you mean -{match}?" if match else see_help
        raise UsageError(f"`pycondor {self.name}` has no flag -{name}. {remedy}")

    def _beginning_with(self, letters: str) -> list[Flag]:
        fitting = [flag for flag in self.flags if flag.begins_with(letters)]
        fitting = [flag for flag in fitting if flag not in self._rare_flags] or fitting
        return [flag for flag in fitting if flag.shortest] or fitting


def _is_flag(word: str) -> bool:
    return word.startswith("-") and word != "-"
