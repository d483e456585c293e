"""How many connections the server has, and how long each may keep it waiting.

A connection is either being served, or we are waiting for its client. Each wait has a limit, and at the cap
those who have kept us waiting longest make room. So silent clients cannot shut out a report. If all are being
served, new ones stay in the listener's backlog.
"""

import asyncio
import logging
import re
import socket
from collections.abc import Callable
from enum import Enum, auto
from math import inf
from time import monotonic
from typing import Any

from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from idleness_adapters.service.http.waiting import CROWDED

log = logging.getLogger("idleness")


class Awaited(Enum):
    """What we are waiting for a client to send."""

    HEAD = auto()
    BODY = auto()
    NEXT_REQUEST = auto()
    NOTHING = auto()
    """It is being served. So is a WebSocket, whose pings find a client that has gone."""


SECONDS = {Awaited.HEAD: 10, Awaited.BODY: 20, Awaited.NEXT_REQUEST: 75, Awaited.NOTHING: inf}
MAX_HEAD = 64 * 1024
MAX_CONNECTIONS = 16384

_FAIR_CHANCE = 0.25
"""In seconds. Nobody has to make room sooner, because its request may be on its way."""
_CONNECTION = "connection"
"""The key of a request's `Connection`, in its `state`."""
_OFFER = re.compile(rb"\A((?:[^\r\n]++\r\n)+?)upgrade:(?![ \t]*websocket)[^\r\n]*\r\n", re.IGNORECASE)
"""Java's client offers HTTP/2 with every request, and httptools skips the body of a request that does."""


class Connection(HttpToolsProtocol):
    """Uvicorn's, which by itself would wait for ever, and read a head of any size.

    This extends only the callbacks that asyncio and httptools define, and reads none of uvicorn's state.
    """

    awaited, since = Awaited.NOTHING, 0.0
    _head_size = _unanswered = 0
    _wire: asyncio.Transport | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._wire = transport
        self._await(Awaited.HEAD)

    def data_received(self, data: bytes) -> None:
        if self.awaited is not Awaited.BODY and (offer := _OFFER.match(data)):
            data = offer[1] + data[offer.end() :]
        super().data_received(data)
        self._head_size = self._head_size + len(data) if self.awaited is Awaited.HEAD else 0
        if self._head_size > MAX_HEAD:
            self.end(_refusal("400 Bad Request", f"A request's head may have at most {MAX_HEAD} bytes."))

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._await(Awaited.HEAD)

    def on_headers_complete(self) -> None:
        super().on_headers_complete()
        self._unanswered += 1
        self._await(Awaited.BODY)

    def on_message_complete(self) -> None:
        super().on_message_complete()
        self._await(Awaited.NOTHING if self._unanswered else Awaited.NEXT_REQUEST)

    def answered(self) -> None:
        self._unanswered -= 1
        if self.awaited is Awaited.NOTHING and not self._unanswered:
            self._await(Awaited.NEXT_REQUEST)

    def end_if_late(self, now: float) -> None:
        if self._wire and self._wire.get_protocol() is self and self._wire.get_write_buffer_size():
            if now - self.since > SECONDS[Awaited.NEXT_REQUEST]:  # It does not read what it has asked for.
                self.end()
        elif now - self.since > SECONDS[self.awaited]:
            expects_an_answer = self.awaited is Awaited.HEAD or self._unanswered
            self.end(_refusal("408 Request Timeout") if expects_an_answer else b"")

    def end(self, last_words: bytes = b"") -> None:
        if self._wire:
            self._wire.write(last_words)
            self._wire.abort()

    def _await(self, awaited: Awaited) -> None:
        self.awaited, self.since = awaited, monotonic()


def _refusal(status: str, text: str = "") -> bytes:
    return f"HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {len(text)}\r\n\r\n{text}".encode()


class Acceptor:
    """The event loop's own would accept every connection, until no file is left for anything else."""

    def __init__(self, app: ASGIApp, cap: int, connection: Callable[[dict[str, Any]], Connection]) -> None:
        """`connection` makes one whose requests have the `state` that it is given."""
        self._app, self._cap, self._connection = app, cap, connection
        self._accepted: dict[socket.socket, Connection] = {}
        self._opening: set[asyncio.Task[None]] = set()
        self.requests: set[asyncio.Task[Any]] = set()
        """Those that are being served."""

    async def serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        """The application, as the server must call it."""
        request, connection = asyncio.current_task(), scope["state"][_CONNECTION]
        assert request is not None
        self.requests.add(request)
        try:
            await self._app(scope, receive, send)
        finally:
            self.requests.remove(request)
            connection.answered()

    def connections(self) -> list[Connection]:
        """Those that are open. Only its socket shows this for one that has become a WebSocket."""
        self._accepted = {each: known for each, known in self._accepted.items() if each.fileno() >= 0}
        return list(self._accepted.values())

    async def accept(self, listener: socket.socket) -> None:
        """Until cancelled."""
        loop, ready = asyncio.get_running_loop(), asyncio.Event()
        listener.setblocking(False)
        while True:
            loop.add_reader(listener, ready.set)
            try:
                await ready.wait()
            finally:
                loop.remove_reader(listener)
            ready.clear()
            if not self._take(listener):
                self._make_room()
                await asyncio.sleep(0.02)

    async def end_late_waits(self) -> None:
        """Until cancelled."""
        while True:
            await asyncio.sleep(1)
            now = monotonic()
            for each in self.connections():
                each.end_if_late(now)

    def _crowded(self) -> bool:
        """Whether a request that may take long must be turned away, to leave room for reports."""
        return len(self.requests) > self._cap * 3 // 4

    def _take(self, listener: socket.socket) -> bool:
        """Return False if there is no room for all that may be waiting."""
        while len(self._accepted) < self._cap or len(self.connections()) < self._cap:
            try:
                accepted, _ = listener.accept()
            except (BlockingIOError, ConnectionAbortedError):
                return True
            except OSError as error:
                log.debug("cannot accept a connection: %s", error)
                break
            state: dict[str, Any] = {CROWDED: self._crowded}
            self._accepted[accepted] = state[_CONNECTION] = self._connection(state)
            task = asyncio.create_task(self._open(accepted, state[_CONNECTION]))
            self._opening.add(task)
            task.add_done_callback(self._opening.discard)
        return False

    async def _open(self, accepted: socket.socket, connection: Connection) -> None:
        try:
            await asyncio.get_running_loop().connect_accepted_socket(lambda: connection, accepted)
        except OSError:
            accepted.close()

    def _make_room(self) -> None:
        before = monotonic() - _FAIR_CHANCE
        waiting = [
            each for each in self.connections() if each.awaited is not Awaited.NOTHING and each.since < before
        ]
        # First those that have yet to finish a request, and only then those that are between two.
        waiting.sort(key=lambda each: (each.awaited is Awaited.NEXT_REQUEST, each.since))
        for each in waiting[: 1 + self._cap // 8]:
            each.end()
