"""A machine's idle time, from that of its users' sessions. It makes no call to Windows itself."""

from typing import Protocol

from ...core.platform.world import Idleness

_RETRY_S = 30.0


class Probe(Protocol):
    def idle_s(self) -> float:
        """Raises BlockingIOError while it is starting, and another OSError when it is of no more use."""

    def close(self) -> None: ...


class SessionList(Protocol):
    def uptime_s(self) -> float: ...
    def console(self) -> int: ...
    def connected(self) -> list[int]: ...
    def probe(self, session: int) -> Probe | None: ...


class SessionIdleness:
    def __init__(self, sessions: SessionList) -> None:
        self._sessions = sessions
        self._probes: dict[int, Probe] = {}
        self._failures: dict[int, tuple[float, OSError]] = {}  # With when to try again.
        self._used_s = self._console_used_s = 0.0  # Since boot. They outlast the session.

    def __call__(self) -> Idleness:
        now_s, fault = self._sessions.uptime_s(), ""
        try:
            connected = self._sessions.connected()
        except OSError as error:
            return Idleness(0, 0, f"idle time cannot be read (sessions cannot be listed: {_cause(error)})")
        for gone in self._probes.keys() - set(connected):
            self._probes.pop(gone).close()
        self._failures = {
            key: each for key, each in self._failures.items() if key in connected and now_s < each[0]
        }
        for session in connected:
            try:
                self._look_at(session, now_s)
            except OSError as error:
                fault = f"idle time cannot be read (session {session}: {_cause(error)})"
                if not isinstance(error, BlockingIOError):
                    self._failures.setdefault(session, (now_s + _RETRY_S, error))
                    if probe := self._probes.pop(session, None):
                        probe.close()
        return (
            Idleness(0, 0, fault) if fault else Idleness(now_s - self._used_s, now_s - self._console_used_s)
        )

    def _look_at(self, session: int, now_s: float) -> None:
        if session in self._failures:
            raise self._failures[session][1].with_traceback(None)
        if probe := self._probes.get(session) or self._sessions.probe(session):
            self._probes[session] = probe
            used_s = now_s - probe.idle_s()
            self._used_s = max(self._used_s, used_s)
            if session == self._sessions.console():
                self._console_used_s = max(self._console_used_s, used_s)


def _cause(error: OSError) -> str:
    return (error.strerror or str(error)).rstrip(".")
