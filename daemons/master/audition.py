"""A version of pycondor finds out whether it could run this node, while another version still does.

Masters of other versions run this module, so its name and interface must stay: it has no arguments, and its
last line is an AuditionResult as JSON. It copies what is installed, unless started from a copy.
"""

import compileall
import contextlib
import importlib
import io
import json
import logging
import os

from ...config import ConfigError, load_config
from ...config.home import node_home
from ...config.pinning import PIN
from ...config.version import VERSION
from ...protocol.errors import Refused
from ...protocol.identity import Service
from ...protocol.wire.codec import encode
from ..core.runtime.context import CannotRun, Context
from ..host.system import HostWorld, process
from .cli import master_launch  # type: ignore[attr-defined]  # From there, to import all that a master does.
from .config_check import check_node, try_daemon
from .upgrade import snapshot
from .upgrade.versions import AuditionResult

_REINSTALL = "Install it again, or another version."


def _audition(result: AuditionResult) -> None:
    if PIN not in os.environ:
        code = result.code = snapshot.copy_installed(node_home(os.environ))
        snapshot.enter(code)
        if missing := snapshot.what_is_missing(code):
            raise CannotRun(f"pycondor {VERSION} is not wholly installed: {missing}. {_REINSTALL}")
        with contextlib.redirect_stdout(io.StringIO()) as said:
            if not compileall.compile_dir(code.folder, quiet=1, stripdir=code.folder):
                fault = " ".join(said.getvalue().replace(code.folder + os.sep, "").split())[:500]
                raise CannotRun(f"pycondor {VERSION} is damaged: {fault.lstrip('* ')}. {_REINSTALL}")
    importlib.import_module("pycondor.client.dagman.as_job")
    launch = master_launch(load_config("MASTER"), HostWorld().network)

    async def try_daemons() -> None:
        context = Context(launch, HostWorld(), logging.Logger("audition"), lambda: load_config("MASTER"))
        result.warnings = await check_node(context)
        for service in (Service.SHADOW, Service.STARTER):
            if error := (await try_daemon(context, service)).error:
                raise CannotRun(error)

    with process.event_loop(launch) as loop:
        loop.run_until_complete(try_daemons())
    if result.code and snapshot.stamp_of(result.code.sources) != result.code.stamp:
        raise CannotRun("pycondor is being installed at this moment. Wait until that has finished.")


def main() -> None:
    result = AuditionResult(VERSION)
    try:
        _audition(result)
    except (CannotRun, ConfigError, Refused) as error:
        result.error = str(error)
    except OSError as error:
        result.error = (
            f"pycondor {VERSION} cannot be copied: {error.filename or 'the home'}: {error.strerror}."
        )
    print(f"\n{json.dumps(encode(result))}", flush=True)
    os._exit(0)  # An orderly exit could wait for a thread.


if __name__ == "__main__":
    main()
