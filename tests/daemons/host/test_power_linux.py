"""Linux's way to sleep. PATH holds only a stand-in for systemctl, so nothing here can reach the real one."""

import asyncio
import contextlib
import sys

import pytest

from pycondor.daemons.core.platform.world import SleepState
from pycondor.daemons.host import power as portable
from pycondor.protocol.commands.attempts import Exit

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it is Linux's way")
ASKING = "--no-ask-password --check-inhibitors=yes"


class Pc:
    def __init__(self, folder):
        self.systemctl, self._asked = folder / "systemctl", folder / "asked"
        self.slept_s = 0

    def install(self, body=""):
        self.systemctl.write_text(f'#!/bin/sh\necho "$@" > {self._asked}\n{body}\n')
        self.systemctl.chmod(0o755)

    def sleep(self, state, plugin="", *, obeys=True):
        """Gives what was asked. As with systemd, the sleep comes only after the program has ended."""
        from pycondor.daemons.host.linux.world import LinuxPower

        class Power(LinuxPower):
            def _slept_s(power):
                return super()._slept_s() + self.slept_s

            async def _run(power, *words):
                await super()._run(*words)
                if obeys:
                    asyncio.get_running_loop().call_later(0.05, setattr, self, "slept_s", 600)

        asyncio.run(Power(Process).sleep(state, plugin))
        assert self.slept_s, "it would have taken jobs before it slept"
        return self._asked.read_text().strip()


class Process:
    """The daemons' own way to start one would make this process a subreaper."""

    def __init__(self, program):
        words, files = [program.path, *program.arguments], {"stdout": program.stdout}
        self._started = asyncio.ensure_future(
            asyncio.create_subprocess_exec(*words, **files, stderr=program.stderr)
        )

    async def wait(self):
        return Exit(code=await (await self._started).wait())

    def kill(self):
        with contextlib.suppress(ProcessLookupError):
            self._started.result().kill()


@pytest.fixture
def pc(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(portable, "_LOOK_GAP_S", 0.01)
    return Pc(tmp_path)


@pytest.mark.parametrize(
    ("state", "verb"), [("S1", "suspend"), ("S3", "suspend"), ("S4", "hibernate"), ("S5", "poweroff")]
)
def test_systemd_is_asked_and_the_sleep_is_awaited(pc, state, verb):
    pc.install()
    assert pc.sleep(SleepState(state)) == f"{ASKING} {verb}"


def test_a_plugin_that_only_asks_is_awaited_too(pc, monkeypatch):
    monkeypatch.setattr(portable, "_SHORTEST_SLEEP_S", 60)  # However busy this machine is.
    pc.install()
    assert pc.sleep(SleepState.RAM, str(pc.systemctl)) == "set S3"


def test_a_refusal_is_passed_on(pc):
    pc.install("echo 'Operation inhibited by \"backup\"' >&2; exit 1")
    with pytest.raises(OSError, match=r'suspend` failed: .*inhibited by "backup"'):
        pc.sleep(SleepState.RAM)


def test_a_sleep_that_never_comes_is_a_failure(pc, monkeypatch):
    monkeypatch.setattr(portable, "_TIMEOUT_S", 0.05)
    pc.install()
    with pytest.raises(OSError, match="still awake"):
        pc.sleep(SleepState.RAM, obeys=False)


def test_without_systemd_the_plugin_is_suggested(pc):
    with pytest.raises(OSError, match=r"no systemctl\. Set HIBERNATION_PLUGIN"):
        pc.sleep(SleepState.RAM)
