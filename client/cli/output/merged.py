"""`status -merge`: which ads are only in the pool, which are also in a file, and which are only there."""

from collections.abc import Callable, Hashable

from ....classad import ClassAd
from ..._display.terminal import one_line


def merged(
    queried: list[ClassAd],
    filed: list[ClassAd],
    key: Callable[[ClassAd], Hashable],
    shown: Callable[[list[ClassAd]], str],
    *,
    path: str,
    is_json: bool,
) -> str:
    """The banners and the keys are HTCondor's, as scripts look for them."""
    in_query, in_file, name = set(map(key, queried)), set(map(key, filed)), one_line(path)
    parts = [
        ("query-only", "only in the query", [ad for ad in queried if key(ad) not in in_file]),
        ("both", f"in both the query and in '{name}'", [ad for ad in queried if key(ad) in in_file]),
        ("file-only", f"only in '{name}'", [ad for ad in filed if key(ad) not in in_query]),
    ]
    if is_json:
        return "{\n" + ",\n".join(f'"{label}": {shown(ads)}' for label, _, ads in parts) + "}\n"
    return "\n".join(f"The following ads were found {where}:\n{shown(ads)}" for _, where, ads in parts if ads)
