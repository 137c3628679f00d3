"""The `python_environment` of a DAG's nodes. Each is built once, so later nodes and retries get the same."""

import asyncio
import os

from ...config.errors import SubmitError
from ...config.submit import Submission
from ...protocol.commands.python_archives import OfferArchives, UploadArchive
from ...protocol.rpc.connection import Connection
from .._dag.launching import PYTHON_VARIABLE
from .._errors import PoolError
from .._python.environments import Environments
from .._python.machines import describe_slots
from .._rpc.connect import LocalNode
from .._rpc.transport import BlockingTransport, run_blocking


class NodeEnvironments:
    def __init__(self, schedd: Connection) -> None:
        self._schedd, self._node = schedd, LocalNode(None, BlockingTransport())
        self._environments = Environments(self._node.home, dict(os.environ), os.environ.get(PYTHON_VARIABLE))
        self._turn = asyncio.Lock()
        self._sent: set[str] = set()  # The schedd keeps these while the connection lasts.

    async def provide(self, submission: Submission) -> None:
        """Raises SubmitError or PeerError."""
        async with self._turn:
            digests = await asyncio.to_thread(self._complete, submission)
            if new := [each for each in digests if each not in self._sent]:
                for digest in (await self._schedd.call(OfferArchives(new), None)).digests:
                    await self._upload(digest)
                self._sent.update(new)

    def _complete(self, submission: Submission) -> list[str]:
        try:
            is_new = self._environments.must_build(submission)
            slots = run_blocking(describe_slots(self._node)) if is_new else []
            return self._environments.complete(submission, slots)
        except PoolError as error:
            raise SubmitError("python_environment", str(error)) from None

    async def _upload(self, digest: str) -> None:
        with self._schedd.open(UploadArchive(digest)) as call:
            for item in self._environments.items(digest):
                await call.send(item)
            call.end()
            await call.reply()
