"""`re.compile` for the modules that commands load. Compiling all their patterns would take 8 ms."""

import re
from typing import Any, AnyStr, cast


def compile(pattern: AnyStr, flags: int = 0) -> re.Pattern[AnyStr]:
    """Gives a pattern that is compiled at its first use. Call its methods: `re`'s functions refuse it."""
    return cast("re.Pattern[AnyStr]", _LazyPattern(pattern, flags))


class _LazyPattern:
    def __init__(self, pattern: Any, flags: int) -> None:
        self._pattern, self._flags = pattern, flags

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(re.compile(self._pattern, self._flags), name)
        setattr(self, name, attribute)  # Later calls go straight to the compiled pattern.
        return attribute
