"""A long-lived connection on which either side may have many calls in flight."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable
from typing import Generic, NamedTuple, Self, cast

from ..errors import MAX_REASON_CHARACTERS, Cause, Crowded, PeerError, ProtocolError, Refused, Unreachable
from ..net.network import ip_of
from ..util.log_throttle import LogThrottle
from ..wire.calls import FAIL, PING, REPLY, CallTable
from ..wire.codec import decode, encode
from ..wire.command import Command, Ping, Reply
from ..wire.session import Established, Handshake, Session, refusal_frame
from ..wire.stream import Stream

HANDSHAKE_TIMEOUT_S = 10.0
CALL_TIMEOUT_S = 60.0
HEARTBEAT_S = 15.0
MISSED_HEARTBEATS = 4
MAX_CALLS_IN_FLIGHT = 100_000


class Incoming(Stream):
    """A call as its handler sees it. The handler is cancelled if the caller gives up or goes away."""

    task: asyncio.Task[None]

    def __init__(self, connection: "Connection", call_id: int, command: str) -> None:
        super().__init__(connection, -call_id)
        self.command = command
        self.connection = connection
        self.peer = connection.established.peer


class Outgoing(Stream, Generic[Reply]):
    """A call as its caller sees it. Leaving its `with` block before the reply cancels it."""

    def __init__(self, connection: "Connection", call_id: int, reply_type: type[Reply]) -> None:
        super().__init__(connection, call_id)
        self._reply_type = reply_type

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._table.abandon(self.wire_id)

    def let_finish(self) -> None:
        """Lets the handler run to its end, though nobody will read its reply."""
        self._table.forget(self.wire_id)

    async def reply(self) -> Reply:
        """Waits for the reply. Raises Refused, or another PeerError."""
        raw = await self.raw_reply()
        return decode(self._reply_type, raw.fields)

    async def raw_reply(self) -> "RawReply":
        while not self.is_answered:
            await self._next_arrival()
        if self.error:
            raise self.error
        return RawReply(self.reply_fields)


class RawReply(NamedTuple):
    """A reply that is passed on unread."""

    fields: object


Dispatch = Callable[[str, object, Incoming], Awaitable[object]]


async def _no_commands(name: str, fields: object, call: Incoming) -> object:
    raise Refused(Cause.UNKNOWN, "this end takes no commands")


class Connection(CallTable[Incoming], asyncio.Protocol):
    """Makes calls to one peer and serves its calls, each in a task. Only an `Endpoint` creates one."""

    def __init__(
        self,
        handshake: Handshake,
        log: logging.Logger,
        *,
        label: str,
        log_throttle: LogThrottle | None = None,
        heartbeats: bool = True,
        dispatch: Dispatch = _no_commands,
        preamble: bytes = b"",
        on_settled: Callable[[], None] | None = None,
    ) -> None:
        """The side that serves has `log_throttle`, whoever dialled. `preamble` goes before the handshake.

        `on_settled` is called when the handshake is over, one way or the other.
        """
        super().__init__()
        self.label = label
        self.dispatch = dispatch
        self.error: PeerError | None = None  # Set once the connection is closed.
        self.own_ip = self.far_ip = ""
        self.bytes_heard = 0
        self.is_essential = False  # It is never closed to make room for another, however idle it is.
        self.most_calls: float = MAX_CALLS_IN_FLIGHT  # Of the peer's, in flight at once.
        self._on_settled = on_settled
        self._log, self._log_throttle, self._heartbeats = log, log_throttle, heartbeats
        self.is_accepted = log_throttle is not None
        self._preamble = preamble
        self._loop = asyncio.get_running_loop()
        self._session = Session(handshake)
        self._transport: asyncio.Transport | None = None
        self._settled, self._closed = asyncio.Event(), asyncio.Event()
        self._close_callbacks: list[Callable[[], object]] = []
        self._flush_is_due = False
        self._silent_beats = 0
        self.heard_at = self._loop.time()
        self._timer: asyncio.TimerHandle | None = None

    @property
    def established(self) -> Established:
        assert self._session.established
        return self._session.established

    @property
    def is_established(self) -> bool:
        return self._session.established is not None

    def commands_in_flight(self) -> set[str]:
        """Gives the names of the peer's calls that have yet to be answered."""
        return {call.command for call in self._incoming.values()}

    async def ready(self) -> None:
        """Waits for the handshake. Raises PeerError if it fails."""
        await self._settled.wait()
        if self.error:
            raise self.error

    async def closed(self) -> None:
        await self._closed.wait()

    def on_close(self, callback: Callable[[], object]) -> None:
        """Runs `callback` when the connection ends, or now if it already has."""
        if self.error:
            callback()
        else:
            self._close_callbacks.append(callback)

    def open(self, request: Command[Reply]) -> Outgoing[Reply]:
        """Starts a call, for a caller that sends or receives items. Use it in a `with` block."""
        return self._open(type(request).__name__, encode(request), request.reply_type)

    def _open(self, name: str, fields: object, reply_type: type[Reply]) -> Outgoing[Reply]:
        if self.error:
            raise Unreachable(str(self.error))
        call_id = self._post_call(name, fields)
        call = self._outgoing[call_id] = Outgoing(self, call_id, reply_type)
        return call

    async def call(self, request: Command[Reply], timeout_s: float | None = CALL_TIMEOUT_S) -> Reply:
        """Sends a request and gives its reply. Raises Refused, or Unreachable after `timeout_s`."""
        with self.open(request) as call:
            if timeout_s is None:
                return await call.reply()
            timer = self._loop.call_later(timeout_s, self._time_out, call, type(request).__name__, timeout_s)
            try:
                return await call.reply()
            finally:
                timer.cancel()

    async def answers(self, timeout_s: float) -> bool:
        """Finds out whether the peer is alive. It has no handler for Ping, so a refusal counts."""
        try:
            await self.call(Ping(), timeout_s)
        except PeerError as error:
            return isinstance(error, Refused)
        return True

    async def relay(self, request: Command[Reply], caller: Stream) -> Reply:
        """Makes a call on behalf of another, who gets its items."""
        with self.open(request) as call:
            async for item in call:
                await caller.send(item)
            return await call.reply()

    async def relay_both_ways(self, request: Command[Reply], caller: Incoming) -> Reply:
        """Makes a call on behalf of another, passing items in both directions."""
        answer = await self.forward(type(request).__name__, encode(request), caller)
        reply: Reply = decode(request.reply_type, answer.fields)
        return reply

    async def forward(self, name: str, fields: object, caller: Incoming) -> RawReply:
        """Passes any command on to this connection's peer, with its items both ways. It is a Dispatch."""

        async def send_on() -> None:
            with contextlib.suppress(PeerError):  # The reply says what went wrong.
                async for item in caller:
                    await call.send(item)
                call.end()

        with self._open(name, fields, object) as call:
            sending = self._loop.create_task(send_on())
            try:
                async for item in call:
                    await caller.send(item)
                return await call.raw_reply()
            finally:
                sending.cancel()

    def post(self, *message: object) -> None:
        """Queues a message. Those posted in one turn of the event loop leave in one frame."""
        if self.error:
            return
        self._session.send(*message)
        if not self._flush_is_due:
            self._flush_is_due = True
            self._loop.call_soon(self._flush)

    def close(self) -> None:
        """Sends what is queued, and ends the connection."""
        self._flush()
        self._end(Unreachable(f"the connection to {self.label} was closed"))

    def cut(self, reason: str) -> None:
        """Ends the connection at once, with nothing more sent."""
        self._end(Unreachable(reason))
        if self._transport:
            self._transport.abort()

    def reject(self, reason: str) -> None:
        """Ends a handshake, telling the caller that there is no room for it."""
        self._fail(Crowded(reason))

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        if self.error:
            transport.close()
            return
        self.own_ip, self.far_ip = ip_of(transport, "sockname"), ip_of(transport)
        if self._preamble:
            self._transport.write(self._preamble)
        self._timer = self._loop.call_later(
            HANDSHAKE_TIMEOUT_S, self._fail, Unreachable(f"no handshake within {HANDSHAKE_TIMEOUT_S:g} s")
        )
        self._flush()

    def data_received(self, data: bytes) -> None:
        self.heard_at = self._loop.time()
        self._silent_beats = 0
        self.bytes_heard += len(data)
        try:
            for message in self._session.receive(data):
                if self.error:
                    return
                self._route(message)
        except PeerError as error:
            self._fail(error)
            return
        if not self._settled.is_set():
            self._flush()
            if self._session.established:
                self._settle()
                self._schedule_heartbeat()

    def connection_lost(self, exc: Exception | None) -> None:
        # A caller that is turned away before it has written loses the refusal, as the failed write ends it.
        kind = Crowded if isinstance(exc, BrokenPipeError) and not self.is_established else Unreachable
        self._end(kind(f"the connection to {self.label} ended" + (f" ({exc})" if exc else "")))

    def pause_writing(self) -> None:
        # A caller that reads no replies gets no more work done. If both ends paused, they could deadlock.
        if self.is_accepted and self._transport and not self.error:
            self._transport.pause_reading()

    def resume_writing(self) -> None:
        if self.is_accepted and self._transport and not self.error:
            self._transport.resume_reading()

    def _flush(self) -> None:
        self._flush_is_due = False
        if self._transport and not self._transport.is_closing() and (data := self._session.take_output()):
            self._transport.write(data)

    def _serve(self, call_id: int, name: str, fields: object) -> None:
        if call_id in self._incoming:
            raise ProtocolError("a call's id is already in use")
        if len(self._incoming) >= self.most_calls:
            raise ProtocolError(f"more than {self.most_calls} calls are in flight")
        call = self._incoming[call_id] = Incoming(self, call_id, name)
        call.task = self._loop.create_task(self._answer(call_id, name, fields, call), name=name[:60])

    def _cancel(self, call: Incoming) -> None:
        call.task.cancel()

    async def _answer(self, call_id: int, name: str, fields: object, call: Incoming) -> None:
        """Runs the handler of one of the peer's calls, and sends its reply or its failure."""
        try:
            answering = self.dispatch(name, fields, call)
            del fields  # A call may last as long as its job.
            reply = await answering
            self.post(REPLY, -call_id, reply.fields if isinstance(reply, RawReply) else encode(reply))
        except Refused as error:
            self.post(FAIL, -call_id, error.cause.value, str(error)[:MAX_REASON_CHARACTERS])
        except PeerError as error:
            self.post(FAIL, -call_id, Cause.UNAVAILABLE.value, str(error)[:MAX_REASON_CHARACTERS])
        except Exception as error:
            # A request that crashed the daemon would crash it again on every retry.
            self._log.exception("%s from %s failed", name, call.peer)
            self.post(
                FAIL, -call_id, Cause.INTERNAL.value, f"{name} failed inside the daemon: {error!r:.300}"
            )
        finally:
            self._incoming.pop(call_id, None)

    def _time_out(self, call: Stream, name: str, timeout_s: float) -> None:
        call.answer_arrived(Unreachable(f"{self.label} did not answer {name} within {timeout_s:g} s"))

    def _schedule_heartbeat(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._heartbeats and not self.error:
            self._timer = self._loop.call_later(HEARTBEAT_S, self._send_heartbeat)

    def _send_heartbeat(self) -> None:
        # Beats are counted, not timed, so that a pause of our own is not blamed on the peer.
        self._silent_beats += 1
        if self._silent_beats > MISSED_HEARTBEATS:
            self._fail(Unreachable(f"{self.label} was silent for {MISSED_HEARTBEATS * HEARTBEAT_S:g} s"))
            return
        self.post(PING)
        self._schedule_heartbeat()

    def _fail(self, error: PeerError) -> None:
        """Ends the connection because of the peer. During a handshake, the peer is told why."""
        if self.error or not self._transport:
            return
        if self._log_throttle:
            self._log_throttle.add(f"Dropped the connection from {self.label}: {error}")
        if self._session.established:
            self.cut(str(error))
            return
        if self.is_accepted and not self._session.has_answered and not self._transport.is_closing():
            self._transport.write(refusal_frame(error))
        self._end(error)

    def _settle(self) -> None:
        """Marks the handshake as over, whether it succeeded or not."""
        if not self._settled.is_set():
            self._settled.set()
            if self._on_settled:
                self._on_settled()

    def _end(self, error: PeerError) -> None:
        """Closes the transport, fails our calls, cancels the peer's, and runs the callbacks."""
        if self.error:
            return
        self.error = error
        if self._timer:
            self._timer.cancel()
        if self._transport:
            self._transport.close()
        for outgoing in self._outgoing.values():
            outgoing.answer_arrived(Unreachable(str(error)))
        self._outgoing.clear()
        for incoming in self._incoming.values():
            incoming.task.cancel()
        self._incoming.clear()
        self._settle()
        self._closed.set()
        for callback in self._close_callbacks:
            callback()
        self._close_callbacks.clear()
