"""Calls to a local daemon without asyncio, whose import would double a short command's time."""

import os
from collections.abc import Generator, Iterable
from contextlib import suppress
from typing import Any, Self

from ..auth.local_handshake import LocalInitiator, local_address_name
from ..errors import Unreachable
from ..host import connect_locally
from ..identity import Service
from ..wire.calls import Call, CallTable
from ..wire.codec import decode, encode
from ..wire.command import Command, Reply
from ..wire.session import Session

_CONNECT_TIMEOUT_S = 20.0
_NO_MORE = object()


class BlockingConnection(CallTable[Call]):
    """Makes one call at a time.

    Connecting raises OSError if nothing listens; later failures are PeerErrors.
    `timeout_s` bounds each silence, and may be changed between calls; when it passes, TimeoutError is raised.
    """

    def __init__(
        self, home: str | os.PathLike[str], service: Service, timeout_s: float | None = 120.0
    ) -> None:
        super().__init__()
        self.timeout_s = timeout_s
        self._service = service
        self._socket = connect_locally(local_address_name(home, service), _CONNECT_TIMEOUT_S)
        self._session = Session(LocalInitiator(service))
        try:
            while not self._session.established:
                self._exchange()
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._socket.close()

    def post(self, *message: object) -> None:
        self._session.send(*message)

    def call(self, request: Command[Reply], items: Iterable[object] | None = None) -> Reply:
        """Sends the request, and `items` as its stream, and gives the reply."""
        conversation = self.stream(request, items)
        while True:
            try:
                next(conversation)
            except StopIteration as end:
                reply: Reply = end.value
                return reply

    def stream(
        self, request: Command[Reply], items: Iterable[object] | None = None
    ) -> Generator[Any, None, Reply]:
        """Sends the request and `items`, yields the items that come back, and returns the reply."""
        self.abandon(self._last_call_id)  # In case its reader stopped early.
        call_id = self._post_call(type(request).__name__, encode(request))
        call = self._outgoing[call_id] = Call(self, call_id)
        unsent = None if items is None else iter(items)
        while call.unread or not call.is_answered:
            if unsent and call.credit > 0 and not call.is_answered:
                if (item := next(unsent, _NO_MORE)) is _NO_MORE:
                    call.end()
                    unsent = None
                else:
                    call.put_item(item)
            elif call.unread:
                yield call.take_item()
            else:
                self._exchange()
        if call.error:
            raise call.error
        reply: Reply = decode(request.reply_type, call.reply_fields)
        return reply

    def _exchange(self) -> None:
        """Sends what is queued, waits for some bytes, and hands their messages to the call."""
        try:
            self._socket.settimeout(self.timeout_s)
            if output := self._session.take_output():
                with suppress(ConnectionError):  # It may have said why it hung up.
                    self._socket.sendall(output)
            data = self._socket.recv(256 * 1024)
        except ConnectionError:
            data = b""
        if not data:
            raise Unreachable(f"the {self._service} closed the connection")
        for message in self._session.receive(data):
            self._route(message)
