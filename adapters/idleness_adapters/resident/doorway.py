"""A resident's socket, and the connections that come through it.

A caller sends no bytes through the socket itself. It hands over an input and an output, such as those of an
engine's exec, and waits until the socket closes. So frames make no extra hop.
"""

import asyncio
import os
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import anyio

from idleness.values import Value
from idleness_adapters.acp.jsonrpc import Json
from idleness_adapters.proxy.links.pipes import PipeLink
from idleness_adapters.proxy.ports import Link, Listener
from idleness_adapters.resident.hub import Hub
from idleness_adapters.resident.protocol import Bye, control, control_in, is_control
from idleness_adapters.resident.seats import Seat

_TO_SPEAK = 10
"""Seconds, for a caller to hand its descriptors over."""


class Connection(Listener):
    """Its control lines go to `asked`, and its frames to the hub in which it has a seat."""

    def __init__(
        self,
        link: Link,
        asked: Callable[["Connection", Value], None],
        closed: Callable[[], None] = lambda: None,
    ) -> None:
        self._link, self._asked, self._closed = link, asked, closed
        self.place: tuple[Hub, Seat] | None = None
        self.before_each: Callable[[bytes], None] | None = None
        self.is_open = True
        link.listen(self)
        link.flow(True)

    def say(self, value: Value) -> None:
        self.send([control(value)])

    # As a seat's outlet

    @property
    def full(self) -> bool:
        return self._link.full

    def send(self, frames: Sequence[bytes]) -> None:
        self._link.send(frames)

    def flow(self, reading: bool) -> None:
        self._link.flow(reading and self.is_open)

    def catch_up(self) -> None:
        self._link.catch_up()

    def close(self, bye: Bye | None = None) -> None:
        if self.is_open:
            self.is_open = False
            self._link.flow(False)
            self.stand_up(bye)
            self._closing = asyncio.create_task(self._finish())

    def stand_up(self, bye: Bye | None) -> None:
        place, self.place = self.place, None
        if place and place[1].outlet is self:
            place[0].leave(place[1], bye)

    # As its link's listener

    def frames(self, frames: list[bytes]) -> None:
        for line in frames:
            if not self.is_open:
                return
            if not is_control(line):
                if self.before_each:
                    self.before_each(line)
                if self.place:
                    self.place[0].heard(self.place[1], line)
            elif isinstance(said := control_in(line), Bye | None):
                self.close(said)
            else:
                self._asked(self, said)

    def too_large(self, envelope: Json) -> None:
        """A tether sends no such line."""

    def pressure_changed(self) -> None:
        if self._link.broken:
            self.close()
        elif self.place and not self.place[1].is_pumping:
            self.place[0].deliver()

    def ended(self) -> None:
        self.close()

    async def _finish(self) -> None:
        await self._link.flush()
        self._link.close()
        self._closed()


async def keep_door(path: Path, asked: Callable[[Connection, Value], None]) -> NoReturn:
    """Whoever calls this must hold the lock beside `path`. If the socket is deleted, it is made again."""
    loop = asyncio.get_running_loop()
    async with anyio.create_task_group() as group:
        while True:
            with _listening(path) as door:
                while path.exists():
                    with anyio.move_on_after(1):
                        await anyio.wait_readable(door)
                        with suppress(OSError):
                            group.start_soon(_admit, door.accept()[0], asked, loop)
    raise AssertionError


def _listening(path: Path) -> socket.socket:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    door = socket.socket(socket.AF_UNIX)
    os.chdir(path.parent)  # A socket's path must be short.
    door.bind(path.name)
    door.listen(64)
    door.setblocking(False)
    return door


async def _admit(
    caller: socket.socket, asked: Callable[[Connection, Value], None], loop: asyncio.AbstractEventLoop
) -> None:
    fds: list[int] = []
    with caller:
        with anyio.move_on_after(_TO_SPEAK), suppress(OSError):
            await anyio.wait_readable(caller)
            fds = socket.recv_fds(caller, 16, 2)[1]
        if len(fds) == 2:
            for fd in fds:
                os.set_inheritable(fd, False)
                os.set_blocking(fd, False)
            closed = anyio.Event()
            connection = Connection(PipeLink(*fds), asked, closed.set)

            def caller_gone() -> None:
                loop.remove_reader(caller)
                connection.catch_up()
                connection.close()

            loop.add_reader(caller, caller_gone)
            try:
                await closed.wait()
            finally:
                loop.remove_reader(caller)
        for fd in fds:
            os.close(fd)
