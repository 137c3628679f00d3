"""What the ads of jobs and slots say about `python_environment`."""

import re
from typing import NamedTuple

from .ad import ClassAd
from .expr import Expr
from .matching import bare_name, conjuncts
from .printing import format_value
from .vocabulary import PYTHON_ARCHIVES, PYTHON_REQUIREMENTS

CURRENT = "current"
# In a slot's ad.
VERSIONS, PROGRAMS = "PythonVersions", "PythonPrograms"  # Lists in the same order.
GLIBC = "GlibcVersion"  # 236 for 2.36, and 0 on Windows or with another C library.

DIGEST = "[0-9a-f]{64}"
_TARGET = rf"(\w+)/(\w+)/(3\.[0-9]{{1,3}})/([0-9]{{1,4}})/({DIGEST}(?:\+{DIGEST})*)"
_CONDITION = r'OpSys == "(\w+)" && \S+ == "(\w+)" && member\("([0-9.]+)"[^()]*\)(?: && \S+ >= ([0-9]{1,4}))?'


class Target(NamedTuple):
    """A job's environment as it was built for one kind of machine."""

    opsys: str
    arch: str
    version: str  # Python's, such as 3.11.
    glibc: int  # The oldest that will do.
    archives: tuple[str, ...]  # Their digests, in the order of the import path.

    def __str__(self) -> str:
        return f"{self.opsys}/{self.arch}/{self.version}/{self.glibc}/{'+'.join(self.archives)}"

    @property
    def title(self) -> str:
        library = f" with glibc {self.glibc // 100}.{self.glibc % 100} or later" if self.glibc else ""
        return f"Python {self.version} on {self.opsys} {self.arch}{library}"

    @property
    def condition(self) -> str:
        """What is true of a slot that can use it."""
        clauses = [f'TARGET.OpSys == "{self.opsys}"', f'TARGET.Arch == "{self.arch}"']
        clauses.append(f'member("{self.version}", TARGET.{VERSIONS})')
        return " && ".join(clauses + [f"TARGET.{GLIBC} >= {self.glibc}"] * bool(self.glibc))

    def suits(self, slot: ClassAd) -> bool:
        return Expr.parse(self.condition).evaluate(ClassAd(), slot) is True


def parse_targets(text: object) -> list[Target]:
    """Reads targets that commas part. Raises ValueError."""
    targets = []
    for part in str(text).split(","):
        if not (match := re.fullmatch(_TARGET, part, re.ASCII)):
            raise ValueError(f"the job's {PYTHON_ARCHIVES} is not as `pycondor submit` writes it")
        targets.append(Target(match[1], match[2], match[3], int(match[4]), tuple(match[5].split("+"))))
    return targets


def with_python_clause(requirements: object) -> object:
    """A job's Requirements, such that it matches only machines that can use its environment."""
    if isinstance(requirements, Expr) and PYTHON_REQUIREMENTS in map(bare_name, conjuncts(requirements)):
        return requirements
    return Expr.parse(f"({format_value(requirements)}) && MY.{PYTHON_REQUIREMENTS}")


def titles_in(requirements: object) -> list[str]:
    """Describes the targets whose conditions these are. A match sees only those, and not the archives."""
    found = re.findall(_CONDITION, str(requirements))
    return [Target(opsys, arch, version, int(glibc or 0), ()).title for opsys, arch, version, glibc in found]


def targets_of(job: ClassAd) -> list[Target]:
    """In the order in which a machine tries them. Raises ValueError."""
    text = job.get(PYTHON_ARCHIVES)
    return parse_targets(text) if isinstance(text, str) else []


def archives_of(job: ClassAd) -> set[str]:
    """Raises ValueError."""
    return {digest for target in targets_of(job) for digest in target.archives}
