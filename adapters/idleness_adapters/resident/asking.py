"""The agent's open requests to its clients: who is asked, and whose answer counts. This does no I/O."""

from collections.abc import Iterator

from idleness import Clock
from idleness_adapters.acp import methods
from idleness_adapters.acp.frames import encode
from idleness_adapters.acp.jsonrpc import Id, Json, error, id_like, id_of, notification
from idleness_adapters.resident.log import Entry, Log
from idleness_adapters.resident.seats import Seat, Seats


class AgentRequests:
    """A question goes to all who may answer. Anything else goes to the client whose turn it is."""

    def __init__(self, log: Log, seats: Seats, clock: Clock) -> None:
        self._log, self._seats, self._clock = log, seats, clock
        self._open: dict[Id, tuple[Id, Entry]] = {}
        """With the agent's id, by the one that clients see. No two residents show the same one."""
        self.turn_of: dict[str, Seat] = {}

    def __bool__(self) -> bool:
        return bool(self._open)

    def ask(self, request: Json, session: str | None) -> bool:
        """Return False if it needs a client, and none is here."""
        shown, asks = id_like(id_of(request)), methods.is_question(request["method"])
        frame, seat = encode({**request, "id": shown}), self._seat_for(session)
        entry = Entry(frame, session, None if asks else seat.name if seat else "nobody", asks=asks, end=frame)
        self._open[shown] = id_of(request), self._log.add(entry)
        return asks or bool(seat and seat.outlet)

    def ask_again(self, seat: Seat, session: str) -> None:
        """Of a client that has just opened it."""
        for _, entry in self._open.values() if not seat.read_only else ():
            if entry.asks and entry.session == session:
                self._log.add(Entry(entry.frame, to=seat.name, end=entry.frame))

    def answered(self, seat: Seat, answer: Json) -> Json | None:
        """What the agent is to get. The first answer wins."""
        id, entry = self._open.get(shown := id_of(answer), (None, None))
        if entry is None or seat.read_only or entry.to not in (None, seat.name):
            return None
        self._withdraw(shown, but=seat.name)
        return {**seat.inward(answer, entry.session), "id": id}

    def cancel(self, agents_id: Id) -> None:
        for shown in [shown for shown, (id, _) in self._open.items() if id == agents_id]:
            self._withdraw(shown)

    def give_up(self) -> Iterator[Json]:
        """Errors for the agent. A person can be waited for, but a file or a terminal cannot."""
        for shown, (id, entry) in list(self._open.items()):
            seat = self._seats.by_name.get(entry.to or "")
            if not (entry.asks or (seat and seat.may_answer(self._clock.now()))):
                self._log.settle(self._open.pop(shown)[1])
                yield error(id, "the client has gone")

    def _seat_for(self, session: str | None) -> Seat | None:
        seat = self.turn_of.get(session or "")
        if seat and seat.name in self._seats.by_name and seat.may_answer(self._clock.now()):
            return seat
        others = (each for each in self._seats.present if session is None or session in each.sessions)
        return next((each for each in others if not each.read_only), None)

    def _withdraw(self, shown: Id, but: str | None = None) -> None:
        _, entry = self._open.pop(shown)
        self._log.settle(entry)
        if but is None or entry.to != but:
            cancel = encode(notification(methods.CANCEL_REQUEST, {"requestId": shown}))
            self._log.add(Entry(cancel, entry.session, entry.to, but, asks=True, end=cancel, is_minor=True))
