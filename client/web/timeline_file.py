"""The file in which the timeline outlasts a restart of the server."""

import base64
import contextlib
import json
import os
import zlib
from pathlib import Path
from typing import Any

from ...config.home import read_versioned
from ...protocol.util.files import write_whole
from ...protocol.util.private_folders import ensure_private_folder
from .timeline import MOST_SAMPLES, RESOURCES, UNKNOWN, Sample, Samples
from .token import own_folder

FORMAT = 1
MOST_MACHINES = 5000
_LARGEST_NUMBER = 10**12  # The sum of larger ones could be infinite, which no browser reads.


def usual_timeline_file(home: Path) -> Path:
    folder = own_folder(home)
    # A user's own home may have a pool too, with a timeline of its own.
    suffix = "" if folder == home else f"-{zlib.crc32(os.fsencode(home)):08x}"
    return folder / "web" / f"timeline{suffix}.json"


def load(path: Path) -> Samples:
    """Gives none from a file that is missing or damaged.

    Raises ConfigError if it cannot be read, or has a later format.
    """
    with contextlib.suppress(LookupError, TypeError, ValueError, AttributeError, OverflowError, zlib.error):
        return _decode(read_versioned(path, FORMAT) or {})
    return Samples()


def save(path: Path, samples: Samples) -> None:
    """Of too many machines, it keeps those that were seen last. Raises OSError."""
    last_seen = {name: len(series[0].rstrip(bytes([UNKNOWN]))) for name, series in samples.percents.items()}
    names = sorted(last_seen, key=lambda name: -last_seen[name])[:MOST_MACHINES]
    fields = {
        "format": FORMAT,
        "times": [round(time, 1) for time in samples.times],
        "pool": samples.of_pool,
        "machines": {name: list(map(_pack, samples.percents[name])) for name in names},
    }
    ensure_private_folder(path.parent, parents=True)
    suffix = f".{os.getpid()}"  # Two servers may share a home.
    try:
        write_whole(path, json.dumps(fields, separators=(",", ":")), 0o600, suffix=suffix)
    finally:
        path.with_name(path.name + suffix).unlink(missing_ok=True)


def _decode(fields: dict[str, Any]) -> Samples:
    samples = Samples(
        times=sorted(map(_number, fields["times"])),
        of_pool=[None if each is None else Sample(*map(_number, each)) for each in fields["pool"]],
        percents={name: list(map(_unpack, series)) for name, series in fields["machines"].items()},
    )
    count = len(samples.times)
    if len(samples.of_pool) != count or any(
        list(map(len, series)) != [count] * len(RESOURCES) for series in samples.percents.values()
    ):
        raise ValueError("its lists differ in length")
    return samples


def _number(value: float) -> float:
    if not 0 <= value < _LARGEST_NUMBER:
        raise ValueError("it is no time or count")
    return value


def _pack(percents: bytearray) -> str:
    return base64.b64encode(zlib.compress(percents, 1)).decode()


def _unpack(packed: str) -> bytearray:
    return bytearray(zlib.decompressobj().decompress(base64.b64decode(packed), MOST_SAMPLES))
