"""Turns ACP traffic into signals. It does no I/O and reads no clock, so any host can feed it."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf
from typing import Any

from idleness.durations import SECOND, Instant
from idleness.evidence.roles import Origin
from idleness.signals import AgentEnded, Opened, Prompted, Released, Signal, WorkKind
from idleness.values import digest
from idleness_adapters.acp import methods, unannounced, updates
from idleness_adapters.acp.dialects import Dialect, dialect_of, dialects
from idleness_adapters.acp.jsonrpc import Id, Json, Sender, failed, id_of, is_message, number, part, text
from idleness_adapters.acp.methods import OPENS, PROMPT
from idleness_adapters.acp.redaction import OTHER, Shape, one_of, opaque, present, scalar, word
from idleness_adapters.acp.track import Feed, Track, bounded
from idleness_adapters.acp.unsaved import Unsaved
from idleness_adapters.acp.updates import Updates

AGENT = "agent"
"""The session under which work is counted that belongs to none, such as a login."""
TERMINAL = "acp_terminal"
CLIENT_REQUEST = "acp_request"
URL_FLOW = "acp_url_flow"

REPLAY_TRAILS = 5 * SECOND
"""An agent may go on replaying history for this long after it has answered a load."""
_QUESTIONS = {methods.PERMISSION: "acp_permission", methods.ELICITATION: "acp_elicitation"}
_SESSIONS_KEPT_ON_RESTART = 256


def is_work(method: str) -> bool:
    """Of a client's request. Neither a read nor closing a session is a reason to be awake."""
    return not (methods.is_read(method) or methods.closes(method))


def _source(sender: Sender, method: str) -> str:
    if sender == "client":
        return CLIENT_REQUEST
    return _QUESTIONS.get(method, "acp_question") if methods.is_question(method) else "acp_agent_request"


def _known_agent(name: Any) -> str:
    return dialect_of(name).name


def reads() -> list[Shape]:
    """All that an observer reads of a message."""
    ids = dict.fromkeys(("sessionId", "terminalId", "requestId", "elicitationId"), opaque)
    agent: Shape = {"name": _known_agent}
    own: Shape = {
        "id": opaque,
        "method": word,
        "error": present,
        "params": {**ids, "update": updates.READS, "replayFrom": present, "mode": one_of("url")},
        "result": {
            **ids,
            **{
                "protocolVersion": scalar,
                "stopReason": word,
                "exitStatus": present,
                "action": one_of("accept"),
            },
            **{"agentInfo": agent, "info": agent},
        },
    }
    return [
        own,
        {"params": {"update": updates.READS_TOO}},
        {"params": {"update": unannounced.READS}},
        *({"params": each.reads} for each in dialects()),
    ]


@dataclass(frozen=True, slots=True)
class _Request:
    method: str
    session: str | None
    subject: str | None
    """The terminal or the URL elicitation that it is about."""
    counted_for: str
    key: str | None
    """Its lease, if it has one."""
    opens: Unsaved | None


