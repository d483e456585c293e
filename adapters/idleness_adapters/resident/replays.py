"""What a client that loads or resumes a session is given from the log. This does no I/O."""

from collections.abc import Iterable

from idleness_adapters.acp.conversation import notices
from idleness_adapters.acp.conversation.conversation import Conversation
from idleness_adapters.acp.conversation.sessions import SessionState
from idleness_adapters.acp.frames import encode
from idleness_adapters.acp.jsonrpc import Json
from idleness_adapters.resident import joining
from idleness_adapters.resident.log import Entry, Log
from idleness_adapters.resident.seats import Seat

_GAP = "Part of this thread is not shown. Open it again when the agent is idle to see all of it."


class Replays:
    def __init__(self, conversation: Conversation, log: Log) -> None:
        self._conversation, self._log = conversation, log
        self._history_from: dict[str, int] = {}
        self._left: dict[str, Seat] = {}
        """By session: the last client to have gone that could act, and so the likeliest to resume it."""

    def history_begins(self, session: str) -> None:
        """From here on the log has all of it: it is new, or the agent is about to replay it."""
        self._history_from[session] = self._log.last

    def confirm(self, seat: Seat, cursor: int, sessions: Iterable[str] | None = None) -> None:
        """It has had that much of these, or of all its own. What a watcher has had is news to others."""
        for session in seat.sessions if sessions is None else sessions:
            seat.confirmed[session] = max(seat.confirmed.get(session, 0), min(cursor, self._log.last))
            if not seat.read_only:
                self._log.saw(session, cursor)

    def has_left(self, seat: Seat) -> None:
        if not seat.read_only:
            self._left |= dict.fromkeys(seat.sessions, seat)

    def give(self, seat: Seat, session: SessionState, request: Json) -> None:
        """All that comes before the answer to that load or resume."""
        log, id, wants_history = self._log, session.id, joining.wants_history(request)
        start = self._history_from.get(id, -1) if wants_history else self._missed_from(id)
        if not seat.read_only:
            self._left.pop(id, None)
        for entry in [each for each in log.since(max(start, 0)) if each.session == id]:
            if entry.is_history and (wants_history or not entry.to):
                log.add(Entry(entry.frame, to=seat.name))
        is_whole = log.evicted.get(id, 0) <= start or (start < 0 and not session.has_history)
        told = [] if is_whole else self.gap_notice(id)
        for each in *told, *joining.before_the_answer(self._conversation, session, request):
            log.add(Entry(encode(each), to=seat.name))

    def gap_notice(self, session: str) -> list[Json]:
        return notices.saying([_GAP], session, self._conversation.setup)

    def forget(self, session: str) -> None:
        self._history_from.pop(session, None)
        self._left.pop(session, None)

    def _missed_from(self, session: str) -> int:
        left, seen = self._left.get(session), self._log.seen.get(session, 0)
        return left.confirmed.get(session, seen) if left and not left.outlet else seen
