"""The latest frames of a conversation, for a client that returns. They are parsed only if one does."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice

from idleness_adapters.acp.frames import members, parse
from idleness_adapters.acp.jsonrpc import Json, Sender

MOST_BYTES = 2**20


class Journal:
    def __init__(self) -> None:
        self._frames: deque[tuple[Sender, bytes]] = deque()
        self._bytes = self._count = 0
        self._left_at: dict[str, int] = {}

    def add(self, sender: Sender, frames: Iterable[bytes]) -> None:
        for frame in frames:
            if len(frame) <= MOST_BYTES // 2:
                self._frames.append((sender, frame))
                self._bytes, self._count = self._bytes + len(frame), self._count + 1
        while self._bytes > MOST_BYTES:
            self._bytes -= len(self._frames.popleft()[1])

    def client_left(self, seen: Iterable[str], unseen: Iterable[str]) -> None:
        """It has had all so far of the sessions `seen`, and never came back to the others."""
        kept = {session: self._left_at.get(session, self._count) for session in unseen}
        self._left_at = dict.fromkeys(seen, self._count) | kept

    def messages(self, since: str | None = None) -> Iterator[tuple[Sender, Json]]:
        """All that are kept, or those `since` a client last saw that session."""
        first = self._count - len(self._frames)
        start = 0 if since is None else max(0, self._left_at.get(since, first) - first)
        return (
            (sender, each)
            for sender, frame in islice(self._frames, start, None)
            for each in members(parse(frame))
        )

    def clear(self) -> None:
        self._frames, self._bytes = deque(), 0
