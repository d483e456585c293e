"""Listening, and stopping on a signal without dropping what is in flight."""

import asyncio
import gc
import os
import signal
import socket
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any

import anyio
import uvicorn
from starlette.types import ASGIApp

from idleness import Invalid, Refused
from idleness_adapters.resident.protocol import LARGEST_MESSAGE
from idleness_adapters.service.http.connections import MAX_CONNECTIONS, SECONDS, Acceptor, Awaited, Connection
from idleness_adapters.service.http.open_files import raise_limit
from idleness_adapters.service.http.waiting import STOPPING

GRACE_SECONDS = 10
"""How long requests in flight get to finish after a signal."""


def listen(host: str, port: int) -> socket.socket:
    """Bind first, so that a busy port is the first thing that the user hears of."""
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    except (OSError, UnicodeError):
        raise Invalid("--host", f"{host!r} is not an address, or a name for one") from None
    try:
        listener = socket.create_server(address, family=family, backlog=2048)
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise Refused(f"cannot listen on {host}:{port}: {cause}; choose another --host or --port") from None
    # Accepted sockets inherit this. Without it, a small answer can wait 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener


def url_of(listener: socket.socket) -> str:
    return _url(*listener.getsockname()[:2])


def _url(host: object, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in str(host) else f"http://{host}:{port}"


class Server(uvicorn.Server):
    """Uvicorn's, with our `Acceptor` at its listeners."""

    def __init__(self, app: ASGIApp) -> None:
        self.acceptor = Acceptor(
            app,
            min(raise_limit() // 2, MAX_CONNECTIONS),
            self._connection,
        )
        super().__init__(
            uvicorn.Config(
                self.acceptor.serve,
                interface="asgi3",
                lifespan="off",
                log_config=None,
                access_log=False,
                server_header=False,
                proxy_headers=False,
                http=Connection,
                ws="websockets-sansio",
                ws_max_size=LARGEST_MESSAGE,
                ws_per_message_deflate=False,  # Its state would be most of what an idle client costs.
                timeout_keep_alive=int(SECONDS[Awaited.NEXT_REQUEST]),
                timeout_graceful_shutdown=GRACE_SECONDS,
            )
        )

    def _connection(self, state: dict[str, Any]) -> Connection:
        state[STOPPING] = lambda: self.should_exit
        return Connection(self.config, self.server_state, state)

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # Uvicorn would raise the signal again, and so end the process before its runs are handed over.

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        self._listeners = sockets or []
        await super().startup([])

    async def main_loop(self) -> None:
        async with anyio.create_task_group() as group:
            group.start_soon(self.acceptor.end_late_waits)
            for listener in self._listeners:
                group.start_soon(self.acceptor.accept, listener)
            await super().main_loop()
            group.cancel_scope.cancel()


async def serve_until_signal(
    app: ASGIApp,
    listener: socket.socket,
    *beside: Callable[[], Coroutine[object, object, None]],
) -> None:
    """Serve until SIGTERM or SIGINT. The tasks `beside` it are cancelled once the requests have finished."""
    # Requests that wait for a group commit would survive many young collections, and so set off full ones.
    gc.freeze()
    gc.set_threshold(50_000)
    server = Server(app)
    with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:

        async def stop_on_signal() -> None:
            await anext(signals)
            server.should_exit = True
            await anext(signals)
            server.force_exit = server.should_exit = True

        async with anyio.create_task_group() as group:
            for task in stop_on_signal, *beside:
                group.start_soon(task)
            await server.serve([listener])
            group.cancel_scope.cancel()
        # A request that was cut short may hold a claim, which it hands over while the store is still open.
        unfinished = list(server.acceptor.requests)
        for request in unfinished:
            if not request.cancelling():
                request.cancel()
        await asyncio.gather(*unfinished, return_exceptions=True)
