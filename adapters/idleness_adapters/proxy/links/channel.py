"""A link of whole messages, such as a WebSocket's, which can outlive the socket that carries it.

Each end counts the frames that it has received, and keeps the last that it has sent. After a drop they tell
each other their counts, and each sends again from the other's. So nothing is lost, and nothing comes twice.
"""

import asyncio
import secrets
from collections import deque
from collections.abc import Awaitable, Callable, Sequence

import anyio

from idleness_adapters.acp.frames import MAX_FRAME, envelope
from idleness_adapters.proxy.links.lines import BACKLOG
from idleness_adapters.proxy.ports import Link, Listener

CONNECTION_ID, RECEIVED = "Acp-Connection-Id", "Idleness-Received"
"""Headers of the answer to an upgrade. The second is there only if the channel was resumed."""
RESUME = "Idleness-Resume"
"""A header of the request: `new` for a channel that can be resumed, or its id and the count received."""
REPLACED, GONE, RESTARTING = 4001, 4004, 1012
"""Close codes: a newer connection has taken over; there is no such workspace any more; come back later."""

LARGEST_MESSAGE = MAX_FRAME + 2**20
"""Past the frame limit a message gets an error, and past this the socket is closed."""
KEPT = 2**20
"""Bytes that a channel which can be resumed keeps for that."""
_TO_FLUSH = 2


class Channel(Link):
    def __init__(self, *, resumable: bool) -> None:
        self.id, self.resumable = secrets.token_hex(16), resumable
        self.received = 0
        self.carried = False
        """A socket is carrying it now."""
        self._written: deque[bytes] = deque()
        self._waiting: deque[bytes] = deque()
        self._sent = self._written_bytes = self._waiting_bytes = 0
        self._closed = False
        self._to_write, self._reading = asyncio.Event(), asyncio.Event()

    @property
    def full(self) -> bool:
        return self._waiting_bytes > BACKLOG

    @property
    def overflows(self) -> bool:
        """No socket carries it, and more waits than is kept."""
        return not self.carried and self._waiting_bytes > KEPT

    @property
    def broken(self) -> bool:
        return self._closed

    def listen(self, listener: Listener) -> None:
        self._listener = listener

    def flow(self, reading: bool) -> None:
        self._reading.set() if reading else self._reading.clear()

    def catch_up(self) -> None:
        """Nothing waits here: each frame is passed on as it arrives."""

    def send(self, frames: Sequence[bytes]) -> None:
        if frames and not self._closed:
            self._waiting += frames
            self._waiting_bytes += sum(map(len, frames))
            self._to_write.set()

    async def flush(self) -> None:
        with anyio.move_on_after(_TO_FLUSH):
            while self._waiting and self.carried:
                await anyio.sleep(0.01)

    def close(self) -> None:
        self._closed = True
        self._to_write.set()

    def rewind(self, received: int) -> bool:
        """Go back to the first frame that the peer lacks. Return False if that is no longer kept."""
        if self._closed or not 0 <= self._sent - received <= len(self._written):
            return False
        while self._sent > received:
            self._waiting.appendleft(frame := self._written.pop())
            self._sent, self._written_bytes = self._sent - 1, self._written_bytes - len(frame)
            self._waiting_bytes += len(frame)
        return True

    def trim(self, keep: int) -> None:
        while self._written_bytes > keep:
            self._written_bytes -= len(self._written.popleft())

    async def carry(
        self, receive: Callable[[], Awaitable[str | None]], send: Callable[[str], Awaitable[bool]]
    ) -> None:
        """Until the channel is closed, or the socket is: then `receive` gives None, or `send` False."""

        async def write() -> None:
            await self._write(send)
            group.cancel_scope.cancel()

        self.carried = True
        try:
            async with anyio.create_task_group() as group:
                group.start_soon(write)
                while await self._reading.wait() and (message := await receive()) is not None:
                    self._take(message)
                group.cancel_scope.cancel()
        finally:
            self.carried = False

    def _take(self, message: str) -> None:
        self.received += 1
        # In JSON a newline is only white space, and on stdio it would end the frame.
        frame = message.replace("\n", " ").encode(errors="replace")
        if not self._closed:
            self._listener.too_large(envelope(frame, frame)) if len(
                frame
            ) > MAX_FRAME else self._listener.frames([frame])

    async def _write(self, send: Callable[[str], Awaitable[bool]]) -> None:
        while self._waiting or not self._closed:
            if not self._waiting:
                self._to_write.clear()
                await self._to_write.wait()
                continue
            was_full, frame = self.full, self._waiting.popleft()
            self._sent, self._waiting_bytes = self._sent + 1, self._waiting_bytes - len(frame)
            if self.resumable:
                self._written.append(frame)
                self._written_bytes += len(frame)
                self.trim(KEPT)
            if not await send(frame.decode(errors="replace")):
                return
            if was_full and not self.full:
                self._listener.pressure_changed()
