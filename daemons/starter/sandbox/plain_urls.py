"""The URLs for which the execute machine needs no plugin."""

import asyncio
import base64
import contextlib
import os
import string
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote_to_bytes, urlsplit

from ....config.job_text import URL_SCHEMES, url_scheme
from ....protocol.host import open_promptly, sync
from ...core.jobs.file_servers import JobDisk

if TYPE_CHECKING:
    from urllib.request import Request

_TIMEOUT_S = 120
_CHUNK_BYTES = 256 * 1024
_BAD_HOST = "its host or port is not valid. In a password, write / ? # [ ] as %2F %3F %23 %5B %5D"


class TransferFailed(Exception):
    def __init__(self, cause: str, number: int = 0, url: str = "") -> None:
        super().__init__(cause)
        self.url = url
        self.number = number  # An HTTP status, the system's error number, or a plugin's exit code.


async def download(url: str, path: str, umask: int | None, disk: JobDisk) -> None:
    await _in_own_thread(partial(_fetch, url, path, umask), url, disk)


async def upload(url: str, path: str, umask: int | None, disk: JobDisk) -> None:
    await _in_own_thread(partial(_put, url, path, umask), url, disk)


async def _in_own_thread(transfer: Callable[[threading.Event], None], url: str, disk: JobDisk) -> None:
    """So that a slow server cannot use up the threads that other jobs share."""
    if url_scheme(url) not in URL_SCHEMES:
        raise TransferFailed(f"this machine has no plugin for {url_scheme(url)} URLs")
    abandoned, thread = threading.Event(), ThreadPoolExecutor(1)
    fetch = partial(transfer, abandoned)
    disk = disk.at(_source_path(url))
    try:
        await (
            asyncio.get_running_loop().run_in_executor(thread, fetch) if disk.is_local else disk.run(fetch)
        )
    except OSError as error:  # The wait was called off.
        raise TransferFailed(error.strerror or "", error.errno or 0) from None
    finally:
        abandoned.set()
        thread.shutdown(wait=False)


def _source_path(url: str) -> str:
    """Gives a file URL's path, and nothing for any other."""
    if url_scheme(url) != "file":
        return ""
    from urllib.request import url2pathname

    with contextlib.suppress(OSError, ValueError):  # The fetch reports it.
        return url2pathname(urlsplit(url).path)
    return ""


def _fetch(url: str, path: str, umask: int | None, abandoned: threading.Event) -> None:
    from urllib.request import urlopen

    with (
        _explaining(),
        urlopen(_request(url), timeout=_TIMEOUT_S) as source,
        open(path, "wb", opener=partial(open_promptly, umask=umask)) as file,
    ):
        while not abandoned.is_set() and (data := source.read1(_CHUNK_BYTES)):
            file.write(data)
        if getattr(source, "length", None):  # The library does not complain of this by itself.
            raise TransferFailed(f"the server stopped {source.length} bytes short")


def _put(url: str, path: str, umask: int | None, abandoned: threading.Event) -> None:
    from urllib.request import urlopen

    def chunks() -> Iterator[bytes]:
        while data := source.read(_CHUNK_BYTES):
            if abandoned.is_set():
                raise TransferFailed("the job was stopped")
            yield data

    with _explaining(), open(path, "rb", opener=open_promptly) as source:
        if url_scheme(url) == "file":
            _write_whole(url, chunks(), umask)
        else:
            request = _request(url)
            request.method, request.data = "PUT", chunks()
            request.add_header("Content-Length", str(os.fstat(source.fileno()).st_size))
            request.add_header("Content-Type", "application/octet-stream")
            urlopen(request, timeout=_TIMEOUT_S).close()


def _write_whole(url: str, chunks: Iterator[bytes], umask: int | None) -> None:
    """Nobody sees a part of the file, and it is on disk before the job counts as done."""
    if urlsplit(url).netloc not in ("", "localhost") or not os.path.isabs(target := _source_path(url)):
        raise TransferFailed("a file URL has three slashes, as in file:///data/out")
    os.makedirs(folder := os.path.dirname(target), exist_ok=True)
    draft = os.path.join(folder, f".pycondor-{os.urandom(6).hex()}")
    try:
        with open(draft, "xb", opener=partial(open_promptly, umask=umask)) as file:
            file.writelines(chunks)
        sync(draft)
        os.replace(draft, target)
        sync(folder)
    finally:
        with contextlib.suppress(OSError):
            os.unlink(draft)


@contextlib.contextmanager
def _explaining() -> Iterator[None]:
    import http.client
    import urllib.error

    try:
        yield
    except urllib.error.HTTPError as error:
        raise TransferFailed(f"the server answered {error.code} {error.reason}", error.code) from None
    except http.client.InvalidURL:  # Its own words may quote a part of the password.
        raise TransferFailed(_BAD_HOST) from None
    except (OSError, ValueError, http.client.HTTPException) as error:
        cause = getattr(error, "reason", error)
        number = getattr(cause, "errno", 0) or 0
        raise TransferFailed(getattr(cause, "strerror", None) or str(cause), number) from None


def _request(url: str) -> "Request":
    from urllib.request import Request

    try:
        parts = urlsplit(url)
    except ValueError:  # As above.
        raise TransferFailed(_BAD_HOST) from None
    credentials, _, host = parts.netloc.rpartition("@")
    path, query = (quote(os.fsencode(part), safe=string.punctuation) for part in (parts.path, parts.query))
    request = Request(parts._replace(netloc=host, path=path, query=query).geturl())
    if credentials:  # For this server only, and not one that it redirects to.
        encoded = base64.b64encode(unquote_to_bytes(credentials)).decode()
        request.add_unredirected_header("Authorization", f"Basic {encoded}")
    return request
