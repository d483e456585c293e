"""Several clients as one. To the proxy this is its client, which never leaves and never stalls it for long.

| The agent sends | It goes to |
| --- | --- |
| an answer | the client that asked; the others hear that a turn has ended |
| an update | all who have its session open |
| a question | the same, unless they may only watch; the first answer wins |
| a request for a file or a terminal | the client whose turn it is |
"""

import asyncio
from collections.abc import Callable, Sequence
from typing import NamedTuple

from idleness import Clock
from idleness.durations import Duration, Instant
from idleness_adapters.acp import methods
from idleness_adapters.acp.conversation import notices
from idleness_adapters.acp.conversation.conversation import Conversation
from idleness_adapters.acp.conversation.requests import is_cancelled_by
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
from idleness_adapters.resident.asking import AgentRequests
from idleness_adapters.resident.held import LONGEST_WAIT, Held, HeldMessage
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
from idleness_adapters.resident.replays import Replays
from idleness_adapters.resident.saved import Saved
from idleness_adapters.resident.seats import Outlet, Seat, Seats

MOST_CLIENTS = 64
_LONGEST_END = 2**14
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
        self.replays = Replays(conversation, self.log)
        self.seats = Seats(self.log, clock, self.replays.gap_notice)
        self.agent_requests = AgentRequests(self.log, self.seats, clock)
        for name, received in saved.seal.received.items() if saved.seal else ():
            self.seats.by_name[name] = Seat(name, received=received)
        self._asked: dict[Id, _Asked] = {}
        self._held = Held()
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
            seat.paths[session] = self._paths_for(seat, params, session)
        if not read_only:
            joining.take_secrets(self.conversation, hello, seat)
        answered = {id for each in self.log.since(seat.cursor) if each.to == seat.name for id in each.answers}
        answered |= {each.id for each in self._asked.values() if each.seat is seat}
        answered |= {id_of(each.message) for each in self._held if each.seat is seat}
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
            self.replays.confirm(seat, bye.cursor or 0)
        self.replays.has_left(seat)
        self.tidy()

    def heard(self, seat: Seat, line: bytes) -> None:
        number, cursor, frame = unnumbered(line)
        self.replays.confirm(seat, cursor)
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
        """Call it now and then."""
        for answer in self.agent_requests.give_up():
            self._proxy.frames([encode(answer)])
        self.refuse_held("the agent has yet to answer an earlier load, or a choice of mode", LONGEST_WAIT)
        self.deliver()

    def refuse_held(self, cause: str, longer_than: Duration = -1) -> None:
        for seat, message, _ in self._held.take(lambda each: self._clock.now() - each.since > longer_than):
            if "id" in message:
                self._answer(seat, error(id_of(message), f"this was not sent: {cause}"))

    def is_awaiting(self, seat: Seat) -> bool:
        return any(each.seat is seat for each in self._asked.values())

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
                elif "id" not in message:
                    self._agent_told(message, frame if message is value else encode(message))
                elif not self.agent_requests.ask(message, self._session_of(message)):
                    asyncio.get_running_loop().call_soon(self.tidy)  # Not now, from within the proxy.
        self.seats.deliver()

    async def flush(self) -> None:
        self.seats.deliver()

    def close(self) -> None:
        for outlet in self.seats.outlets:
            outlet.close()

    # From a client

    def _take(
        self, seat: Seat, message: Json, frame: bytes | None = None, since: Instant | None = None
    ) -> None:
        if "method" not in message:
            passed = self.agent_requests.answered(seat, message)
        elif methods.is_cancel(message["method"]):
            self._cancel_held(seat, message)
            passed = self._request(seat, message)
        elif self._held.stands_before(message, self._open_methods(session_id(message))):
            return self._held.append(HeldMessage(seat, message, since or self._clock.now()))
        else:
            passed = self._request(seat, message)
        if passed is not None:
            self._proxy.frames([frame if frame and passed is message else encode(passed)])

    def _take_held(self) -> None:
        for each in self._held.take():
            self._take(each.seat, each.message, since=each.since)
        self.deliver()

    def _cancel_held(self, seat: Seat, cancel: Json) -> None:
        for each in self._held.take(lambda each: each.seat is seat and is_cancelled_by(each.message, cancel)):
            self._answer(seat, notices.cancelled(each.message, self.conversation.setup.version))

    def _open_methods(self, session: str | None) -> list[str]:
        return [each.method for each in self._asked.values() if each.session == session] if session else []

    def _request(self, seat: Seat, message: Json) -> Json | None:
        method, id = message["method"], id_of(message)
        if method in methods.OPENS or (method == "session/list" and "cwd" in part(message, "params")):
            named = session_id(message) if method in methods.REOPENS else None
            seat.paths[None] = seat.paths[named] = self._paths_for(seat, part(message, "params"), named)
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
        if session and method in methods.REOPENS and "id" in message:
            is_prompted = methods.PROMPT in self._open_methods(session.id)
            if seat.read_only or is_prompted or not joining.needs_agent(self.conversation, session, message):
                self._reopen(seat, session, message)
                return None
            if joining.wants_history(message):
                self.replays.history_begins(session.id)
        if name := session_id(message):
            self._open_for(seat, name)
        if "id" not in message:
            return message
        ours_id = id_like(id) if id in self._asked else id
        chosen = joining.chosen_in(session) if session and method in methods.REOPENS else None
        self._asked[ours_id] = _Asked(seat, id, method, name, chosen, seat.paths.get(None))
        if name and "prompt" in params:
            self.agent_requests.turn_of[name] = seat
            for block in parts(params, "prompt") if self.conversation.setup.version == 1 else ():
                said = encode(session_update(name, "user_message_chunk", content=block))
                self.log.add(Entry(said, name, but=seat.name, is_history=True))
            self.replays.confirm(seat, self.log.last, [name])
        return message if ours_id == id else {**message, "id": ours_id}

    def _reopen(self, seat: Seat, session: SessionState, request: Json) -> None:
        """From the log, because the agent need not hear of it, or would be disturbed in mid-turn."""
        if not seat.read_only:
            session.params, session.params_lost = part(request, "params"), False
        self.replays.give(seat, session, request)
        self._answer(seat, result(id_of(request), session.choices.as_result()))
        seat.sessions.pop(session.id, None)
        self._open_for(seat, session.id)
        self.conversation.just_opened[session.id] = self._clock.now()

    def _open_for(self, seat: Seat, session: str) -> None:
        if session not in seat.sessions:
            seat.sessions[session] = self.log.last
            self.agent_requests.ask_again(seat, session)

    def _paths_for(self, seat: Seat, params: Json, session: str | None) -> Paths | None:
        """A folder under one that is translated is that project's subfolder. A session keeps its own."""
        theirs, known = text(params, "cwd"), self.conversation.sessions.get(session or "")
        if not (theirs and (home := self._home(theirs))):
            return None
        its_own = text(known.params, "cwd") if known else None
        new = Paths(theirs, its_own if its_own and self._home(its_own) is None else home)
        return next((each for each in seat.paths.values() if each and each.covers(theirs)), new)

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
        setup = self.conversation.setup
        if asked.method == methods.PROMPT and asked.session and setup.version == 1:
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
                self.replays.history_begins(session.id)
            self._open_for(asked.seat, session.id)
            asked.seat.paths[session.id] = asked.paths
            self.replays.confirm(asked.seat, self.log.last, [session.id])
            if asked.choices:
                answer["result"] = given | joining.owed_again(session, asked.choices)
        elif asked.session and methods.closes(asked.method) and not failed(answer):
            self._forget(asked.session)
        elif methods.is_login(asked.method) and not failed(answer) and setup.login_by is not None:
            setup.login_by = asked.seat.name
        if session:
            self.before_answer(session)
        self._answer(asked.seat, answer, brief)

    def _agent_told(self, message: Json, frame: bytes) -> None:
        params, session = part(message, "params"), self._session_of(message)
        if message["method"] == methods.CANCEL_REQUEST:
            return self.agent_requests.cancel(id_of(params, "requestId"))
        entry = Entry(frame, session, is_history=message["method"] == "session/update")
        for asked in self._asked.values():
            if asked.method in methods.REOPENS and asked.session == session:
                entry.to = asked.seat.name  # It is a replay, which the others have had.
        update = part(params, "update")
        if update.get("status") in _ENDED and (call := text(update, "toolCallId")):
            final = session_update(
                params["sessionId"], "tool_call_update", toolCallId=call, status=update["status"]
            )
            entry.end, entry.is_minor = encode(final), True
        elif update.get("sessionUpdate") == "state_update":
            entry.end = frame
        self.log.add(entry)

    def _session_of(self, message: Json) -> str | None:
        """None for one that no client can have open yet."""
        root = self.conversation.monitor.observer.root_of(session_id(message) or "")
        return root if root in self.conversation.sessions else None

    def _forget(self, session: str) -> None:
        self.log.forget(session)
        self.agent_requests.turn_of.pop(session, None)
        self.replays.forget(session)
        for seat in self.seats.by_name.values():
            seat.forget(session)
