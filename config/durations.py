"""Lengths of time as people write them: `90m`, `1h30m`, `02:00:00` and `1-02:00:00`."""

import re

FORMS = "Write seconds, or a time such as 90m, 2h, 1d, 1h30m, 02:00:00 or 1-02:00:00."

_DAY_S = 86400
_UNITS_S = {
    spelling: seconds
    for spellings, seconds in (
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hr hrs hour hours", 3600),
        ("d day days", _DAY_S),
        ("w week weeks", 7 * _DAY_S),
        ("y year years", 365 * _DAY_S),
    )
    for spelling in spellings.split()
}
_PART = r"([0-9]{1,9}(?:\.[0-9]{1,9})?) *([a-z]+) *"
_CLOCK = r"(?:([0-9]{1,9})[-+])?([0-9]{1,9}):([0-9]{1,2})(?::([0-9]{1,2}))?"


def read_duration(text: str) -> float | None:
    """The seconds in a time that has units or colons. None for anything else, such as a plain number.

    Raises ValueError with words that continue a sentence about the text.
    """
    text = text.strip().lower()
    if clock := re.fullmatch(_CLOCK, text):
        days, hours, minutes, seconds = clock.groups()
        if days is None and seconds is None:
            first, second = int(hours), int(minutes)
            raise ValueError(
                "could be hours and minutes, or minutes and seconds. "
                f"Write {first}h{second}m or {first}m{second}s."
            )
        if max(int(minutes), int(seconds or 0)) > 59:
            raise ValueError(f"has over 59 minutes or seconds. {FORMS}")
        return int(days or 0) * _DAY_S + int(hours) * 3600 + int(minutes) * 60 + int(seconds or 0)
    if not re.fullmatch(f"(?:{_PART}){{1,6}}", text):
        return None
    parts = [(float(number), _UNITS_S.get(unit, 0)) for number, unit in re.findall(_PART, text)]
    units = [unit for _, unit in parts]
    if not all(units) or len(set(units)) < len(units):
        raise ValueError(f"is not a length of time. {FORMS}")
    return round(sum(number * unit for number, unit in parts), 6)
