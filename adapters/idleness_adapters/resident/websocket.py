"""A connection to a resident through a service's gateway."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.typing import Subprotocol

from idleness import Refused
from idleness_adapters.client.http import is_loopback
from idleness_adapters.resident.pipe import Broken, Wire
from idleness_adapters.resident.protocol import GONE, LARGEST_MESSAGE, RETURN_TICKET, SUBPROTOCOL

_PING_SECONDS = 10


class GatewayAddress:
    """`url` is the gateway's, with `http` or `https`."""

    def __init__(self, url: str, token: str) -> None:
        self._url, self._token = url, token
        self._place = url.split("/")[2].rpartition("@")[2]

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Wire]:
        async with await self._open() as socket:
            assert socket.response is not None
            self._token = socket.response.headers.get(RETURN_TICKET, self._token)
            yield _Socket(socket)

    async def _open(self) -> ClientConnection:
        try:
            return await connect(
                "ws" + self._url.removeprefix("http"),
                additional_headers={"Authorization": f"Bearer {self._token}"},
                subprotocols=[Subprotocol(SUBPROTOCOL)],
                compression=None,
                max_size=LARGEST_MESSAGE,
                ping_interval=_PING_SECONDS,
                close_timeout=2,
                proxy=None if is_loopback(self._url) else True,
            )
        except InvalidStatus as refusal:
            status, said = refusal.response.status_code, "and not as the service does"
            with suppress(ValueError, KeyError, TypeError):
                said = json.loads(refusal.response.body or b"")["message"]
            raise (Broken if status >= 500 else Refused)(f"{self._place} answered {status}: {said}") from None
        except (OSError, WebSocketException, ImportError) as error:
            cause = str(error) or type(error).__name__
            raise Broken(f"cannot reach the service at {self._place}: {cause}") from None


class _Socket(Wire):
    def __init__(self, socket: ClientConnection) -> None:
        self._socket = socket

    async def lines(self) -> AsyncIterator[bytes]:
        with suppress(ConnectionClosed):
            while True:
                for line in (await self._socket.recv(decode=False)).split(b"\n"):
                    yield line
        if self._socket.close_code == GONE:
            raise Refused(self._socket.close_reason or "the workspace is gone")

    async def write(self, line: bytes) -> None:
        try:
            await self._socket.send(line)
        except ConnectionClosed:
            raise Broken("the connection was closed") from None
