"""The signals that ask a command to clear up and leave."""

import signal
from collections.abc import Callable


class Interrupted(BaseException):
    """For a handler to raise. `exit_status` is the one that a shell gives for that signal."""

    def __init__(self, signal_number: int) -> None:
        self.exit_status = 128 + signal_number


def on_interruption(handler: Callable[[int], None]) -> None:
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK"):
        # Under nohup, or in a script's background, some are ignored on purpose.
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) is not signal.SIG_IGN:
            signal.signal(getattr(signal, name), lambda number, _: handler(number))
