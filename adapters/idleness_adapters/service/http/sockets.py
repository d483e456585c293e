"""A client's WebSocket, as the gateway's relay needs it."""

import asyncio
from collections import deque
from contextlib import suppress

from fastapi import WebSocket, WebSocketDisconnect

from idleness_adapters.resident.protocol import is_control
from idleness_adapters.resident.tether import Tether
from idleness_adapters.service.gateway.relay import Client, Left

_LEFT = 1000, 1001


class TetheredSocket(Client):
    """Its client keeps its own tether, as `idleness connect` does. A message is one or more lines."""

    def __init__(self, socket: WebSocket) -> None:
        self._socket = socket
        self._lines: asyncio.Queue[bytes] = asyncio.Queue(1)

    async def listen(self) -> None:
        """Until the socket closes. The client will be back, so nothing needs saying."""
        while (message := await self._socket.receive())["type"] == "websocket.receive":
            for line in (message.get("bytes") or (message.get("text") or "").encode()).split(b"\n"):
                await self._lines.put(line)
        await self._lines.put(b"")
        await self._lines.put(b"")

    async def read(self) -> bytes:
        return await self._lines.get()

    async def write(self, lines: list[bytes]) -> None:
        try:
            if lines:
                await self._socket.send_bytes(b"\n".join(lines))
        except (WebSocketDisconnect, RuntimeError):
            raise Left from None


class PlainSocket(Client):
    """Its client speaks ACP's remote transport, one frame to a text message, so its tether is here."""

    def __init__(self, socket: WebSocket) -> None:
        self._socket, self._tether = socket, Tether(returns=False)
        self._lines: deque[bytes] = deque()
        self._to_read, self._has_room = asyncio.Event(), asyncio.Event()

    async def listen(self) -> None:
        """What it sent before it left is still delivered, so this never returns."""
        while (message := await self._socket.receive())["type"] == "websocket.receive":
            if (text := message.get("text")) is not None:  # The transport says to ignore binary messages.
                # In JSON a newline is only white space, and here it would end the line.
                await self._send(self._tether.from_client(text.replace("\n", " ").encode(errors="replace")))
                self._to_read.set()
            while self._tether.full:
                self._has_room.clear()
                await self._has_room.wait()
        self._tether.leave(cleanly=message.get("code") in _LEFT)
        self._to_read.set()
        await asyncio.Event().wait()

    async def read(self) -> bytes:
        while not self._lines:
            self._to_read.clear()
            self._lines += self._tether.outgoing()
            if not self._lines:
                await self._to_read.wait()
        return self._lines.popleft()

    async def write(self, lines: list[bytes]) -> None:
        await self._send([frame for frame in map(self._tether.to_client, lines) if frame])
        self._has_room.set()
        if any(map(is_control, lines)):
            self._to_read.set()

    async def _send(self, frames: list[bytes]) -> None:
        with suppress(WebSocketDisconnect, RuntimeError):  # `listen` hears of it too.
            for frame in frames:
                await self._socket.send_text(frame.decode(errors="replace"))
