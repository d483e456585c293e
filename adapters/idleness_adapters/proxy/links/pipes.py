"""A link over two file descriptors, such as this process's stdin and stdout."""

import asyncio
import os
import select
from collections.abc import Sequence

import anyio

from idleness_adapters.proxy.links.lines import BACKLOG, Lines
from idleness_adapters.proxy.ports import Link, Listener

_READ = 2**16
_LARGEST_PIPE = 2**20
_TO_READ_MORE, _LOOK_EVERY = 2, 1
"""Seconds."""


class PipeLink(Link):
    """It leaves the descriptors open, and as it found them: a shell or the agent's stderr may share them."""

    def __init__(self, incoming: int, outgoing: int) -> None:
        self._in, self._out, self._loop = incoming, outgoing, asyncio.get_running_loop()
        self._blocks = os.get_blocking(outgoing)
        self._waiting = bytearray()
        self._reading = self._at_end = self._broken = False
        self._watch: asyncio.TimerHandle | None = None

    @property
    def full(self) -> bool:
        return len(self._waiting) > BACKLOG

    @property
    def broken(self) -> bool:
        return self._broken

    def listen(self, listener: Listener) -> None:
        self._listener, self._lines = listener, Lines(listener)

    def flow(self, reading: bool) -> None:
        if reading != self._reading and not self._at_end:
            self._reading = reading
            if reading:
                self._loop.add_reader(self._in, self._read)
            else:
                self._loop.remove_reader(self._in)
                self._watch = self._watch or self._loop.call_later(_LOOK_EVERY, self._look_for_hang_up)

    def catch_up(self) -> None:
        for _ in range(_LARGEST_PIPE // _READ):  # A writer that never stops cannot hold us.
            if not self._read():
                return

    def send(self, frames: Sequence[bytes]) -> None:
        if self._broken or not frames:
            return
        data = b"\n".join((*frames, b""))
        if not self._waiting:
            written = self._write(data)
            if written == len(data):
                return
            data = data[written:]
            self._loop.add_writer(self._out, self._drain)
        self._waiting += data
        self._listener.pressure_changed()

    async def flush(self) -> None:
        left = None
        while len(self._waiting) not in (0, left):
            left = len(self._waiting)
            with anyio.move_on_after(_TO_READ_MORE):
                while self._waiting:
                    await anyio.sleep(0.01)

    def close(self) -> None:
        self._stop_reading()
        self._stop_writing()

    def _read(self) -> bool:
        """Return whether there may be more."""
        data = None if self._at_end else read_now(self._in)
        if data:
            self._lines.feed(data)
        elif data is not None:
            self._stop_reading()
            self._lines.end()
            self._listener.ended()
        return bool(data)

    def _look_for_hang_up(self) -> None:
        """While we are paused, reading cannot show that the writer has gone."""
        self._watch = None
        if not (self._reading or self._at_end):
            if _ready(self._in, 0) & select.POLLHUP:
                self._listener.ended()
            self._watch = self._loop.call_later(_LOOK_EVERY, self._look_for_hang_up)

    def _drain(self) -> None:
        written = self._write(bytes(self._waiting[:_LARGEST_PIPE]))
        del self._waiting[:written]
        if not self._waiting:
            self._loop.remove_writer(self._out)
        self._listener.pressure_changed()

    def _write(self, data: bytes) -> int:
        written = 0
        try:
            if not self._blocks:
                return os.write(self._out, data)
            # A descriptor that is ready takes this much without blocking.
            while written < len(data) and _ready(self._out, select.POLLOUT):
                written += os.write(self._out, data[written : written + select.PIPE_BUF])
        except BlockingIOError:
            pass
        except OSError:
            self._stop_writing()
            self._listener.pressure_changed()
            return len(data)
        return written

    def _stop_reading(self) -> None:
        if self._reading:
            self._loop.remove_reader(self._in)
        self._reading, self._at_end = False, True

    def _stop_writing(self) -> None:
        if not self._broken:
            self._broken, self._waiting = True, bytearray()
            self._loop.remove_writer(self._out)


def read_now(fd: int) -> bytes | None:
    """What has arrived: nothing at the end of the input, and None if a read would have to wait.

    The loop's word that a descriptor is readable may be stale, since `catch_up` can empty it first.
    """
    try:
        return os.read(fd, _READ) if _ready(fd, select.POLLIN) else None
    except BlockingIOError:
        return None
    except OSError:
        return b""


def _ready(fd: int, events: int) -> int:
    """Which of these events it has now, with any hang-up or error."""
    watch = select.poll()
    watch.register(fd, events)
    return sum(found for _, found in watch.poll(0))
