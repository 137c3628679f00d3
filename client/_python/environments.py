"""Gives a submission's jobs their environments, for `submit` and for a DAG's manager."""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from ...classad import UNDEFINED, ClassAd
from ...classad.python_environment import CURRENT, archives_of, with_python_clause
from ...classad.sharing import inherit_all
from ...classad.vocabulary import PYTHON_ARCHIVES, PYTHON_BUILT, PYTHON_ENVIRONMENT
from ...config.errors import SourceError, SubmitError
from ...config.submit import Submission
from ...protocol.commands.python_archives import OfferArchives, UploadArchive
from ...protocol.identity import Service
from ...protocol.transfer import Source, send_files
from ...protocol.util.private_folders import ensure_private_folder
from .. import _caller
from .._display.terminal import say_on_stderr
from .._rpc.connect import LocalNode, as_pool_errors
from .._rpc.sync_bridge import items_sent
from .._rpc.transport import Channel
from .._spool.path_signature import users_home
from . import machines
from .build import Builder
from .from_current import FromCurrent, active_python
from .from_file import FromFile
from .store import Store

_Wish = tuple[str, str, tuple[str, ...]]  # The source, the executable's version, and the platform clauses.
_READ = frozenset(map(str.lower, (PYTHON_ENVIRONMENT, PYTHON_ARCHIVES, "Requirements", "Cmd")))


class Environments:
    """It builds each environment once, however many submissions it is given. Its methods block.

    `python` is the interpreter that `current` stands for, or None for the active one.
    """

    def __init__(self, home: Path, environ: Mapping[str, str], python: str | None) -> None:
        self._home, self._environ, self._python = home, environ, python
        self._built: dict[_Wish, dict[str, Any]] = {}

    @cached_property
    def _store(self) -> Store:
        with suppress(OSError):  # It may be the home of a node that serves several users.
            ensure_private_folder(self._home, parents=True)
        return Store(users_home(self._home))

    def must_build(self, submission: Submission) -> bool:
        """Whether `complete` needs to be told of the pool's slots."""
        wishes = map(_wish_of, (submission.cluster_ad, *_differing_jobs(submission)))
        return any(wish and wish not in self._built for wish in wishes)

    def complete(self, submission: Submission, slots: list[ClassAd]) -> list[str]:
        """Adds to the jobs' ads, and gives the digests of the archives that they need. Raises SubmitError."""
        shared, warnings, differing = submission.cluster_ad, submission.warnings, _differing_jobs(submission)
        ads = [shared, *differing]
        # All are worked out first, as a job that has its cluster's archives looks like one that is run again.
        changes = [self._attributes(ad, slots, warnings) for ad in ads]
        shared.update(changes[0])
        for job, own in zip(differing, changes[1:], strict=True):
            wanted = dict.fromkeys(changes[0], UNDEFINED) | own
            job.update({name: value for name, value in wanted.items() if job.get(name) != value})
        try:
            return sorted({digest for ad in ads for digest in archives_of(ad)})
        except ValueError as error:
            raise SubmitError("nothing was queued", f"{error}. Set python_environment instead.") from None

    def items(self, digest: str) -> Iterator[Any]:
        """The transfer of an archive. Raises SubmitError at once if it has gone."""
        if not self._store.is_sound(digest):
            raise SubmitError(
                "nothing was queued",
                "the jobs' Python environment is no longer kept, here or on the submit node. Submit them "
                "anew. `pycondor history -af PythonPackages` lists the versions that earlier jobs had.",
            )
        path = str(self._store.path_of(digest))
        return items_sent(lambda pipe: send_files(pipe, [Source(path, digest, path)]))

    def _attributes(self, job: ClassAd, slots: list[ClassAd], warnings: list[str]) -> dict[str, Any]:
        requirements = job.get("Requirements", True)
        if wish := _wish_of(job):
            if wish not in self._built:
                self._built[wish] = self._build(wish, slots, warnings)
            attributes = self._built[wish]
        elif isinstance(job.get(PYTHON_ENVIRONMENT), str):
            attributes = {name: job.get(name, UNDEFINED) for name in PYTHON_BUILT}
        else:
            return {"Requirements": requirements}
        return attributes | {"Requirements": with_python_clause(requirements)}

    def _build(self, wish: _Wish, slots: list[ClassAd], warnings: list[str]) -> dict[str, Any]:
        source, version, clauses = wish
        try:
            recipe = (
                FromCurrent(self._python or active_python(self._environ), self._store, self._environ)
                if source == CURRENT
                else FromFile(source, self._store, self._environ)
            )
            builder = Builder(recipe, self._store, version, _announce)
            allowed = machines.allowed_machines(slots, clauses)
            attributes = builder.attributes(allowed, machines.likely_platforms(clauses))
        except SourceError as error:
            raise SubmitError(error.place, error.message) from None
        except OSError as error:
            raise SubmitError(
                f"python_environment = {source}",
                f"it cannot be built: {error.filename or self._home}: {error.strerror}.",
            ) from None
        warnings += [each for each in builder.warnings if each not in warnings]
        return attributes


def _differing_jobs(submission: Submission) -> list[ClassAd]:
    """Those that may need another environment than their cluster's, or other Requirements."""
    jobs = submission.jobs
    return [job for job, is_alike in zip(jobs, inherit_all(jobs, _READ), strict=True) if not is_alike]


def _wish_of(job: ClassAd) -> _Wish | None:
    """None if it needs no environment, or has one from its earlier run."""
    if not isinstance(source := job.get(PYTHON_ENVIRONMENT), str) or isinstance(
        job.get(PYTHON_ARCHIVES), str
    ):
        return None
    named = re.fullmatch(r"python(3\.\d+)", str(job.get("Cmd")))
    return source, named[1] if named else "", machines.platform_clauses(job.get("Requirements"))


def _announce(title: str) -> None:
    if _caller.is_command and sys.stderr and sys.stderr.isatty():
        say_on_stderr(f"Building the environment for {title}.")


async def provide_environments(node: LocalNode, schedd: Channel, submission: Submission) -> None:
    """Builds the jobs' environments, and sends the schedd the archives that it lacks."""
    offload = node.transport.offload
    usual = LocalNode(None, node.transport) if node.extra_environ else node  # It outlasts a temporary pool.
    python = None if _caller.is_command else sys.executable
    environments = Environments(usual.home, dict(os.environ), python)
    must_build = await offload(lambda: environments.must_build(submission))
    slots = await machines.describe_slots(node) if must_build else []
    digests = await offload(lambda: environments.complete(submission, slots))
    with as_pool_errors(Service.SCHEDD, "Nothing was queued: submit again."):
        for digest in (await schedd.call(OfferArchives(digests))).digests:
            if digest in digests:
                await schedd.call(
                    UploadArchive(digest), items=await offload(partial(environments.items, digest))
                )
