"""Several clients as one. To the proxy this is its client, which never leaves and never stalls it for long.

| The agent sends | It goes to |
| --- | --- |
| an answer | the client that asked; the others hear that a turn has ended |
| an update | all who have its session open |
| a question | the same, unless they may only watch; the first answer wins |
| a request for a file or a terminal | the client whose turn it is |
"""

import asyncio
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from idleness import Clock
from idleness_adapters.acp import methods
from idleness_adapters.acp.conversation import notices
from idleness_adapters.acp.conversation.conversation import Conversation
from idleness_adapters.acp.conversation.sessions import SessionState
from idleness_adapters.acp.frames import encode, members, parse
from idleness_adapters.acp.jsonrpc import (
    INVALID_REQUEST,
    PARSE_ERROR,
    Id,
    Json,
    error,
    failed,
    id_like,
    id_of,
    notification,
    part,
    parts,
    result,
    session_id,
    session_update,
    text,
)
from idleness_adapters.proxy.ports import Link, Listener
from idleness_adapters.resident import joining
from idleness_adapters.resident.log import Entry, Log
from idleness_adapters.resident.paths import Paths
from idleness_adapters.resident.protocol import (
    TURN_ENDED,
    Bye,
    Delivered,
    Hello,
    Welcome,
    control,
    unnumbered,
)
from idleness_adapters.resident.saved import Saved
from idleness_adapters.resident.seats import Outlet, Seat, Seats

MOST_CLIENTS = 64
_LONGEST_END = 2**14
_REOPENS = methods.LOAD, methods.RESUME
_ENDED = ("completed", "failed", "cancelled")
_LOST = "the workspace or its resident was restarted, so nobody knows how this ended"
_ELSEWHERE = "another agent of this workspace has that session: open it on a connection of its own"


class _Asked(NamedTuple):
    """A client's open request."""

    seat: Seat
    id: Id
    method: str
    session: str | None
    choices: joining.Chosen | None
    paths: Paths | None


