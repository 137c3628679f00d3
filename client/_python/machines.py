"""The kinds of machine that an environment is built for."""

import sys
from typing import Any, NamedTuple

from ...classad import ClassAd, Expr
from ...classad.matching import conjuncts, is_true, references
from ...classad.python_environment import GLIBC, VERSIONS, Target
from ...classad.vocabulary import AdType
from ...classad.wire import from_listing
from ...config.host import FACTS, glibc_version
from ...protocol.commands.collector import QueryAds
from ...protocol.identity import Service
from .._rpc.connect import LocalNode

_PLATFORM = (
    *("OpSys", "Arch", "OpSysAndVer", "OpSysName", "OpSysShortName", "OpSysLongName", "OpSysLegacy"),
    *("OpSysVer", "OpSysMajorVer", GLIBC, VERSIONS),
)
_PLATFORM_KEYS = frozenset(map(str.lower, _PLATFORM))
_USUAL_GLIBC = 228
OWN_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"
_QUERY = QueryAds(
    AdType.MACHINE, Expr.parse(f"DynamicSlot =!= true && isList({VERSIONS})"), projection=list(_PLATFORM)
)


class Platform(NamedTuple):
    opsys: str
    arch: str
    glibc: int

    def can_use(self, target: Target) -> bool:
        return (self.opsys, self.arch) == (target.opsys, target.arch) and self.glibc >= target.glibc


class Machine(NamedTuple):
    platform: Platform
    versions: tuple[str, ...]


async def describe_slots(node: LocalNode) -> list[ClassAd]:
    """Gives the platform and the Pythons of each kind of slot in the pool. Raises PoolError."""
    slots: dict[str, ClassAd] = {}

    def note(item: Any) -> None:
        slots.update((repr([ad.get(name) for name in _PLATFORM]), ad) for ad in from_listing(item))

    await node.call(Service.MASTER, _QUERY, on_item=note, advice="Nothing was queued: submit again.")
    return list(slots.values())


def own_platform() -> Platform:
    return Platform(str(FACTS["OPSYS"]()), str(FACTS["ARCH"]()), glibc_version())


def version_numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")))


def platform_clauses(requirements: object) -> tuple[str, ...]:
    """Those that ask only about a machine's system. The others may hold of any machine, at some time."""
    clauses = conjuncts(requirements) if isinstance(requirements, Expr) else []
    return tuple(str(each) for each in clauses if references(each) <= _PLATFORM_KEYS)


def allowed_machines(slots: list[ClassAd], clauses: tuple[str, ...]) -> list[Machine]:
    """Each kind once."""
    condition = Expr.parse(" && ".join(f"({each})" for each in clauses) or "true")
    machines = set()
    for slot in slots:
        match [slot.get(name) for name in ("OpSys", "Arch", GLIBC, VERSIONS)]:
            case [str(opsys), str(arch), int(glibc), list(versions)] if (opsys + arch).isidentifier():
                if is_true(condition.evaluate(ClassAd(), slot)):
                    known = (each for each in map(str, versions) if each[:2] == "3." and each[2:].isdecimal())
                    machines.add(Machine(Platform(opsys, arch, glibc), tuple(known)))
    return sorted(machines)


def likely_platforms(clauses: tuple[str, ...]) -> list[Platform]:
    """For a job that no machine in the pool is known to suit: the platform that it most likely means."""
    own = own_platform()
    others = [Platform("LINUX", arch, _USUAL_GLIBC) for arch in (own.arch, "X86_64", "aarch64")]
    for each in (own, *others, Platform("WINDOWS", "X86_64", 0)):
        slot = ClassAd({"OpSys": each.opsys, "Arch": each.arch})
        if all(Expr.parse(clause).evaluate(ClassAd(), slot) is not False for clause in clauses):
            return [each]
    return [own]
