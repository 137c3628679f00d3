"""Moving a job's files from and to URLs: by its own plugins, by the machine's, or else by plain_urls.py."""

import os
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from ....classad import ClassAd
from ....classad.printing import format_new
from ....classad.privacy import public_text, public_url
from ....classad.reading import read_ads
from ....classad.vocabulary import PLUGINS
from ....config.job_text import parse_plugins, url_scheme
from ....protocol.host import open_promptly
from ....protocol.util.private_folders import ensure_private_folder
from ...core.jobs.attributes import text
from ...core.jobs.file_servers import JobDisk
from ...core.jobs.job_files import JobFiles
from ...core.platform.world import Program, World
from ...core.runtime.run_program import run_to_end
from .folder import PLUGIN_FOLDER, Sandbox
from .plain_urls import TransferFailed, download, upload

_MOST_REPORT_BYTES = 64 * 1024 * 1024
_SHOWN_CHARACTERS = 600


class Transfer(NamedTuple):
    url: str
    path: str


class _Plugin(NamedTuple):
    path: str
    takes_many: bool  # Or it is run for each file, with a source and a destination.
    is_the_jobs: bool = False


class UrlTransfers:
    like: Callable[[], Program]  # Gives a program with the job's environment and folder, for a plugin.

    def __init__(self, world: World, job: ClassAd, slot: ClassAd, sandbox: Sandbox, disk: JobDisk) -> None:
        self._world, self._job, self._slot, self._sandbox, self._disk = world, job, slot, sandbox, disk

    async def run(self, transfers: list[Transfer], *, is_upload: bool) -> None:
        """Raises TransferFailed, with a `url` that anyone may see."""
        plugins, batches = self._plugins(), defaultdict(list)
        for transfer in transfers:
            batches[plugins.get(url_scheme(transfer.url) or "")].append(transfer)
        for plugin, batch in batches.items():
            for part in [batch] if plugin and plugin.takes_many else ([each] for each in batch):
                url, path = part[0]
                try:
                    if plugin:
                        await self._run_plugin(plugin, part, is_upload)
                    else:
                        await (upload if is_upload else download)(
                            url, path, JobFiles.of(self._job).umask, self._disk
                        )
                except TransferFailed as error:
                    error.url = public_url(error.url or url)
                    raise
                except (OSError, ValueError) as error:
                    cause = f"its plugin cannot be run: {getattr(error, 'strerror', error)}"
                    raise TransferFailed(cause, getattr(error, "errno", 0) or 0, public_url(url)) from None

    def _plugins(self) -> dict[str, _Plugin]:
        """By scheme. Of the machine's the last counts, and the job's own come before those."""
        plugins = {
            scheme: _Plugin(each["Path"], each["MultipleFileSupport"])
            for each in self._slot.get(PLUGINS, [])
            for scheme in each["Schemes"]
        }
        files = JobFiles.of(self._job)
        try:
            own = parse_plugins(text(self._job, "TransferPlugins"))
        except ValueError as error:
            raise TransferFailed(f"transfer_plugins {error}") from None
        for scheme, path in own.items():
            plugins[scheme] = _Plugin(self._sandbox.inside(files.listed_name(path)), True, is_the_jobs=True)
        return plugins

    async def _run_plugin(self, plugin: _Plugin, transfers: list[Transfer], is_upload: bool) -> None:
        ensure_private_folder(folder := self._sandbox.inside(PLUGIN_FOLDER))
        orders, report, said = (os.path.join(folder, name) for name in ("in", "out", "said"))
        ads = (ClassAd({"Url": url, "LocalFileName": path}) for url, path in transfers)
        for path, content in ((orders, "\n".join(map(format_new, ads))), (report, "")):
            with open(path, "wb", opener=open_promptly) as file:
                file.write(os.fsencode(content))
        program = self.like()
        program.attempt = self._world.random.randbytes(8).hex()
        program.path = plugin.path
        if plugin.is_the_jobs:
            program.path = self._world.programs.runnable(plugin.path, self._sandbox.path, is_ours=True)
        program.arguments = list(transfers[0])[:: -1 if is_upload else 1]
        if plugin.takes_many:
            program.arguments = ["-infile", orders, "-outfile", report, *["-upload"] * is_upload]
        with open(said, "wb", opener=open_promptly) as output:
            program.stdout = program.stderr = output.fileno()
            ending = await run_to_end(self._world.start_job, program, None)
        results = _results(report) if plugin.takes_many else []
        failed = next((ad for ad in results if ad.get("TransferSuccess") is not True), None)
        is_short = plugin.takes_many and len(results) < len(transfers)
        if failed is not None or ending.code != 0 or is_short:
            failed = failed or ClassAd()
            words = text(failed, "TransferError") or _read(said).decode(errors="replace") or "nothing"
            words = public_text(" ".join(words.split()))[-_SHOWN_CHARACTERS:].rstrip(".")
            cause = f"the plugin {os.path.basename(plugin.path)} {ending}, and said: {words}"
            raise TransferFailed(cause, ending.code or 0, text(failed, "TransferUrl"))
        for url, path in transfers:
            if not is_upload and not os.path.lexists(path):
                raise TransferFailed(f"the plugin {os.path.basename(plugin.path)} wrote no file", url=url)


def _results(path: str) -> list[ClassAd]:
    try:
        return read_ads(_read(path))
    except (OSError, ValueError):
        return []


def _read(path: str) -> bytes:
    with open(path, "rb", opener=open_promptly) as file:
        return file.read(_MOST_REPORT_BYTES) or b""
