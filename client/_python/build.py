"""Chooses the targets for a job's environment, and builds those that the store lacks. It blocks."""

import time
from collections.abc import Callable
from typing import Any

from ...classad import Expr
from ...classad.python_environment import parse_targets
from ...classad.vocabulary import PYTHON_ARCHIVES, PYTHON_PACKAGES, PYTHON_REQUIREMENTS
from ...config.errors import SubmitError
from .machines import Machine, Platform, version_numbers
from .recipe import Built, Recipe
from .resolver import Unresolved
from .store import Store

_KNOWN_VERSIONS = [f"3.{minor}" for minor in range(8, 30)]
_RETRY_S = 3600  # For a target that could not be built, while others could.


class Builder:
    """`named_version` is that of an executable such as python3.12, if the job has one."""

    def __init__(
        self, recipe: Recipe, store: Store, named_version: str, on_start: Callable[[str], None]
    ) -> None:
        self.warnings: list[str] = []
        self._recipe, self._store, self._named, self._on_start = recipe, store, named_version, on_start

    def attributes(self, machines: list[Machine], otherwise: list[Platform]) -> dict[str, Any]:
        """Gives what the job's ad gains. With no fitting machine it builds for `otherwise`."""
        fitting = [Machine(each.platform, self._choices(each.versions)) for each in machines]
        fitting = [each for each in fitting if each.versions]
        if not fitting:
            fitting = self._absent_machines([each.platform for each in machines] or otherwise)
        # The first target sets the versions for all, so it is the one that fewest releases support.
        fitting.sort(key=lambda each: (version_numbers(each.versions[0]), each.platform.glibc or 999))
        with self._store.record(self._recipe.key) as record:
            # Taken before the build, it also shows an edit that is made during the build.
            if record.get("stamp") != (stamp := self._recipe.stamp(record)):
                record |= {"stamp": stamp, "targets": {}}
            has_pins = bool(record.get("pins"))
            built, failures = self._cover(fitting, record)
            if not built and has_pins:  # An edit, or other machines, may call for other versions.
                record |= {"targets": {}, "pins": {}}
                built, failures = self._cover(fitting, record)
            if not built:
                title, reason = next(iter(failures.items()))
                message = f"its packages cannot be had for {title}, so nothing was queued."
                raise SubmitError(self._recipe.place, f"{message} {self._recipe.remedy}\n{reason}")
        for title, reason in failures.items():
            self.warnings.append(
                f"{self._recipe.place}: the jobs will not use the machines with {title}, "
                f"for which the packages cannot be had.\n{reason}"
            )
        targets = [each.target for each in reversed(built)]  # A machine that two suit takes the later.
        return {
            PYTHON_ARCHIVES: ",".join(map(str, targets)),
            PYTHON_PACKAGES: ",".join(sorted({name for each in built for name in each.packages})),
            PYTHON_REQUIREMENTS: Expr.parse(" || ".join(f"({each.condition})" for each in targets)),
        }

    def _choices(self, versions: tuple[str, ...]) -> tuple[str, ...]:
        """Those that will do: the preferred one, and then the nearest to it."""
        preferred = version_numbers(self._recipe.preferred_version)[1]
        allowed = (each for each in versions if self._named in ("", each) and self._recipe.allows(each))
        return tuple(sorted(allowed, key=lambda each: abs(version_numbers(each)[1] - preferred - 0.25)))

    def _absent_machines(self, platforms: list[Platform]) -> list[Machine]:
        if not (versions := self._choices(tuple(_KNOWN_VERSIONS))[:1]):
            asked = f"the executable's Python {self._named}" if self._named else "any Python from 3.8 on"
            raise SubmitError(self._recipe.place, f"it is not for {asked}. Change one of them.")
        self.warnings.append(
            f"{self._recipe.place}: no machine that the jobs may use has a fitting Python now. "
            f"They wait for one with Python {versions[0]}."
        )
        return [Machine(platform, versions) for platform in platforms]

    def _cover(self, machines: list[Machine], record: dict[str, Any]) -> tuple[list[Built], dict[str, str]]:
        """Gives a target for each machine that can have one, and the reasons for the others."""
        built: list[Built] = []
        failures = {}
        for platform, versions in machines:
            if any(platform.can_use(each.target) and each.target.version in versions for each in built):
                continue
            reasons = []
            for version in versions:
                try:
                    built.append(self._target(platform, version, record))
                    break
                except Unresolved as error:
                    reasons.append(str(error))
            else:
                failures[_title(platform, versions[0])] = reasons[0]
        return built, failures

    def _target(self, platform: Platform, version: str, record: dict[str, Any]) -> Built:
        """Raises Unresolved."""
        title = _title(platform, version)
        match record["targets"].get(title):
            case {"target": str(text), "packages": list(packages)}:
                if self._store.has((target := parse_targets(text)[0]).archives):
                    return Built(target, packages)
            case {"reason": str(reason), "at": float(at)} if 0 <= time.time() - at < _RETRY_S:
                if any("target" in each for each in record["targets"].values()):
                    raise Unresolved(reason)
        self._on_start(title)
        try:
            built = self._recipe.build(platform, version, record)
            if not platform.can_use(built.target):
                raise Unresolved(f"They need {built.target.title}.")
        except Unresolved as error:
            record["targets"][title] = {"reason": str(error), "at": time.time()}
            raise
        record["targets"][title] = {"target": str(built.target), "packages": built.packages}
        return built


def _title(platform: Platform, version: str) -> str:
    library = f" (glibc {platform.glibc // 100}.{platform.glibc % 100})" if platform.glibc else ""
    return f"Python {version} on {platform.opsys} {platform.arch}{library}"
