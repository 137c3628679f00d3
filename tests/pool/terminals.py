"""A command on a real pseudo-terminal, which is its controlling one, as in a terminal's window."""

import contextlib
import fcntl
import os
import re
import select
import struct
import subprocess
import termios
import time

from tests.pool.harness import PATIENCE_S


class Window:
    def __init__(self, node, *words, cwd, patience_s=PATIENCE_S, program="pycondor"):
        self._near, far = os.openpty()
        self.resize(24, 80)
        self.settings = termios.tcgetattr(self._near)
        self.screen, self._read_to, self._patience_s = "", 0, patience_s
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *node._command(program, *words)],
            env=node._environment() | {"TERM": "dumb"},
            cwd=cwd,
            stdin=far,
            stdout=far,
            stderr=far,
        )
        os.close(far)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self.close()

    def expect(self, pattern):
        """The next match in what is shown."""
        deadline = time.monotonic() + self._patience_s
        while not (found := re.compile(pattern).search(self.screen, self._read_to)):
            assert self._read(deadline), f"{pattern!r} is not in:\n{self.screen}"
        self._read_to = found.end()
        return found

    def job(self):
        """Its id, once its shell listens."""
        return self.expect(r"Job (\d+\.0) is on \S+ `exit` ends it\.\r\n(?s:.)")[1]

    def type(self, text):
        os.write(self._near, text.encode())

    def ask(self, command):
        """What a command prints. Its echo has no such markers."""
        self.type(f'echo "<""<$({command})>"">"\n')
        return self.expect(r"(?s)<<(.*?)>>")[1].replace("\r", "")

    def resize(self, rows, columns):
        fcntl.ioctl(self._near, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    def status(self):
        deadline = time.monotonic() + self._patience_s
        while self._near is not None and self._read(deadline):
            pass
        assert "Traceback" not in self.screen, self.screen
        assert self._near is None or termios.tcgetattr(self._near) == self.settings
        return self.process.wait(self._patience_s)

    def close(self):
        if self._near is not None:
            os.close(self._near)
            self._near = None

    def _read(self, deadline):
        with contextlib.suppress(OSError):  # That is how a terminal ends.
            if select.select([self._near], [], [], max(0, deadline - time.monotonic()))[0]:
                self.screen += (data := os.read(self._near, 65536)).decode(errors="replace")
                return bool(data)
        return False
