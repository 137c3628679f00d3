"""The configuration, and the version."""

import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache

from ...classad.vocabulary import AdType
from ...config import Config, load_config
from ...config.home import read_roles
from ...config.knob import TABLE
from ...config.version import CONDOR_VERSION, HTCONDOR_VERSION, condor_platform
from .._errors import PoolError
from .._pool import Pool
from ._errors import as_htcondor_errors, unsupported


@cache
def configuration() -> Config:
    with as_htcondor_errors():
        return load_config()


def reload_config() -> None:
    """Makes `param` read the configuration again."""
    configuration.cache_clear()


def version() -> str:
    """The HTCondor release whose languages pycondor follows, and then its own, as `condor_version` prints."""
    return CONDOR_VERSION


def platform() -> str:
    """This machine's processor and system, as `condor_version` prints."""
    return condor_platform()


def _manager(config: Config) -> str | None:
    """A node that has joined a pool needs no CONDOR_HOST, so the pool is asked."""
    if named := config.text("CONDOR_HOST"):
        return named
    if read_roles(config.home_name) is None:
        return config.text("FULL_HOSTNAME")
    with suppress(PoolError):
        for ad in Pool(config.home_name).ads(AdType.COLLECTOR, attributes=["Machine"]):
            return str(ad["Machine"])
    return None


def _commands_folder(config: Config) -> str | None:
    found = shutil.which("condor_submit")
    return found and os.path.dirname(found)


# What HTCondor always has and scripts read, for the names that the configuration does not set.
_USUAL: dict[str, Callable[[Config], str | None]] = {
    "BIN": _commands_folder,
    "SBIN": _commands_folder,
    "COLLECTOR_HOST": _manager,
    "CONDOR_HOST": _manager,
    "CONDOR_VERSION": lambda config: ".".join(map(str, HTCONDOR_VERSION)),
    "LOCAL_DIR": lambda config: config.home_name,
}


def _text(name: str) -> str | None:
    config, usual = configuration(), _USUAL.get(name.upper())
    return config.text(name) or (usual(config) if usual else None)


class _Param(Mapping[str, str | int | float | bool]):
    """The expanded values that are not empty. A knob that takes a number or a boolean gives one."""

    def __getitem__(self, key: str) -> str | int | float | bool:
        if not isinstance(key, str):
            raise TypeError(f"a knob's name must be a str, not {type(key).__name__}")
        with as_htcondor_errors():
            text = _text(key)
            if text is None:
                raise KeyError(key)
            knob = TABLE.get(key.upper())
            value = configuration()[knob] if knob else text
        if text.isdigit() and (isinstance(value, float) or key.upper() == "DETECTED_CPUS"):
            return int(text)
        return value if isinstance(value, int | float) else text

    def __iter__(self) -> Iterator[str]:
        with as_htcondor_errors():
            names = {name.upper(): name for name in [*_USUAL, *configuration().names()]}
            return iter([name for name in names.values() if _text(name)])

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __setitem__(self, key: str, value: str) -> None:
        raise unsupported(f"setting param[{key!r}] (set the environment variable _CONDOR_{key} instead)")


param = _Param()
