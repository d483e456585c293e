"""Frames in and out of file descriptors.

These use the event loop's callbacks directly. A frame then crosses the proxy without a task switch, and all
the frames of one read leave in one write.
"""

import asyncio
import os
import select
from collections.abc import Callable, Sequence
from typing import Protocol

from idleness_adapters.acp.jsonrpc import Json, envelope

MAX_FRAME = 64 * 2**20
_BACKLOG = 2**18
"""With more bytes than this waiting for one side, we stop reading from the other."""

_READ = 2**16
_LARGEST_PIPE = 2**20
_END = 1024


class Listener(Protocol):
    def frames(self, frames: list[bytes]) -> None:
        """Whole frames, each without its newline."""

    def too_large(self, envelope: Json) -> None:
        """A frame is being dropped. This is its id and method, where they could be seen."""

    def ended(self) -> None: ...


class Inlet:
    def __init__(self, fd: int, listener: Listener) -> None:
        self._fd, self._listener, self._loop = fd, listener, asyncio.get_running_loop()
        self._partial = bytearray()
        self._dropped_head: bytes | None = None
        self._reported = self._reading = self.closed = False

    def flow(self, reading: bool) -> None:
        """Pause or resume. It starts out paused."""
        if reading != self._reading and not self.closed:
            self._reading = reading
            self._loop.add_reader(self._fd, self._read) if reading else self._loop.remove_reader(self._fd)

    def catch_up(self) -> None:
        """Take what has already been written, even if paused. A writer that never stops cannot hold us."""
        for _ in range(_LARGEST_PIPE // _READ):
            if self.closed or not select.select([self._fd], [], [], 0)[0]:
                return
            self._read()

    @property
    def hung_up(self) -> bool:
        """Whether the writer has gone, which reading cannot show while we are paused."""
        watch = select.poll()
        watch.register(self._fd, select.POLLHUP)
        return any(events & select.POLLHUP for _, events in watch.poll(0))

    def close(self) -> None:
        self.flow(False)
        self.closed = True

    def _read(self) -> None:
        try:
            data = os.read(self._fd, _READ)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self.close()
            if self._partial and (last := self._complete(b"")):
                self._listener.frames(last)
            return self._listener.ended()

        *frames, rest = data.split(b"\n")
        if frames and self._partial:
            frames[:1] = self._complete(frames[0])
        if frames:
            self._listener.frames(frames)
        if rest:
            self._extend(rest)

    def _extend(self, piece: bytes) -> None:
        self._partial += piece
        if self._dropped_head is None and len(self._partial) > MAX_FRAME:
            self._dropped_head = bytes(self._partial[:_END])
            # Usually its start says whom to tell, and nobody need wait for its end.
            seen = envelope(self._dropped_head, b"")
            self._reported = "id" in seen and "method" in seen
            if self._reported:
                self._listener.too_large(seen)
        if self._dropped_head is not None:
            self._partial = self._partial[-_END:]

    def _complete(self, piece: bytes) -> list[bytes]:
        self._extend(piece)
        frame, self._partial = bytes(self._partial), bytearray()
        head, self._dropped_head = self._dropped_head, None
        if head is not None and not self._reported:
            self._listener.too_large(envelope(head, frame))
        return [frame] if head is None else []


class Outlet:
    """Writing never blocks. `changed` is called whenever `full` or `broken` may have changed."""

    def __init__(self, fd: int, changed: Callable[[], None]) -> None:
        self._fd, self._changed, self._loop = fd, changed, asyncio.get_running_loop()
        self._was_blocking = os.get_blocking(fd)
        os.set_blocking(fd, False)
        self.waiting = bytearray()
        self.broken = False

    @property
    def full(self) -> bool:
        return len(self.waiting) > _BACKLOG

    def send(self, frames: Sequence[bytes]) -> None:
        if self.broken or not frames:
            return
        data = b"\n".join((*frames, b""))
        if not self.waiting:
            written = self._write(data)
            if written == len(data):
                return
            data = data[written:]
            self._loop.add_writer(self._fd, self._drain)
        self.waiting += data
        self._changed()

    def close(self) -> None:
        """Drop what is waiting. The descriptor stays open, as we found it: a shell may share it."""
        if not self.broken:
            self.broken = True
            self._loop.remove_writer(self._fd)
            self.waiting = bytearray()
            os.set_blocking(self._fd, self._was_blocking)

    def _drain(self) -> None:
        written = self._write(self.waiting)
        del self.waiting[:written]
        if not self.waiting:
            self._loop.remove_writer(self._fd)
        self._changed()

    def _write(self, data: bytes | bytearray) -> int:
        try:
            return os.write(self._fd, data)
        except BlockingIOError:
            return 0
        except OSError:
            self.close()
            self._changed()
            return len(data)
