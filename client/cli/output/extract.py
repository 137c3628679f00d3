"""`history -extract`: saving jobs in the form of HTCondor's history files."""

import os

from ....classad import ClassAd
from ....classad.printing import format_long
from ..._display.table import whole
from ..args.flags import UsageError
from .listing import Form

_BANNER_START, _LONGEST_BANNER = "*** ClusterId = ", 200


class Extract(Form):
    """The file has the earliest job first. It is written only when all have been read."""

    def __init__(self, path: str, source: str | None, *, is_latest_first: bool) -> None:
        _check_overwrite(path, source)
        self._path, self._is_latest_first = path, is_latest_first
        self._jobs: list[ClassAd] = []

    def add(self, ads: list[ClassAd]) -> str:
        self._jobs += ads
        return ""

    def end(self) -> str:
        with open(self._path, "w", encoding="utf-8", errors="surrogateescape") as file:
            for job in reversed(self._jobs) if self._is_latest_first else self._jobs:
                banner = " ".join(
                    f"{name} = {whole(job, name)}" for name in ("ClusterId", "ProcId", "CompletionDate")
                )
                file.write(f"{format_long(job)}*** {banner}\n")
        return f"Wrote {len(self._jobs)} job(s) to {self._path}.\n"


def _check_overwrite(path: str, source: str | None) -> None:
    """The flag is easily taken for -file, so it replaces nothing but an earlier extract."""
    if not os.path.isfile(path) or not (size := os.path.getsize(path)):
        return
    if source is not None and os.path.exists(source) and os.path.samefile(path, source):
        raise UsageError(f"-extract would overwrite {path}, which -file reads. Name another file.")
    with open(path, "rb") as file:
        file.seek(max(size - _LONGEST_BANNER, 0))
        last_line = file.read().splitlines()[-1]
    if not last_line.startswith(_BANNER_START.encode()):
        raise UsageError(
            f"-extract would overwrite {path}, which is no earlier extract. Name another file, or delete "
            "that one. To read a file, use -file."
        )
