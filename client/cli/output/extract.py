"""`history -extract`: saving jobs in the form of HTCondor's history files."""

from ....classad import ClassAd
from ....classad.printing import format_long
from ..._display.table import whole
from .listing import Form


class Extract(Form):
    """The file has the earliest job first. It is written only when all have been read."""

    def __init__(self, path: str, *, is_latest_first: bool) -> None:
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
