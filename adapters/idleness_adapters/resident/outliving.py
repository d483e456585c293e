"""`idleness run --outlive`: the same daemon on a laptop, with one agent and its own decider."""

import asyncio
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

from idleness import Clock, Refused
from idleness.durations import SECOND
from idleness.values import Value
from idleness_adapters.acp.frames import MAX_FRAME
from idleness_adapters.proxy.proxy import Proxy
from idleness_adapters.proxy.states import AgentState
from idleness_adapters.racing import first_of
from idleness_adapters.resident.doorway import Connection, keep_door
from idleness_adapters.resident.hub import Hub
from idleness_adapters.resident.pipe import Broken, Wire
from idleness_adapters.resident.protocol import Hello

_FOR_THE_FIRST_CLIENT = 10 * SECOND


async def stay(path: Path, hub: Hub, proxy: Proxy, clock: Clock, has_sessions: Callable[[], bool]) -> None:
    """Until it has no client, and its agent has been stopped because nothing was owed or kept."""

    def asked(connection: Connection, said: Value) -> None:
        if isinstance(said, Hello):
            connection.place = hub, hub.join(said, connection)

    async def until_unneeded() -> None:
        began = clock.now()
        while True:
            await clock.sleep(SECOND // 4)
            hub.tidy()
            unused = not has_sessions() and clock.now() - began > _FOR_THE_FIRST_CLIENT
            if not hub.seats.present and (proxy.state is AgentState.ASLEEP or unused):
                return

    await first_of(until_unneeded, lambda: keep_door(path, asked))


class _Stream(Wire):
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    async def lines(self) -> AsyncIterator[bytes]:
        try:
            while (line := await self._reader.readline()).endswith(b"\n"):
                yield line[:-1]
        except OSError:
            return

    async def write(self, line: bytes) -> None:
        try:
            self._writer.write(line + b"\n")
            await self._writer.drain()
        except OSError:
            raise Broken("the connection was closed") from None


@asynccontextmanager
async def wire_through(door: socket.socket | None) -> AsyncIterator[Wire]:
    if door is None:
        raise Refused("the agent's daemon has ended")
    ours, theirs = socket.socketpair()
    with door:
        with theirs:
            socket.send_fds(door, [b"."], [theirs.fileno()] * 2)
        reader, writer = await asyncio.open_unix_connection(sock=ours, limit=2 * MAX_FRAME)
        try:
            yield _Stream(reader, writer)
        finally:
            writer.close()
