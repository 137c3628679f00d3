"""The Pythons that this machine offers to jobs with a `python_environment`.

They are advertised as soon as their files are seen, and one that then fails to start is withdrawn.
"""

import asyncio
import contextlib
import os
import sys
from collections.abc import Callable
from functools import partial

from ....classad.python_environment import GLIBC, PROGRAMS, VERSIONS
from ....config import knobs
from ....config.host import glibc_version
from ...core.platform.pythons import programs_at
from ...core.runtime.context import Context
from ...core.runtime.run_program import output_of

_TRIAL_DELAY_S = 5.0  # A pool that is started for one short job is spared the trials.
_TRIAL_TIMEOUT_S = 60.0
_SEARCH_AGAIN_S = 600.0


class Pythons:
    """`is_for_all` says whether confined jobs can see a path."""

    def __init__(
        self, context: Context, is_for_all: Callable[[str], bool], on_change: Callable[[], None]
    ) -> None:
        self._context, self._is_for_all, self._on_change = context, is_for_all, on_change
        self._programs: dict[str, str] = {}  # By version.
        self._works: dict[str, bool] = {}  # By program.
        self._watching: asyncio.Task[None] | None = None

    def attributes(self) -> dict[str, object]:
        versions = sorted(self._programs, key=lambda each: int(each[2:]))
        programs = [self._programs[each] for each in versions]
        return {VERSIONS: versions, PROGRAMS: programs, GLIBC: glibc_version()}

    def search(self) -> None:
        """Begins afresh."""
        if self._watching:
            self._watching.cancel()
        self._works = {os.path.realpath(getattr(sys, "_base_executable", sys.executable)): True}
        found = self._find()
        for place in [] if self._is_off() else self._chosen():
            if found.keys().isdisjoint(programs_at(place)):
                self._context.log.warning(
                    "PYTHON_INTERPRETERS lists %s, where jobs could run no CPython 3.8 or later. Give the "
                    "full path of one that every account can reach",
                    place,
                )
        self._programs = self._choose(found)
        self._watching = self._context.spawn(self._watch(found), "pythons") if found else None

    def _chosen(self) -> list[str]:
        listed = self._context.config[knobs.PYTHON_INTERPRETERS].split(",")
        return [each.strip() for each in listed if each.strip()]

    def _is_off(self) -> bool:
        return self._context.config[knobs.PYTHON_INTERPRETERS].lower() == "false"

    def _find(self) -> dict[str, str]:
        if self._is_off():
            return {}
        return self._context.world.find_pythons(self._chosen(), is_shared=self._context.is_shared)

    def _choose(self, found: dict[str, str]) -> dict[str, str]:
        working = (each for each in found if self._works.get(each, True))
        best_first = sorted(working, key=lambda each: not self._is_for_all(each))
        return {found[program]: program for program in reversed(best_first)}

    async def _watch(self, found: dict[str, str]) -> None:
        await asyncio.sleep(_TRIAL_DELAY_S)
        while True:
            while untried := [each for each in self._choose(found).values() if each not in self._works]:
                self._works[untried[0]] = await self._starts(untried[0])
            if (programs := self._choose(found)) != self._programs:
                self._programs = programs
                self._on_change()
            await asyncio.sleep(_SEARCH_AGAIN_S)
            found = await self._context.world.offload(self._find)

    async def _starts(self, program: str) -> bool:
        world = self._context.world
        environment = world.programs.environment([], "", "")
        trial = partial(output_of, world.start_job, [program, "-IS", "-c", ""], environment, _TRIAL_TIMEOUT_S)
        with contextlib.suppress(OSError):  # Clearing up after a starter kills a trial that is under way.
            await trial()
            return True
        try:
            await trial()
        except OSError as error:
            self._context.log.warning("Jobs are not offered %s, as %s", program, error)
            return False
        return True