class Observer:
    """Feed it every message between one client and its agent, in order."""

    def __init__(self) -> None:
        self.version = 1
        self.agent = OTHER
        """The name of the agent's dialect, if it has one."""
        self._feed = Feed()
        self._roots: dict[str, Updates] = {}
        self._children: dict[str, Updates] = {}
        self._requests: dict[tuple[Sender, Id], _Request] = {}
        self._no_session = self._follow(AGENT)
        self._url_flows: dict[str, _Request] = {}
        """The pages that an agent has sent its user to, and not yet called complete."""

    def follows(self, session: str) -> bool:
        """Whether signals can still come for this session. If not, it was closed."""
        return session == AGENT or session in self._roots

    def knows(self, session: str) -> bool:
        """Whether it is one that the client opened, or the subagent of one."""
        return session in self._roots or session in self._children

    def root_of(self, session: str) -> str:
        """The session that the client opened, for which this one's work counts."""
        return self._children[session].track.root.id if session in self._children else session

    @property
    def dialect(self) -> type[Dialect]:
        return dialect_of(self.agent)

    def feed(self, sender: Sender, message: Any, now: Instant) -> list[tuple[str, Signal]]:
        """The signals in one parsed JSON-RPC message, each with its session. No input makes it raise."""
        feed = self._feed
        feed.now, feed.signals = now, []
        for each in message if type(message) is list else (message,):
            if not is_message(each):
                continue
            method = text(each, "method")
            if method == "session/update" and sender == "agent":
                update = part(params := part(each, "params"), "update")
                self._session(text(params, "sessionId"), update).read(update)
            elif method is None:
                self._answer(sender, each)
            elif "id" in each:
                self._request(sender, id_of(each), method, part(each, "params"))
            else:
                self._notification(sender, method, part(each, "params"))
        return feed.signals

    def advance(self, now: Instant) -> list[tuple[str, Signal]]:
        """The signals of the timers that have fired by now."""
        self._feed.now, self._feed.signals = now, []
        for each in self._roots.values():
            each.track.timers.advance()
        return self._feed.signals

    @property
    def titles(self) -> dict[str, str]:
        """What to call the work of some leases, by key. They hold users' text, so they are never stored."""
        return self._feed.titles

    def calls(self) -> list[Origin]:
        """The latest."""
        return [*map(unannounced.as_origin, self._feed.calls)]

    def unsaved(self, session: str) -> Unsaved:
        return self._roots[session].track.unsaved if session in self._roots else Unsaved()

    def greeted(self, welcome: Json) -> type[Dialect]:
        """The agent has answered `initialize` with this, now or to an earlier observer."""
        self.version = number(welcome, "protocolVersion") or 1
        self.agent = _known_agent(part(welcome, "agentInfo").get("name") or part(welcome, "info").get("name"))
        for each in self._roots.values():
            for dialect in each.dialects:
                dialect.named = dialect.name == self.agent
        return self.dialect

    def reopened(self, session: str, params: Json) -> None:
        """The client has it open, though an earlier observer saw that."""
        self._root(session).track.unsaved = Unsaved.of(params)

    def put_away(self, session: str) -> None:
        """The agent no longer has it open, though the client does."""
        if session in self._roots:
            self._roots[session].track.unsaved = self.unsaved(session).afresh()

    def place_of(self, asker: Sender, id: Id) -> tuple[str, str | None]:
        """The session and the key of an open request's lease."""
        request = self._requests.get((asker, id))
        return (request.counted_for, request.key) if request else (AGENT, None)

    def unfinished(self) -> Iterator[Json]:
        """The updates that would tell the client that all the work which it sees running has been ended."""
        for each in *self._children.values(), *self._roots.values():
            yield from each.endings(self.version)

    def agent_ended(self) -> list[tuple[str, Signal]]:
        """Its process is gone, with its turns and leases."""
        ended: list[tuple[str, Signal]] = [(id, AgentEnded()) for id in (*self._roots, AGENT)]
        before, self._roots = self._roots, {}
        for id in list(before)[-_SESSIONS_KEPT_ON_RESTART:]:
            self._root(id).track.unsaved = before[id].track.unsaved.afresh()
        self._children, self._requests, self._no_session = {}, {}, self._follow(AGENT)
        self._url_flows = {}
        self._feed.calls.clear()
        return ended

    def _request(self, sender: Sender, id: Id, method: str, params: Json) -> None:
        session = text(params, "sessionId")
        if sender == "client" and methods.verb(method) == methods.INITIALIZE:
            self._feed.signals += self.agent_ended()
        counted_for = self._session(session).track.root.id if sender == "agent" else AGENT
        key: str | None = digest("request", sender, id)
        if sender == "client" and method == PROMPT and session is not None:
            key = None
            self._emit(session, Prompted())
            self._root(session).prompt_sent(self.version)
        elif sender == "client" and not is_work(method):
            key = None
        elif sender == "client":
            self._emit(AGENT, Prompted())
            if session in self._roots:
                self._roots[session].track.answering_until = inf
            if session and (
                method == methods.LOAD or (method in OPENS and params.get("replayFrom") is not None)
            ):
                track = self._root(session).track
                track.replaying_until = 0 if track.turn_open else inf
        if sender == "agent":
            self._tell_dialects(method, params)
            asker = self._session(session)
            if method == methods.PERMISSION and session and not asker.track.turn_open:
                unannounced.guess_turn(asker.track, {}, asker.named)
                asker.track.worked()
        if key:
            asks = sender == "agent" and methods.is_question(method)
            patient, kind = asks or methods.is_login(method), WorkKind.QUESTION if asks else WorkKind.OTHER
            self._emit(counted_for, Opened(key, _source(sender, method), patient=patient, kind=kind))
        subject = text(params, "elicitationId" if params.get("mode") == "url" else "terminalId")
        opens = Unsaved.of(params) if method in OPENS else None
        request = self._requests[sender, id] = _Request(method, session, subject, counted_for, key, opens)
        if method == methods.ELICITATION and subject:
            self._url_flows[subject] = request
            bounded(self._url_flows)
        bounded(self._requests)

    def _answer(self, sender: Sender, answer: Json) -> None:
        request = self._withdraw("client" if sender == "agent" else "agent", id_of(answer))
        if request is None:
            return
        method, result, succeeded = request.method, part(answer, "result"), not failed(answer)
        if sender == "agent" and request.key and request.session in self._roots:
            self._roots[request.session].track.answering_until = self._feed.now + unannounced.TRAILS
        if sender == "client":
            if methods.is_question(method):
                self._emit(request.counted_for, Prompted())
            if method.startswith("terminal/") and succeeded:
                self._terminal(request, result)
            elif request.subject in self._url_flows and result.get("action") == "accept":
                # That only means that the page was opened.
                self._emit(request.counted_for, Opened(digest(request.subject), URL_FLOW, patient=True))
        elif method == PROMPT:
            if request.session in self._roots:
                self._roots[request.session].prompt_answered(answer)
        elif method in OPENS:
            if (known := self._roots.get(request.session or "")) and known.track.replaying:
                known.track.replaying_until = self._feed.now + REPLAY_TRAILS
            if succeeded and (session := text(result, "sessionId") or request.session):
                track = self._root(session).track
                track.answering_until = self._feed.now + unannounced.TRAILS
                if request.opens and not track.unsaved.losses:
                    track.unsaved = request.opens
                self._emit(session, Prompted())
        elif methods.closes(method) and succeeded and request.session in self._roots:
            closed = self._roots.pop(request.session).track
            self._children = {
                id: each for id, each in self._children.items() if each.track.root is not closed
            }
            self._emit(closed.id, AgentEnded())
        elif methods.verb(method) == methods.INITIALIZE and succeeded:
            self.greeted(result)

    def _terminal(self, request: _Request, result: Json) -> None:
        """The client runs these commands, so only its answers show that one has exited."""
        track = self._session(request.session).track
        if request.method == "terminal/create":
            if terminal := text(result, "terminalId"):
                track.open(TERMINAL, terminal, within=track.within)
        elif request.subject and (
            request.method != "terminal/output" or result.get("exitStatus") is not None
        ):
            track.end(TERMINAL, request.subject, settle=False)

    def _notification(self, sender: Sender, method: str, params: Json) -> None:
        session = text(params, "sessionId")
        if sender == "client":
            if method == methods.CANCEL_TURN:
                # The client has taken its questions off the screen, whether or not it answers them.
                for (asker, id), request in list(self._requests.items()):
                    if (
                        asker == "agent"
                        and methods.is_question(request.method)
                        and request.session == session
                    ):
                        self._withdraw(asker, id)
                for flow in [flow for flow, request in self._url_flows.items() if request.session == session]:
                    self._end_url_flow(flow)
        elif method == methods.CANCEL_REQUEST:
            self._withdraw(sender, id_of(params, "requestId"))
        elif method == "elicitation/complete":
            self._end_url_flow(text(params, "elicitationId") or "")
        else:
            self._tell_dialects(method, params)

    def _tell_dialects(self, method: str, params: Json) -> None:
        session = text(params, "sessionId")
        for each in list(self._roots.values()) if session is None else [self._session(session)]:
            for dialect in each.dialects:
                dialect.notification(method, params)

    def _end_url_flow(self, flow: str) -> None:
        if request := self._url_flows.pop(flow, None):
            self._emit(request.counted_for, Released(digest(flow), reusable=True))

    def _withdraw(self, asker: Sender, id: Id) -> _Request | None:
        request = self._requests.pop((asker, id), None)
        if request and request.key:
            self._emit(request.counted_for, Released(request.key, reusable=True))
        return request

    def _session(self, id: str | None, update: Json | None = None) -> Updates:
        """Whoever sends under an id that the client never opened is somebody's subagent."""
        if id is None:
            return self._no_session
        if known := self._roots.get(id) or self._children.get(id):
            return known
        if not self._roots and update:
            return self._root(id)
        only = next(iter(self._roots.values())) if len(self._roots) == 1 else self._no_session
        return self._adopt(id, only.track)

    def _root(self, id: str) -> Updates:
        if id not in self._roots:
            self._children.pop(id, None)
            self._roots[id] = self._follow(id)
        return self._roots[id]

    def _adopt(self, id: str, parent: Track) -> Updates:
        known = self._roots.get(id) or self._children.get(id)
        if known is None or (id not in self._roots and known.track.root is not parent.root):
            known = self._children[id] = self._follow(id, parent)
            bounded(self._children)
        return known

    def _follow(self, id: str, parent: Track | None = None) -> Updates:
        track = Track(id, self._feed, parent)
        return Updates(track, [each(track, each.name == self.agent) for each in dialects()], self._adopt)

    def _emit(self, session: str, signal: Signal) -> None:
        self._feed.signals.append((session, signal))
