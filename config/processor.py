"""What a machine's processor can do, under HTCondor's names: `Microarch`, `has_avx2` and so on."""

import platform
import sys
from contextlib import suppress
from functools import cache

_ADVERTISED = ("avx", "avx2", "avx512_vnni", "avx512dq", "avx512f", "sse4_1", "sse4_2", "ssse3")
# What each level of x86-64 adds to the one before it, from the second on.
_LEVELS = (
    {"cx16", "lahf_lm", "popcnt", "sse4_1", "sse4_2", "ssse3"},
    {"avx", "avx2", "bmi1", "bmi2", "f16c", "fma", "abm", "movbe", "xsave"},
    {"avx512bw", "avx512cd", "avx512dq", "avx512f", "avx512vl"},
)
_WINDOWS_FEATURES = {"ssse3": 36, "sse4_1": 37, "sse4_2": 38, "avx": 39, "avx2": 40, "avx512f": 41}


def attributes_for(flags: set[str]) -> dict[str, object]:
    """As in HTCondor, a feature that is missing is undefined."""
    level = next(
        (number for number, needed in enumerate(_LEVELS, 1) if not needed <= flags), len(_LEVELS) + 1
    )
    return {"Microarch": f"x86_64-v{level}"} | {f"has_{flag}": True for flag in _ADVERTISED if flag in flags}


@cache
def processor_attributes() -> dict[str, object]:
    return attributes_for(_flags()) if platform.machine().lower() in ("x86_64", "amd64") else {}


def _flags() -> set[str]:
    if sys.platform == "win32":
        import ctypes

        is_present = ctypes.windll.kernel32.IsProcessorFeaturePresent
        flags = {flag for flag, number in _WINDOWS_FEATURES.items() if is_present(number)}
        # Windows tells of only these. The rest of the second and third levels come with their last.
        return flags.union(
            *(level for level, last in zip(_LEVELS, ("sse4_2", "avx2"), strict=False) if last in flags)
        )
    with suppress(OSError), open("/proc/cpuinfo", encoding="ascii", errors="replace") as lines:
        return next((set(line.split()) for line in lines if line.startswith("flags")), set())
    return set()
