"""The file-transfer plugins in FILETRANSFER_PLUGINS, each of which says which URL schemes it serves."""

import asyncio
import os
from collections.abc import Callable

from ....classad import ClassAd
from ....classad.reading import read_ads
from ....classad.vocabulary import HAS_PLUGINS, PLUGINS
from ....config import knobs
from ....config.job_text import URL_SCHEMES
from ...core.runtime.context import Context
from ...core.runtime.run_program import printed_by

_TIMEOUT_S = 20


class TransferPlugins:
    def __init__(self, context: Context, on_change: Callable[[], None]) -> None:
        self._context, self._on_change = context, on_change
        self._found: list[ClassAd] = []
        self._asking: asyncio.Task[None] | None = None

    def attributes(self) -> dict[str, object]:
        schemes = dict.fromkeys(
            [*URL_SCHEMES, *(scheme for each in self._found for scheme in each["Schemes"])]
        )
        listed = {PLUGINS: self._found} if self._found else {}
        return {"HasFileTransferPluginMethods": ",".join(schemes), HAS_PLUGINS: True, **listed}

    def ask(self) -> None:
        """Asks them afresh, in the background."""
        if self._asking:
            self._asking.cancel()
        paths = [each.strip() for each in self._context.config[knobs.FILETRANSFER_PLUGINS].split(",")]
        if any(paths) or self._found:
            self._asking = self._context.spawn(self._ask_all(list(filter(None, paths))), "transfer plugins")

    async def _ask_all(self, paths: list[str]) -> None:
        self._found = list(filter(None, await asyncio.gather(*map(self._ask, paths))))
        self._on_change()

    async def _ask(self, path: str) -> ClassAd | None:
        world, log = self._context.world, self._context.log
        try:
            if not os.path.isabs(path):
                raise ValueError("its path is not a full one")
            environment = world.programs.environment([], os.path.dirname(path), "")
            ads = read_ads(await printed_by(world.start_job, [path, "-classad"], environment, _TIMEOUT_S))
            if not ads or not isinstance(methods := ads[0].get("SupportedMethods"), str):
                raise ValueError("it printed no SupportedMethods for -classad")
        except (OSError, ValueError) as error:
            log.warning("FILETRANSFER_PLUGINS lists %s, which is left out: %s", path, error)
            return None
        log.info("The plugin %s transfers %s", path, methods)
        schemes, takes_many = (
            methods.lower().replace(",", " ").split(),
            ads[0].get("MultipleFileSupport") is True,
        )
        return ClassAd({"Path": path, "Schemes": schemes, "MultipleFileSupport": takes_many})