class Hub(Link):
    """`home` gives the folder to use for one that a client names, if the workspace has none of that name."""

    broken = False

    def __init__(
        self, conversation: Conversation, clock: Clock, saved: Saved, home: Callable[[str], str | None]
    ) -> None:
        self.conversation, self._clock, self._home = conversation, clock, home
        self.crashes, self.log = saved.next_crashes, Log(saved.seal.log if saved.seal else None)
        self.seats = Seats(self.log, clock, self._gap_notice)
        for name, received in saved.seal.received.items() if saved.seal else ():
            self.seats.by_name[name] = Seat(name, received=received)
        self._asked: dict[Id, _Asked] = {}
        self._awaited: dict[Id, tuple[Id, Entry]] = {}
        """The agent's open requests, by the id that clients see. No two residents show the same one."""
        self._turn_of: dict[str, Seat] = {}
        self._history_from: dict[str, int] = {}
        self._held: list[tuple[Seat, Json]] = []
        """What waits for the end of a replay, which cannot be told from a turn or from another replay."""
        self._reading = True
        self.is_another_agents: Callable[[str], bool] = lambda _: False
        self.before_answer: Callable[[SessionState], None] = lambda _: None

    # Clients

    def join(self, hello: Hello, outlet: Outlet, *, read_only: bool = False, knows_all: bool = True) -> Seat:
        """With `knows_all`, a request of the client's that is neither open nor answered here is lost."""
        known = self.seats.by_name.pop(hello.client, None)
        seat = self.seats.by_name[hello.client] = known or Seat(hello.client)
        if seat.outlet:
            seat.outlet.close()  # It has died unnoticed.
        continues = bool(known) or hello.crashes == self.crashes
        seat.received = seat.received if continues else hello.in_doubt
        is_new = not (known or hello.setup)
        seat.cursor = min(hello.cursor, self.log.last) if continues and not is_new else self.log.last
        seat.returns, seat.read_only, seat.moved_at = hello.returns, read_only, self._clock.now()
        for session, params in hello.sessions.items():
            seat.sessions.setdefault(session, seat.cursor)
            seat.paths[session] = self._paths_for(seat, params)
        if not read_only:
            joining.take_secrets(self.conversation, hello, seat)
        answered = {id for each in self.log.since(seat.cursor) if each.to == seat.name for id in each.answers}
        answered |= {each.id for each in self._asked.values() if each.seat is seat}
        answered |= {id_of(message) for sender, message in self._held if sender is seat}
        for number, id in hello.open if knows_all else ():
            if number <= seat.received and id not in answered:
                self._answer(seat, error(id, _LOST))
        seat.outlet, seat.has_prompted = outlet, False
        outlet.send([control(Welcome(self.crashes, seat.cursor))])
        outlet.flow(self._reading)
        self._make_room()
        self.deliver()
        return seat

    def leave(self, seat: Seat, bye: Bye | None = None) -> None:
        """Its connection has ended. Without a `Bye` it may come back."""
        seat.outlet, seat.moved_at = None, self._clock.now()
        if bye:
            self.seats.by_name.pop(seat.name, None)
            for session in seat.sessions:
                self.log.saw(session, bye.cursor or 0)
        self.tidy()

    def heard(self, seat: Seat, line: bytes) -> None:
        number, cursor, frame = unnumbered(line)
        for session in seat.sessions:
            self.log.saw(session, cursor)
        if number <= seat.received:
            return
        seat.received, value = number, parse(frame)
        if value is None and frame.strip():
            self._answer(seat, error(None, "that message is not JSON", PARSE_ERROR))
        for message in members(value):  # A batch is taken apart, since its members may go different ways.
            self._take(seat, message, frame if message is value else None)
        self.deliver()

    def prompted(self, id: Id) -> None:
        """A gateway that woke the workspace for this prompt is timing it."""
        if (asked := self._asked.get(id)) and asked.seat.outlet and not asked.seat.has_prompted:
            asked.seat.has_prompted = True
            asked.seat.outlet.send([control(Delivered(asked.id))])

    def deliver(self) -> None:
        was_full = self.full
        self.seats.deliver()
        if self.full != was_full:
            self._proxy.pressure_changed()

    def tidy(self) -> None:
        """Call it now and then. A person can be waited for, but a file or a terminal cannot."""
        for shown, (id, entry) in list(self._awaited.items()):
            seat = self.seats.by_name.get(entry.to or "")
            if not (entry.asks or (seat and seat.may_answer(self._clock.now()))):
                self.log.settle(self._awaited.pop(shown)[1])
                self._proxy.frames([encode(error(id, "the client has gone"))])
        self.deliver()

    @property
    def has_open_question(self) -> bool:
        return bool(self._awaited)

    # As the proxy's link

    @property
    def full(self) -> bool:
        return self.log.overflows

    def listen(self, listener: Listener) -> None:
        self._proxy = listener

    def flow(self, reading: bool) -> None:
        if reading != self._reading:
            self._reading = reading
            for outlet in self.seats.outlets:
                outlet.flow(reading)

    def catch_up(self) -> None:
        for outlet in self.seats.outlets:
            outlet.catch_up()

    def send(self, frames: Sequence[bytes]) -> None:
        for frame in frames:
            value = parse(frame)
            for message in members(value):
                if "method" not in message:
                    self._agent_answered(message)
                elif "id" in message:
                    self._agent_asked(message)
                else:
                    self._agent_told(message, frame if message is value else encode(message))
        self.seats.deliver()

    async def flush(self) -> None:
        self.seats.deliver()

    def close(self) -> None:
        for outlet in self.seats.outlets:
            outlet.close()

    # From a client

    def _take(self, seat: Seat, message: Json, frame: bytes | None = None) -> None:
        if "method" in message and self._must_wait(message):
            return self._held.append((seat, message))
        passed = self._request(seat, message) if "method" in message else self._reply(seat, message)
        if passed is not None:
            self._proxy.frames([frame if frame and passed is message else encode(passed)])

    def _must_wait(self, message: Json) -> bool:
        session = session_id(message)
        if message["method"] in (*_REOPENS, methods.PROMPT) and self._open_request(_REOPENS, session):
            return True
        return any(session_id(each) == session for _, each in self._held)

    def _take_held(self) -> None:
        held, self._held = self._held, []
        for seat, message in held:
            self._take(seat, message)
        self.deliver()

    def _open_request(self, kinds: Collection[str], session: str | None) -> _Asked | None:
        asked = self._asked.values() if session else ()
        return next((each for each in asked if each.session == session and each.method in kinds), None)

    def _request(self, seat: Seat, message: Json) -> Json | None:
        method, id = message["method"], id_of(message)
        if method in methods.OPENS:
            named = session_id(message) if method in _REOPENS else None
            seat.paths[None] = seat.paths[named] = self._paths_for(seat, part(message, "params"))
        message = seat.inward(message, None if method in methods.OPENS else session_id(message))
        params, session = part(message, "params"), self.conversation.session_of(message)
        if method == methods.CANCEL_REQUEST:
            its = id_of(params, "requestId")
            ours = [key for key, each in self._asked.items() if each.seat is seat and each.id == its]
            return {**message, "params": {**params, "requestId": ours[0]}} if ours else None
        if not session and method in methods.OPENS and self.is_another_agents(session_id(message) or ""):
            self._answer(seat, error(id, _ELSEWHERE, INVALID_REQUEST))
            return None
        shared = bool(session) and any(
            each is not seat and session and session.id in each.sessions for each in self.seats.present
        )
        if answer := joining.answer_for(self.conversation, message, read_only=seat.read_only, shared=shared):
            if session and methods.closes(method) and not failed(answer):
                seat.sessions.pop(session.id, None)
            if "id" in message:
                self._answer(seat, answer)
            return None
        if session and method in _REOPENS and "id" in message:
            wants_history = joining.wants_history(message)
            is_prompted = self._open_request([methods.PROMPT], session.id)
            if seat.read_only or is_prompted or not joining.needs_agent(self.conversation, session, message):
                self._reopen(seat, message, wants_history=wants_history)
                return None
            self._history_from[session.id] = self.log.last if wants_history else 0
        if name := session_id(message):
            self._open_for(seat, name)
        if "id" not in message:
            return message
        ours_id = id_like(id) if id in self._asked else id
        chosen = joining.chosen_in(session) if session and method in _REOPENS else None
        self._asked[ours_id] = _Asked(seat, id, method, name, chosen, seat.paths.get(None))
        if name and "prompt" in params:
            self._turn_of[name] = seat
            for block in parts(params, "prompt") if self.conversation.setup.version == 1 else ():
                said = encode(session_update(name, "user_message_chunk", content=block))
                self.log.add(Entry(said, name, but=seat.name, is_history=True))
            self.log.saw(name, self.log.last)
        return message if ours_id == id else {**message, "id": ours_id}

    def _reply(self, seat: Seat, answer: Json) -> Json | None:
        id, entry = self._awaited.get(shown := id_of(answer), (None, None))
        if entry is None or seat.read_only or entry.to not in (None, seat.name):
            return None
        self._withdraw(shown, but=seat.name)
        return {**seat.inward(answer, entry.session), "id": id}

    def _reopen(self, seat: Seat, request: Json, *, wants_history: bool) -> None:
        """From the log, because the agent need not hear of it, or would be disturbed in mid-turn."""
        session = self.conversation.sessions[session_id(request) or ""]
        if not seat.read_only:
            session.params, session.params_lost = part(request, "params"), False
        start = self._history_from.get(session.id, -1) if wants_history else self.log.seen.get(session.id, 0)
        is_whole = self.log.evicted.get(session.id, 0) <= start or (start < 0 and not session.has_history)
        told = [] if is_whole else self._gap_notice(session.id)
        for entry in [each for each in self.log.since(max(start, 0)) if each.session == session.id]:
            if entry.is_history and (wants_history or not entry.to):
                self.log.add(Entry(entry.frame, to=seat.name))
        for each in *told, *joining.before_the_answer(self.conversation, session, request):
            self.log.add(Entry(encode(each), to=seat.name))
        self._answer(seat, result(id_of(request), session.choices.as_result()))
        seat.sessions.pop(session.id, None)
        self._open_for(seat, session.id)
        self.conversation.just_opened[session.id] = self._clock.now()

    def _open_for(self, seat: Seat, session: str) -> None:
        if session not in seat.sessions:
            seat.sessions[session] = self.log.last
            for _, entry in self._awaited.values() if not seat.read_only else ():
                if entry.asks and entry.session == session:
                    self.log.add(Entry(entry.frame, to=seat.name, end=entry.frame))

    def _paths_for(self, seat: Seat, params: Json) -> Paths | None:
        """A folder under one that is translated already is that project's subfolder."""
        theirs = text(params, "cwd")
        if not (theirs and (ours := self._home(theirs))):
            return None
        return next(
            (each for each in seat.paths.values() if each and each.covers(theirs)), Paths(theirs, ours)
        )

    def _answer(self, seat: Seat, answer: Json, brief: Json | None = None) -> None:
        frame = end = encode(answer)
        if brief or len(frame) > _LONGEST_END:
            end = encode(brief or error(id_of(answer), "the answer was too long to keep until it was read"))
        self.log.add(Entry(frame, to=seat.name, answers=(id_of(answer),), end=end, may_be_stored=bool(brief)))

    def _make_room(self) -> None:
        absent = [each for each in self.seats.by_name.values() if not each.outlet]
        for seat in absent[: max(0, len(absent) - MOST_CLIENTS)]:
            del self.seats.by_name[seat.name]

    # From the agent

    def _agent_answered(self, answer: Json) -> None:
        if (asked := self._asked.pop(id_of(answer), None)) is None:
            return
        if self._held:
            asyncio.get_running_loop().call_soon(self._take_held)  # Not now, from within the proxy.
        answer, given, brief = {**answer, "id": asked.id}, part(answer, "result"), None
        session = self.conversation.sessions.get(text(given, "sessionId") or asked.session or "")
        if asked.method == methods.PROMPT and asked.session and self.conversation.setup.version == 1:
            reason = "error" if failed(answer) else (text(given, "stopReason") or "")[:32]
            brief = (
                error(asked.id, "the turn failed")
                if failed(answer)
                else result(asked.id, {"stopReason": reason})
            )
            ended = encode(notification(TURN_ENDED, {"sessionId": asked.session, "stopReason": reason}))
            self.log.add(
                Entry(ended, asked.session, None, asked.seat.name, True, end=ended, may_be_stored=True)
            )
        elif session and asked.method in methods.OPENS and not failed(answer):
            if asked.method == methods.NEW:
                self._history_from[session.id] = self.log.last
            self._open_for(asked.seat, session.id)
            asked.seat.paths[session.id] = asked.paths
            self.log.saw(session.id, self.log.last)
            if asked.choices:
                answer["result"] = given | joining.owed_again(session, asked.choices)
        elif asked.session and methods.closes(asked.method) and not failed(answer):
            self._forget(asked.session)
        if session:
            self.before_answer(session)
        self._answer(asked.seat, answer, brief)

    def _agent_asked(self, request: Json) -> None:
        shown, session = id_like(id_of(request)), self._session_of(request)
        frame, asks = encode({**request, "id": shown}), methods.is_question(request["method"])
        may_answer = (each for each in self.seats.present if not each.read_only)
        others = (each for each in may_answer if session is None or session in each.sessions)
        seat = self._turn_of.get(session or "")
        seat = (
            seat
            if seat and seat.name in self.seats.by_name and seat.may_answer(self._clock.now())
            else next(others, None)
        )
        entry = Entry(frame, session, None if asks else seat.name if seat else "nobody", asks=asks, end=frame)
        self._awaited[shown] = id_of(request), self.log.add(entry)
        if not (asks or (seat and seat.outlet)):
            asyncio.get_running_loop().call_soon(self.tidy)  # Not now, from within the proxy.

    def _agent_told(self, message: Json, frame: bytes) -> None:
        params, session = part(message, "params"), self._session_of(message)
        if message["method"] == methods.CANCEL_REQUEST:
            for shown in [key for key, (id, _) in self._awaited.items() if id == id_of(params, "requestId")]:
                self._withdraw(shown)
            return
        entry = Entry(frame, session, is_history=message["method"] == "session/update")
        if reopening := self._open_request(_REOPENS, session):
            entry.to = reopening.seat.name  # It is a replay, which the others have had.
        update = part(params, "update")
        if update.get("status") in _ENDED and (call := text(update, "toolCallId")):
            final = session_update(
                params["sessionId"], "tool_call_update", toolCallId=call, status=update["status"]
            )
            entry.end = encode(final)
        elif update.get("sessionUpdate") == "state_update":
            entry.end = frame
        self.log.add(entry)

    def _withdraw(self, shown: Id, but: str | None = None) -> None:
        _, entry = self._awaited.pop(shown)
        self.log.settle(entry)
        cancel = encode(notification(methods.CANCEL_REQUEST, {"requestId": shown}))
        self.log.add(Entry(cancel, entry.session, entry.to, but, asks=True, end=cancel))

    def _session_of(self, message: Json) -> str | None:
        """None for one that no client can have open yet."""
        root = self.conversation.monitor.observer.root_of(session_id(message) or "")
        return root if root in self.conversation.sessions else None

    def _forget(self, session: str) -> None:
        self.log.forget(session)
        self._turn_of.pop(session, None)
        for each in self._history_from, *(seat.sessions for seat in self.seats.by_name.values()):
            each.pop(session, None)
        for seat in self.seats.by_name.values():
            seat.paths.pop(session, None)

    def _gap_notice(self, session: str) -> list[Json]:
        sentence = "Part of this thread is not shown. Open it again when the agent is idle to see all of it."
        return notices.saying([sentence], session, self.conversation.setup)
