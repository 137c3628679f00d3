"""A job's `cron_minute` and its kin, which say when it may start, in the submit node's time zone."""

import datetime
import re

# Each attribute, and the least and greatest of its values.
FIELDS = {
    "CronMinute": (0, 59),
    "CronHour": (0, 23),
    "CronDayOfMonth": (1, 31),
    "CronMonth": (1, 12),
    "CronDayOfWeek": (0, 7),
}
_MOST_DAYS = 8 * 366  # From one 29 February to the next.


def parse_field(name: str, text: str) -> list[int]:
    """Gives the values that it allows, in order. Raises ValueError."""
    least, most = FIELDS[name]
    values: set[int] = set()
    for part in text.split(","):
        match = re.fullmatch(
            r"\s*(?:\*|([0-9]{1,4})(?:\s*-\s*([0-9]{1,4}))?)\s*(?:/\s*([0-9]{1,4})\s*)?", part
        )
        if match:
            first = int(match[1] or least)
            last = int(match[2] or (most if match[3] or not match[1] else first))
        if not match or not least <= first <= last <= most or not int(match[3] or 1):
            raise ValueError(
                f"takes numbers from {least} to {most}, as in *, */2, {least}-3 or {least},{most}"
            )
        values.update(range(first, last + 1, int(match[3] or 1)))
    return sorted(values)


def next_start(fields: dict[str, str], after: float) -> int:
    """Gives the first whole minute after that time that the fields allow. Raises ValueError."""
    texts = {name: fields.get(name, "*").strip() for name in FIELDS}
    minutes, hours, days, months, weekdays = (parse_field(*each) for each in texts.items())
    # As in cron, a day of the month and a day of the week are alternatives if both are given.
    is_either = texts["CronDayOfMonth"] != "*" and texts["CronDayOfWeek"] != "*"
    today = datetime.date.fromtimestamp(after)
    for day in (today + datetime.timedelta(count) for count in range(_MOST_DAYS)):
        fits = day.day in days, day.isoweekday() % 7 in (each % 7 for each in weekdays)
        if day.month in months and (any(fits) if is_either else all(fits)):
            for hour in hours:
                for minute in minutes:
                    if (
                        start := datetime.datetime.combine(day, datetime.time(hour, minute)).timestamp()
                    ) > after:
                        return int(start)
    raise ValueError("cron_day_of_month and cron_month name no day that exists")
