"""An agent behind a service's gateway. A connection that drops is picked up again, unknown to the proxy."""

import asyncio
import json
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

import anyio
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException

from idleness import Clock
from idleness.durations import SECOND, Duration
from idleness.records.backoff import backoff
from idleness_adapters.client.http import is_loopback
from idleness_adapters.proxy.links.channel import (
    CONNECTION_ID,
    GONE,
    LARGEST_MESSAGE,
    RECEIVED,
    REPLACED,
    RESTARTING,
    RESUME,
    Channel,
)
from idleness_adapters.proxy.ports import AgentFailure, AgentLink, Exit, Launcher, Listener

_FINAL = (REPLACED, GONE, RESTARTING)
_PING_SECONDS = 10


class Unreachable(AgentFailure):
    """A later attempt may work."""

    def __init__(self, cause: str, *, nobody_there: bool = False) -> None:
        super().__init__(cause)
        self.nobody_there = nobody_there


class Denied(AgentFailure):
    def __init__(self, cause: str, status: int) -> None:
        super().__init__(cause)
        self.status = status


async def open_socket(url: str, headers: Mapping[str, str]) -> ClientConnection:
    """`url` is the gateway's, with `http` or `https`."""
    place = url.split("/")[2].rpartition("@")[2]
    try:
        return await connect(
            "ws" + url.removeprefix("http"),
            additional_headers=headers,
            compression=None,
            max_size=LARGEST_MESSAGE,
            ping_interval=_PING_SECONDS,
            close_timeout=2,
            proxy=None if is_loopback(url) else True,
        )
    except InvalidStatus as refusal:
        status, said = refusal.response.status_code, "and not as the service does"
        with suppress(ValueError, KeyError, TypeError):
            said = json.loads(refusal.response.body or b"")["message"]
        cause = f"{place} answered {status}: {said}"
        raise (Unreachable(cause) if status >= 500 else Denied(cause, status)) from None
    except (OSError, WebSocketException, ImportError) as error:
        cause = f"cannot reach the service at {place}: {str(error) or type(error).__name__}"
        raise Unreachable(cause, nobody_there=isinstance(error, ConnectionRefusedError)) from None


async def receive_text(socket: ClientConnection) -> str | None:
    with suppress(ConnectionClosed):
        while isinstance(message := await socket.recv(), bytes):
            pass
        return message
    return None


async def send_text(socket: ClientConnection, message: str) -> bool:
    with suppress(ConnectionClosed):
        await socket.send(message)
        return True
    return False


class GatewayLauncher(Launcher):
    """The first connection is tried once, so that a wrong address is known at once.

    Later ones are retried.
    """

    def __init__(self, url: str, token: str, clock: Clock, patience: Duration) -> None:
        self._url, self._token, self._clock, self._patience = url, token, clock, patience
        self._connected_before = False

    async def launch(self) -> AgentLink:
        socket = await self.open("new")
        self._connected_before = True
        return GatewayLink(self, socket)

    async def open(self, resume: str) -> ClientConnection:
        failures, gives_up_at = 0, self._clock.now() + self._patience
        while True:
            try:
                return await open_socket(
                    self._url, {"Authorization": f"Bearer {self._token}", RESUME: resume}
                )
            except Unreachable:
                pause = backoff(failures := failures + 1, SECOND // 10, 2 * SECOND)
                if not self._connected_before or self._clock.now() + pause >= gives_up_at:
                    raise
                await self._clock.sleep(pause)


class GatewayLink(Channel, AgentLink):
    processes = freezer = None

    def __init__(self, launcher: GatewayLauncher, socket: ClientConnection) -> None:
        super().__init__(resumable=True)
        assert socket.response is not None
        self.id = socket.response.headers.get(CONNECTION_ID, "")
        self._launcher, self._socket = launcher, socket
        self._cause, self._reconnecting = "the connection to the service was closed", False

    @property
    def full(self) -> bool:
        """The client is not read during a reconnection, so what it sends then is never in doubt."""
        return super().full or self._reconnecting

    def listen(self, listener: Listener) -> None:
        super().listen(listener)
        self._task = asyncio.create_task(self._run())

    async def end_input(self) -> None:
        """The agent outlives the connection."""

    async def exit(self) -> Exit:
        return Exit(self._cause)

    async def stop(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])
        await self._socket.close()

    async def _run(self) -> None:
        try:
            while True:
                await self.carry(partial(receive_text, self._socket), partial(send_text, self._socket))
                if self.broken or not await self._reconnect():
                    return
        finally:
            self._listener.ended()

    async def _reconnect(self) -> bool:
        self._set_reconnecting(True)
        with anyio.move_on_after(2):
            await self._socket.wait_closed()
        if self._socket.close_code in _FINAL:
            self._cause = self._socket.close_reason or self._cause
            return False
        try:
            self._socket = await self._launcher.open(f"{self.id} {self.received}")
        except AgentFailure as failure:
            self._cause = f"the connection to the service was lost, and could not be picked up ({failure})"
            return False
        received = self._socket.response.headers.get(RECEIVED, "") if self._socket.response else ""
        if not (received.isdecimal() and self.rewind(int(received))):
            self._cause = "the connection to the service was lost, with what was on its way"
            return False
        self._set_reconnecting(False)
        return True

    def _set_reconnecting(self, reconnecting: bool) -> None:
        self._reconnecting = reconnecting
        self._listener.pressure_changed()
