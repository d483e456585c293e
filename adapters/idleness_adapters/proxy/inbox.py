"""The client's frames that cannot cross yet, in order."""

from collections import deque
from collections.abc import Callable

import anyio

from idleness_adapters.acp.frames import encode, members, parse
from idleness_adapters.acp.jsonrpc import Json

_MOST_WAITING = 2**20
"""Bytes, behind the first frame. With more, we stop reading from the client."""
_MOST_HELD = 2**20
"""Bytes. With more, the oldest notifications are dropped."""


class ClientFrame:
    """One frame, which may be a batch."""

    def __init__(self, frame: bytes) -> None:
        self.frame, self.value = frame, parse(frame)
        self.asks = [each for each in members(self.value) if "method" in each]
        """Its requests and notifications."""
        self.accepted = False
        """The conversation has seen it."""

    def remove(self, ask: Json) -> None:
        self.asks = [each for each in self.asks if each is not ask]
        self.value = [each for each in self.value if each is not ask] if type(self.value) is list else []
        self.frame = encode(self.value)

    def answer_with(self, answers: list[Json]) -> list[bytes]:
        return [encode(answers if type(self.value) is list else answers[0])] if answers else []


class Inbox:
    def __init__(self) -> None:
        self._waiting: deque[tuple[ClientFrame, int]] = deque()
        self._held: deque[ClientFrame] = deque()
        self._waiting_bytes = self._held_bytes = 0
        self._arrived = anyio.Event()

    @property
    def waiting(self) -> list[ClientFrame]:
        """Those for which the agent must be woken. The first stays until it has been sent or refused."""
        return [incoming for incoming, _ in self._waiting]

    @property
    def empty(self) -> bool:
        return not self._waiting

    @property
    def full(self) -> bool:
        """One large prompt alone must not keep us from hearing its cancel."""
        return bool(self._waiting) and self._waiting_bytes - self._waiting[0][1] > _MOST_WAITING

    def add(self, incoming: ClientFrame) -> None:
        self._waiting.append((incoming, len(incoming.frame)))
        self._waiting_bytes += len(incoming.frame)
        self._arrived.set()

    async def first(self) -> ClientFrame:
        while not self._waiting:
            self._arrived = anyio.Event()
            await self._arrived.wait()
        return self._waiting[0][0]

    def pop(self) -> ClientFrame:
        incoming, size = self._waiting.popleft()
        self._waiting_bytes -= size
        return incoming

    def hold(self, incoming: ClientFrame) -> None:
        """Keep a notification, which is worth no wake, for when the agent is awake anyway."""
        self._held.append(incoming)
        self._held_bytes += len(incoming.frame)
        while self._held_bytes > _MOST_HELD:
            self._held_bytes -= len(self._held.popleft().frame)

    def release(self, can_pass: Callable[[ClientFrame], bool]) -> list[ClientFrame]:
        if not self._held:
            return []
        passing = [incoming for incoming in self._held if can_pass(incoming)]
        gone = set(passing)
        self._held = deque(incoming for incoming in self._held if incoming not in gone)
        self._held_bytes -= sum(len(incoming.frame) for incoming in passing)
        return passing
