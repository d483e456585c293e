"""How many connections the server has, and how long each may keep it waiting.

A connection is either being served, or we are waiting for its client. Each wait has a limit, and at the cap
those who have kept us waiting longest make room. So silent clients cannot shut out a report. If all are being
served, new ones stay in the listener's backlog.
"""

import asyncio
import logging
import socket
from collections.abc import Callable
from contextlib import suppress
from math import inf
from time import monotonic

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.server import ServerState

log = logging.getLogger("idleness")

HEAD_SECONDS, BODY_SECONDS, IDLE_SECONDS = 10, 20, 75
MAX_HEAD = 64 * 1024
MAX_CONNECTIONS = 16384

_FAIR_CHANCE = 0.25
"""In seconds. Nobody has to make room sooner, because its request may be on its way."""
_TIMED_OUT = b"HTTP/1.1 408 Request Timeout\r\nconnection: close\r\ncontent-length: 0\r\n\r\n"


class Connection(HttpToolsProtocol):
    """Uvicorn's, which by itself would wait for ever, and read a head of any size."""

    since, patience = 0.0, inf
    """When the present wait for the client began, and how long it may last."""
    _head = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._wait(HEAD_SECONDS)

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserError:
            self.send_400_response("Invalid HTTP request received.")
        except httptools.HttpParserUpgrade as upgrade:
            self._upgrade(data[upgrade.args[0] :])
        else:
            self._head = self._head + len(data) if self.patience == HEAD_SECONDS else 0
            if self._head > MAX_HEAD:
                self.send_400_response(f"A request's head may have at most {MAX_HEAD} bytes.")

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._wait(HEAD_SECONDS)

    def on_headers_complete(self) -> None:
        self._wait(BODY_SECONDS)
        if self._should_upgrade() or not self.parser.should_upgrade():
            super().on_headers_complete()

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_message_complete()
            self._wait(IDLE_SECONDS if self.cycle.response_complete else inf)

    def on_response_complete(self) -> None:
        if self.patience == inf and not self.pipeline:
            self._wait(IDLE_SECONDS)
        super().on_response_complete()

    def end_if_late(self, now: float) -> None:
        if now - self.since > (IDLE_SECONDS if self.flow.write_paused else self.patience):
            if self.patience != IDLE_SECONDS and not (self.cycle and self.cycle.response_started):
                self.transport.write(_TIMED_OUT)
            self.transport.abort()

    def _wait(self, patience: float) -> None:
        self.since, self.patience = monotonic(), patience

    def _upgrade(self, rest: bytes) -> None:
        """Java's client offers HTTP/2 with every request. The parser skips such a body, so start it again."""
        if self._should_upgrade():
            return self.handle_websocket_upgrade()
        if (method := self.parser.get_method()) == b"CONNECT":
            return self.send_400_response("Invalid HTTP request received.")
        headers = b"".join(b"%b: %b\r\n" % header for header in self.headers if header[0] != b"upgrade")
        self.parser = httptools.HttpRequestParser(self)
        return self.data_received(b"%b %b HTTP/1.1\r\n%b\r\n%b" % (method, self.url, headers, rest))


class Acceptor:
    """The event loop's own would accept every connection, until no file is left for anything else."""

    def __init__(self, state: ServerState, cap: int, connection: Callable[[], Connection]) -> None:
        self._state, self._cap, self._connection = state, cap, connection
        self._opening: set[asyncio.Task[None]] = set()

    def crowded(self) -> bool:
        """Whether a request that may take long must be turned away, to leave room for reports."""
        return len(self._state.tasks) > self._cap * 3 // 4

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
            for each in self._connections():
                each.end_if_late(now)

    def _take(self, listener: socket.socket) -> bool:
        """Return False if there is no room for all that may be waiting."""
        while len(self._state.connections) + len(self._opening) < self._cap:
            try:
                accepted, _ = listener.accept()
            except (BlockingIOError, ConnectionAbortedError):
                return True
            except OSError as error:
                log.debug("cannot accept a connection: %s", error)
                break
            task = asyncio.create_task(self._open(accepted))
            self._opening.add(task)
            task.add_done_callback(self._opening.discard)
        return False

    async def _open(self, accepted: socket.socket) -> None:
        with suppress(OSError):
            await asyncio.get_running_loop().connect_accepted_socket(self._connection, accepted)

    def _make_room(self) -> None:
        before = monotonic() - _FAIR_CHANCE
        waiting = [each for each in self._connections() if each.patience != inf and each.since < before]
        # First those that have yet to finish a request, and only then those that are between two.
        waiting.sort(key=lambda each: (each.patience == IDLE_SECONDS, each.since))
        for each in waiting[: 1 + self._cap // 8]:
            each.transport.abort()

    def _connections(self) -> list[Connection]:
        """WebSockets are not among them: their pings find a client that has gone."""
        return [each for each in self._state.connections if isinstance(each, Connection)]
