"""Putting the dashboard together, and serving it until the process is told to stop."""

import logging
import signal
import socket
import sys
from collections.abc import Sequence
from pathlib import Path

from ...protocol.net.addresses import Address, is_loopback
from ...protocol.rpc.endpoint import describe
from .._display.terminal import on_terminal, say, say_on_stderr
from .._errors import PoolError
from .._pool import Pool
from .admission import ReadPolicy
from .app import App
from .exposition import Figures
from .sampler import Sampler
from .timeline_file import usual_timeline_file
from .token import ViewerToken, usual_token_file
from .views import Views

_NO_TLS = (
    "WARNING: this is plain HTTP. Whoever can see the network between here and a viewer can read the token "
    "and all that the dashboard shows, and alter the pages. Keep to 127.0.0.1, behind `ssh -L` or a proxy "
    "with TLS, unless you trust that network."
)


def serve(address: Address, hosts: Sequence[str], token_file: Path | None) -> None:
    from waitress.server import create_server

    pool = Pool()
    policy, config = ReadPolicy(pool._node), pool._node.config()
    names = {"localhost", *hosts}
    if not is_loopback(address.host):
        names.update(filter(None, map(config.text, ("HOSTNAME", "FULL_HOSTNAME"))))
    with _listen(address) as listener:
        token = ViewerToken(token_file := token_file or usual_token_file(pool.home))
        sampler = Sampler(usual_timeline_file(pool.home))
        views = Views(pool.home, sampler.timeline)
        app = App(views, Figures(pool.home), token, policy, {name.lower().rstrip(".") for name in names})
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # It warns whenever a request waits.
        server = create_server(
            app,
            sockets=[listener],
            threads=16,
            ident="pycondor",
            connection_limit=400,
            channel_timeout=30,
            max_request_header_size=32 * 1024,
            max_request_body_size=1024,
        )
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        _announce(Address(address.host, listener.getsockname()[1]), token, token_file)
        sampler.start(views.census)
        try:
            server.run()
        finally:
            sampler.stop()


def _listen(address: Address) -> socket.socket:
    try:
        return socket.create_server(
            address, family=socket.AF_INET6 if ":" in address.host else socket.AF_INET
        )
    except OSError as error:
        raise PoolError(
            f"cannot listen at {_shown(address)}: {describe(error)}. "
            "Choose another port or address with -listen."
        ) from None


def _shown(address: Address) -> str:
    return str(address).strip("<>")


def _announce(address: Address, token: ViewerToken, token_file: Path) -> None:
    if not is_loopback(address.host):
        say_on_stderr(_NO_TLS)
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address.host, address.host)
    # Anything but a terminal may be a log. What follows # is never sent to a server or a proxy.
    key = f"#token={token.text}" if on_terminal() else ""
    say(f"The dashboard is at http://{_shown(Address(host, address.port))}/{key}")
    say(f"Its token is in {token_file}. Ctrl-C stops it.")
