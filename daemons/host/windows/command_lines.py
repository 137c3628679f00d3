"""The one line of text from which a batch file gets its arguments."""

import re
from collections.abc import Sequence

BATCH_LIMIT = 8000  # cmd.exe takes 8,191 characters.
_PLAIN_FOR_BATCH = re.compile(r"[\w#$*+\-./:?@\\]+")


def batch_line(words: Sequence[str]) -> str:
    """For cmd.exe to expand from a variable, which it does once only, so that `%` stays as it is.

    The script can pass it on whole with `%*`. Raises ValueError for what no quoting can protect.
    """
    if any(re.search("[\r\n\0]", word) for word in words):
        raise ValueError("a batch file's arguments cannot hold a line break")
    line = " ".join([f'"{words[0]}"', *map(_quoted_for_batch, words[1:])])
    if len(line) > BATCH_LIMIT:
        raise ValueError(f"a batch file's path and arguments can have only {BATCH_LIMIT} characters")
    return line


def _quoted_for_batch(word: str) -> str:
    if _PLAIN_FOR_BATCH.fullmatch(word):
        return word
    # A quote is doubled: after a backslash it would end cmd.exe's quoting, and let `&` through.
    return '"' + re.sub(r'(\\+)(?="|\Z)', r"\1\1", word).replace('"', '""') + '"'
