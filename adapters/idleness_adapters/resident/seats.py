"""An agent's clients, and how far each has got through its log."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from idleness import Clock
from idleness.durations import MINUTE, SECOND, Instant
from idleness_adapters.acp.frames import encode, parse
from idleness_adapters.acp.jsonrpc import Json, session_id
from idleness_adapters.proxy.links.lines import BACKLOG
from idleness_adapters.resident.log import Entry, Log
from idleness_adapters.resident.paths import Paths
from idleness_adapters.resident.protocol import numbered

STALLED_AFTER = 2 * SECOND
"""The agent waits for a client that is far behind only while that goes on reading."""


class Outlet(Protocol):
    """A client's connection."""

    @property
    def full(self) -> bool: ...

    def send(self, frames: Sequence[bytes]) -> None: ...

    def flow(self, reading: bool) -> None: ...

    def catch_up(self) -> None: ...

    def close(self) -> None: ...


@dataclass(slots=True, eq=False)
class Seat:
    """One client. Until it says `Bye`, this outlives its connection."""

    name: str
    returns: bool = True
    read_only: bool = False
    outlet: Outlet | None = None
    cursor: int = 0
    received: int = 0
    sessions: dict[str, int] = field(default_factory=dict)
    """Those that it has open, each with the number after which it hears of it."""
    confirmed: dict[str, int] = field(default_factory=dict)
    """By session: how far it is known to have got."""
    paths: dict[str | None, Paths | None] = field(default_factory=dict)
    """By session. Those of its latest open are under None."""
    moved_at: Instant = 0
    """When it last took something, came or went."""
    has_prompted: bool = False
    """On this connection."""
    gap_told: int = 0
    is_pumping: bool = False

    def may_answer(self, now: Instant) -> bool:
        """One whose connection has broken is waited for, a little."""
        return bool(self.outlet) or now - self.moved_at < (2 * MINUTE if self.returns else 10 * SECOND)

    def forget(self, session: str) -> None:
        self.sessions.pop(session, None)
        self.confirmed.pop(session, None)
        self.paths.pop(session, None)

    def paths_in(self, session: str | None) -> Paths | None:
        return self.paths.get(session if session in self.paths else None)

    def inward(self, message: Json, session: str | None) -> Json:
        paths = self.paths_in(session)
        return paths.inward(message) if paths else message

    def outward(self, entry: Entry) -> bytes:
        frame = entry.frame
        if any(each and each.ours.encode() in frame for each in self.paths.values()):
            value = parse(frame)
            if value and (paths := self.paths_in(entry.session or session_id(value))):
                return encode(paths.outward(value))
        return frame

    def hears(self, entry: Entry) -> bool:
        if entry.to:
            return entry.to == self.name
        if entry.but == self.name or (entry.asks and self.read_only):
            return False
        return entry.session is None or self.sessions.get(entry.session, entry.number) < entry.number


class Seats:
    """`gap_notice` gives the messages that tell a client that it has missed part of a session."""

    def __init__(self, log: Log, clock: Clock, gap_notice: Callable[[str], list[Json]]) -> None:
        self._log, self._clock, self._gap_notice = log, clock, gap_notice
        self.by_name: dict[str, Seat] = {}

    @property
    def present(self) -> list[Seat]:
        return [each for each in self.by_name.values() if each.outlet]

    @property
    def outlets(self) -> list[Outlet]:
        return [each.outlet for each in self.by_name.values() if each.outlet]

    def deliver(self) -> None:
        """Give each what it can take, and evict what no client that still reads is waiting for."""
        present = self.present
        for seat in present:
            self.pump(seat)
        if self._log.overflows:
            now = self._clock.now()
            reading = (each.cursor + 1 for each in present if now - each.moved_at < STALLED_AFTER)
            self._log.trim(min(reading, default=self._log.last + 1))

    def pump(self, seat: Seat) -> None:
        if seat.is_pumping:
            return  # Sending tells us that the pressure has changed.
        seat.is_pumping = True
        while seat.outlet and not seat.outlet.full and seat.cursor < self._log.last:
            seat.outlet.send([*self._gaps(seat), *self._next_lines(seat)])
            seat.moved_at = self._clock.now()
        seat.is_pumping = False

    def _gaps(self, seat: Seat) -> Iterator[bytes]:
        if seat.cursor + 1 < self._log.first:
            told, seat.gap_told = max(seat.cursor, seat.gap_told), self._log.first - 1
            for session, since in seat.sessions.items():
                if self._log.evicted.get(session, 0) > max(told, since):
                    yield from (numbered(encode(each), 0, 0) for each in self._gap_notice(session))

    def _next_lines(self, seat: Seat) -> Iterator[bytes]:
        size, was_behind = 0, seat.cursor + 1 < self._log.first
        for entry in self._log.since(seat.cursor):
            seat.cursor = entry.number
            if seat.hears(entry):
                frame = seat.outward(entry)
                yield numbered(frame, entry.number, seat.received, answers=bool(entry.answers))
                if (size := size + len(frame)) > BACKLOG:
                    return
        seat.cursor = self._log.last
        if was_behind:
            yield numbered(b"", seat.cursor, seat.received)  # So that the gap is not told again.
