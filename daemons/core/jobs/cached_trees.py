"""How a starter and its startd share a folder in the cache, such as an unpacked Python environment.

Beside the folder lies an empty file, its *mark*, whose name has the folder's size and says whether it is in
use. The starter renames an idle mark to use the folder, and the startd deletes one to evict the folder. Only
one of the two can succeed.
"""

import re
from typing import NamedTuple

_MARK = re.compile(r"(?s)(.*\.tree)\.([0-9]{1,15})\.(idle|busy)")
ENDING = ".tree"


class Mark(NamedTuple):
    folder: str  # Its path has the ENDING.
    size_kib: int
    is_busy: bool

    @property
    def path(self) -> str:
        return f"{self.folder}.{self.size_kib}.{'busy' if self.is_busy else 'idle'}"


def mark_at(path: str) -> Mark | None:
    match = _MARK.fullmatch(path)
    return Mark(match[1], int(match[2]), match[3] == "busy") if match else None
