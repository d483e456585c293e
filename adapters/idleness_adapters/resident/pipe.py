"""An editor's stdio, tethered to a resident by a connection that may break and be made again."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, suppress
from typing import Protocol

import anyio

from idleness import Clock, IdlenessError, Refused
from idleness.durations import SECOND, Duration
from idleness.records.backoff import backoff
from idleness_adapters.acp.frames import encode
from idleness_adapters.acp.jsonrpc import Json, error
from idleness_adapters.proxy.agent import refusal
from idleness_adapters.proxy.ports import Link, Listener
from idleness_adapters.racing import first_of
from idleness_adapters.resident.tether import Tether

_TO_FINISH = 3 * SECOND
"""For the open requests of a client that has closed our input."""


class Broken(IdlenessError):
    """A later connection may work."""


class Wire(Protocol):
    """One connection. Its methods raise `Broken`, or any other of our errors if there will be no more."""

    def lines(self) -> AsyncIterator[bytes]: ...

    async def write(self, line: bytes) -> None: ...


class Pipe(Listener):
    """The first connection is tried once, so that a wrong address is known at once."""

    def __init__(
        self,
        client: Link,
        connect: Callable[[], AbstractAsyncContextManager[Wire]],
        clock: Clock,
        patience: Duration,
    ) -> None:
        self._client, self._connect, self._clock, self._patience = client, connect, clock, patience
        self._tether = Tether(returns=True)
        self._to_write, self._has_room, self._client_gone = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self._leaving = False
        client.listen(self)
        self.pressure_changed()

    async def run(self) -> None:
        """Until the client leaves. The agent outlives that."""
        try:
            await first_of(self._keep_connected, self._until_client_leaves)
        except IdlenessError as failure:
            self._client.send([encode(error(id, str(failure))) for id in self._tether.open_ids])
            raise
        finally:
            with anyio.CancelScope(shield=True):
                await self._client.flush()
            self._client.close()

    async def _until_client_leaves(self) -> None:
        await self._client_gone.wait()
        with self._clock.move_on_after(_TO_FINISH):
            while self._tether.open_ids and not self._client.broken:
                await self._clock.sleep(SECOND // 50)
        self._tether.leave(cleanly=True)
        self._leaving = True
        self._to_write.set()
        await self._clock.sleep(SECOND)

    async def _keep_connected(self) -> None:
        failures, lost_at = 0, None
        while not self._leaving:
            try:
                async with self._connect() as wire:
                    failures, lost_at = 0, 0
                    self._tether.reconnect()
                    await first_of(lambda: self._read(wire), lambda: self._write(wire))
            except Broken as failure:
                now = self._clock.now()
                if lost_at is None or now - (lost_at := lost_at or now) >= self._patience:
                    raise Refused(str(failure)) from None
                await self._clock.sleep(backoff(failures := failures + 1, SECOND // 20, 2 * SECOND))

    async def _read(self, wire: Wire) -> None:
        async for line in wire.lines():
            if frame := self._tether.to_client(line):
                self._client.send([frame])
            else:
                self._to_write.set()
            self.pressure_changed()
            await self._has_room.wait()
        raise Broken("the connection was closed")

    async def _write(self, wire: Wire) -> None:
        while True:
            self._to_write.clear()
            for line in self._tether.outgoing():
                with suppress(Broken):  # The reader finds out why.
                    await wire.write(line)
            await self._to_write.wait()

    # As the client's listener

    def frames(self, frames: list[bytes]) -> None:
        for frame in frames:
            self._client.send(self._tether.from_client(frame))
        self._to_write.set()
        self.pressure_changed()

    def too_large(self, envelope: Json) -> None:
        self._client.send([encode(refusal(envelope, "client"))])

    def pressure_changed(self) -> None:
        self._client.flow(not self._tether.full)
        self._has_room.clear() if self._client.full else self._has_room.set()
        if self._client.broken:
            self.ended()

    def ended(self) -> None:
        self._client_gone.set()
