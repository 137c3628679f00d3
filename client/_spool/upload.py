"""What a submit sends besides its ads, when the submit node cannot see the files."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...classad import ClassAd, Expr
from ...classad.parallel import NodeGroup, node_count, numbered
from ...config.errors import SubmitError
from ...protocol.transfer import Source, send_files
from ...protocol.transfer.job_files import FILE_SWITCHES, PATH_ATTRIBUTES, JobFiles
from ...protocol.transfer.spooling import input_key
from .._rpc.sync_bridge import items_sent
from .path_signature import PathSigner


class Upload:
    """Blocks. It completes the jobs' ads."""

    def __init__(self, home: Path, jobs: list[ClassAd]) -> None:
        self.warnings: list[str] = []
        self._sources: dict[str, Source] = {}
        signer, nodes = PathSigner(home, create=True), 0
        for proc, job in enumerate(jobs):
            try:
                _settle_paths(job)
                files = JobFiles.of(job)
                size = node_count(job)
                parts = map(JobFiles.of, numbered(NodeGroup(job, size), nodes, job)) if size > 0 else [files]
                for source in (source for part in parts for source in part.sources):
                    self._add(source.path)
                nodes += size
            except ValueError as error:
                raise SubmitError(f"job {proc}", f"it cannot be spooled: {error}.") from None
            signer.sign(job, files)
        if any(job.get(name) is True for job in jobs for name in ("StreamOut", "StreamErr")):
            self.warnings.append(
                "stream_output and stream_error have no effect on a spooled job. Use `pycondor tail -f`."
            )

    def items(self) -> Iterator[Any]:
        for item in items_sent(lambda pipe: send_files(pipe, self._sources.values())):
            match item:
                case ["end", [{"name": name, "cause": cause}, *_]]:
                    raise SubmitError(
                        name, f"this input cannot be read ({cause}), so nothing was queued. Put that right."
                    )
            yield item

    def _add(self, path: str) -> None:
        key = input_key(path)
        known = self._sources.setdefault(key, Source(path, key, path)).path
        if known != path and os.path.realpath(known) != os.path.realpath(path):
            raise ValueError(f"{known} and {path} differ only through a link. Write their full paths")


def _settle_paths(job: ClassAd) -> None:
    for name in (*PATH_ATTRIBUTES, *FILE_SWITCHES, "UserLog"):
        if isinstance(value := job.get(name), Expr):
            value = job[name] = job.evaluate(name)
        if isinstance(value, str) and "$$(" in value and name != "UserLog":
            raise ValueError(f"its files are chosen before a machine is, so {name} cannot hold $$()")
