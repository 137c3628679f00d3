"""A DAG file's commands, a line each, and reading their words."""

import re
from collections.abc import Iterator

from ..errors import SubmitError, shown, suggestion
from ..reading import decode_lines, read_file

_WORD = re.compile(r'\s*(?:"([^"]*)"(?!\S)|(\S+))')
_OPENING = re.compile(r"(?:JOB|NODE|FINAL|SERVICE|SUBMIT[-_]DESCRIPTION)\s+\S+\s+(\{|@=\S+)", re.I)
_INTEGER = re.compile(r"[-+]?[0-9]{1,9}")


class Line:
    def __init__(self, place: str, text: str, inline: str | None = None) -> None:
        self.place, self.inline = place, inline
        self._text, self._at = text, 0
        self.command = self.word("a command").upper()

    @property
    def has_more(self) -> bool:
        return self._at < len(self._text)

    def word(self, what: str) -> str:
        if not (found := _WORD.match(self._text, self._at)) or not (found[1] or found[2]):
            raise self.error(f"{self.command} lacks {what}. Add it.")
        self._at = found.end()
        return found[1] or found[2]

    def takes(self, *keywords: str) -> str | None:
        """The next word, if it is one of these."""
        found = _WORD.match(self._text, self._at)
        return self.word("").upper() if found and (found[2] or "").upper() in keywords else None

    def takes_integer(self, what: str) -> int | None:
        """The next word, if it is a whole number. It must not be negative."""
        found = _WORD.match(self._text, self._at)
        return self.integer(what, 0) if found and _INTEGER.fullmatch(found[2] or "") else None

    def choice(self, *keywords: str) -> str:
        listed = " or ".join(keywords)
        if keyword := self.takes(*keywords):
            return keyword
        word = self.word(listed)
        raise self.error(
            f"{self.command} cannot have {shown(word)} here. {suggestion(word, keywords, f'Write {listed}.')}"
        )

    def integer(self, what: str, least: int | None = None, most: int | None = None) -> int:
        word = self.word(what)
        if not _INTEGER.fullmatch(word):
            raise self.error(f"{what} is {shown(word)}. Write a whole number.")
        if (least is not None and int(word) < least) or (most is not None and int(word) > most):
            bounds = f"at least {least}" + ("" if most is None else f" and at most {most}")
            raise self.error(f"{what} is {word}. Write one that is {bounds}.")
        return int(word)

    def rest(self) -> str:
        rest, self._at = self._text[self._at :].strip(), len(self._text)
        return rest

    def end(self) -> None:
        if rest := self.rest():
            remedy = "Move the comment to a line of its own." if rest.startswith("#") else "Remove it."
            raise self.error(f"{self.command} has {shown(rest)} at its end. {remedy}")

    def error(self, message: str) -> SubmitError:
        return SubmitError(self.place, message)


def read_lines(path: str, name: str, named_at: str) -> Iterator[Line]:
    lines = enumerate(decode_lines(read_file(path, "the DAG file", named_at), name), 1)
    for number, text in lines:
        place, parts = f"{name}:{number}", [text.strip()]
        if not parts[0] or parts[0].startswith("#"):
            continue
        while parts[-1].endswith("\\"):
            parts[-1:] = parts[-1][:-1], next(lines, (0, ""))[1].strip()
        text, inline = "".join(parts).strip(), None
        if opening := _OPENING.fullmatch(text):
            inline, after = _read_inline(lines, opening[1], place)
            text = f"{text[: opening.start(1)]} {after}".strip()
        if text:
            yield Line(place, text, inline)


def _read_inline(lines: Iterator[tuple[int, str]], opening: str, place: str) -> tuple[str, str]:
    """The description, and the options after its end."""
    closing, body = "}" if opening == "{" else "@" + opening[2:], list[str]()
    for _, text in lines:
        first, *after = text.split(maxsplit=1) or [""]
        if first == closing:
            return "\n".join(body), "".join(after)
        body.append(text)
    raise SubmitError(place, f"this description is never closed. End it with {closing} on a line of its own.")
