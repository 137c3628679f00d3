"""Printing the API's records, such as tokens and users, which are not ads."""

import dataclasses
import json
import time
from collections.abc import Iterable, Sequence
from typing import Any

from ....classad import ClassAd
from ..._display.table import Table, as_text, text_column
from ..._display.terminal import write, write_styled


def write_json(records: Iterable[Any]) -> None:
    write(json.dumps(list(map(dataclasses.asdict, records)), indent=2) + "\n")


def write_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table([text_column(heading, heading) for heading in headings], gap="  ")
    write_styled(as_text(table.lines(ClassAd(zip(headings, row, strict=True)) for row in rows)))


def moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M", time.localtime(min(seconds, 2**37)))
