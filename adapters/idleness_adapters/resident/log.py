"""One numbered log of all that an agent's clients are sent. Each client has a cursor into it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from idleness.values import Value
from idleness_adapters.acp.jsonrpc import Id

MOST_BYTES = 4 * 2**20
_MOST_ENDS, _SAVED_ENDS = 1024, 16
_OVERHEAD = 200


@dataclass(slots=True)
class Entry:
    frame: bytes
    session: str | None = None
    """Unless it is for one client, it goes to those who have this session open, or else to all."""
    to: str | None = None
    but: str | None = None
    is_history: bool = False
    answers: tuple[Id, ...] = ()
    asks: bool = False
    end: bytes | None = None
    """What is left of it once it is evicted, if a client must not miss it."""
    is_minor: bool = False
    """Nobody waits for that, so it gives way first if there are too many."""
    may_be_stored: bool = False
    """That holds no users' text."""
    number: int = 0


@dataclass(frozen=True)
class SavedEnd(Value):
    number: int
    frame: str
    session: str | None
    to: str | None
    but: str | None
    answers: tuple[Id, ...]


@dataclass(frozen=True)
class SavedLog(Value):
    """Enough to give a client that comes back its turn's end, and to tell it that the rest is missing."""

    last: int = 0
    latest: Mapping[str, int] = field(default_factory=dict)
    seen: Mapping[str, int] = field(default_factory=dict)
    ends: tuple[SavedEnd, ...] = ()


class Log:
    def __init__(self, saved: SavedLog | None = None) -> None:
        saved = saved or SavedLog()
        self.last, self.first = saved.last, saved.last + 1
        """The newest number, and the oldest that has not been evicted."""
        self.latest = dict(saved.latest)
        """By session: the number of its newest entry for all who have it open."""
        self.evicted = dict(saved.latest)
        """The same of those that are gone."""
        self.seen = dict(saved.seen)
        """By session: how far some client is known to have got."""
        self._entries: dict[int, Entry] = {}
        self._bytes = 0
        self._ends = {each.number: _restored(each) for each in saved.ends}

    def add(self, entry: Entry) -> Entry:
        self.last = entry.number = self.last + 1
        self._entries[entry.number] = entry
        self._bytes += len(entry.frame) + _OVERHEAD
        if entry.session and not entry.to:
            self.latest[entry.session] = entry.number
        return entry

    def trim(self, spare_from: int) -> None:
        """Evict what is too much, short of that number."""
        while self._bytes > MOST_BYTES and self.first < spare_from:
            entry, self.first = self._entries.pop(self.first), self.first + 1
            self._bytes -= len(entry.frame) + _OVERHEAD
            if entry.end is not None:
                self._keep_end(entry, entry.end)
            elif entry.session:
                self.evicted[entry.session] = entry.number

    def _keep_end(self, entry: Entry, end: bytes) -> None:
        entry.frame, self._ends[entry.number] = end, entry
        if len(self._ends) > _MOST_ENDS:
            minor = (each for each in self._ends.values() if each.is_minor)
            del self._ends[next(minor, next(iter(self._ends.values()))).number]

    def settle(self, request: Entry) -> None:
        """Nobody need answer it any more, so it need not outlast its eviction."""
        request.end = None
        self._ends.pop(request.number, None)

    @property
    def overflows(self) -> bool:
        return self._bytes > MOST_BYTES

    def since(self, cursor: int) -> Iterator[Entry]:
        if cursor < self.first:
            yield from [each for each in self._ends.values() if each.number > cursor]
        for number in range(max(cursor + 1, self.first), self.last + 1):
            yield self._entries[number]

    def saw(self, session: str, cursor: int) -> None:
        self.seen[session] = max(self.seen.get(session, 0), min(cursor, self.last))

    def forget(self, session: str) -> None:
        for each in self.latest, self.evicted, self.seen:
            each.pop(session, None)

    def to_save(self) -> SavedLog:
        ends = [each for each in self.since(0) if each.may_be_stored and each.end][-_SAVED_ENDS:]
        saved = (
            SavedEnd(each.number, (each.end or b"").decode(), each.session, each.to, each.but, each.answers)
            for each in ends
        )
        return SavedLog(self.last, dict(self.latest), dict(self.seen), tuple(saved))


def _restored(end: SavedEnd) -> Entry:
    frame = end.frame.encode()
    return Entry(
        frame,
        end.session,
        end.to,
        end.but,
        answers=end.answers,
        end=frame,
        may_be_stored=True,
        number=end.number,
    )
