"""What a client finds when it comes to a conversation that began without it. This does no I/O.

It greets and reopens its sessions, as ACP's remote transport says. Where the agent need not hear of that, or
could be harmed by it in mid-turn, the answer is made here. Until it has reopened a session it hears nothing
of that one.
"""

from collections.abc import Callable, Iterable, Iterator

from idleness_adapters.acp import methods
from idleness_adapters.acp.conversation.conversation import Conversation
from idleness_adapters.acp.conversation.sessions import SessionState
from idleness_adapters.acp.jsonrpc import (
    Id,
    Json,
    error,
    id_like,
    id_of,
    part,
    parts,
    request,
    result,
    session_id,
    session_update,
)
from idleness_adapters.service.gateway.journal import Journal


class Returning:
    """`orphans` are the ids of earlier clients' open requests, whose answers nobody awaits.

    `tell` sends a message to the client, and `answer` one to the agent.
    """

    def __init__(
        self,
        conversation: Conversation,
        journal: Journal,
        orphans: Iterable[Id],
        *,
        tell: Callable[[Json], None],
        answer: Callable[[Json], None],
    ) -> None:
        self._conversation, self._journal = conversation, journal
        self._tell, self._answer = tell, answer
        self._orphans, self._renamed = set(orphans), dict[Id, Id]()
        self.away = set(conversation.sessions)
        """The sessions that it has not come back to."""
        self._greeted = conversation.setup.greeting is None
        for id, asked in list(conversation.requests.by_agent.items()):
            self._refuse_unless_question(id, asked.method)

    @property
    def done(self) -> bool:
        """From now on it would change nothing."""
        return self._greeted and not (self._orphans or self._renamed or self.away)

    def from_client(self, message: Json) -> Json | None:
        method, session = message.get("method"), self._conversation.session_of(message)
        if method == methods.INITIALIZE and not self._greeted:
            return self._greet(message)
        if session and session.id in self.away and not methods.is_read(method or ""):
            self.away.remove(session.id)
            answered = method in (methods.LOAD, methods.RESUME) and self._reopen(session, message)
            self._ask_again(session.id)
            if answered:
                return None
        if method == methods.CANCEL_REQUEST:
            asked = id_of(params := part(message, "params"), "requestId")
            id = next((id for id, its in self._renamed.items() if its == asked), asked)
            return None if id in self._orphans else {**message, "params": {**params, "requestId": id}}
        if method and "id" in message and id_of(message) in self._orphans:
            self._renamed[id := id_like(id_of(message))] = id_of(message)
            return {**message, "id": id}
        return message

    def to_client(self, message: Json) -> Json | None:
        id = id_of(message)
        if "method" not in message:
            if id in self._orphans:
                self._orphans.remove(id)
                return None
            return {**message, "id": self._renamed.pop(id)} if id in self._renamed else message
        if self._greeted and self._root_of(message) not in self.away:
            return message
        if "id" in message:
            self._refuse_unless_question(id, message["method"])
        return None

    def _greet(self, message: Json) -> Json | None:
        """The agent that runs now goes on with what the last client offered. The next gets this one's."""
        setup, self._greeted = self._conversation.setup, True
        if part(message, "params").get("protocolVersion") == part(setup.greeting).get("protocolVersion"):
            setup.greeting = part(message, "params")
        self._tell(result(id_of(message), setup.welcome))
        self._ask_again("")
        return None

    def _reopen(self, session: SessionState, message: Json) -> bool:
        """Return False if the agent is to answer, because it has the whole history and is idle."""
        params, monitor = part(message, "params"), self._conversation.monitor
        wants_history = message["method"] == methods.LOAD or params.get("replayFrom") is not None
        ledger = monitor.sessions.get(session.id)
        if wants_history and not (ledger and (ledger.turn_open or ledger.leases)) and session.has_history:
            return False
        session.params = params
        for each in self._history(session) if wants_history else self._missed(session):
            self._tell(each)
        self._tell(result(id_of(message), session.choices.as_result()))
        if self._conversation.setup.version > 1 and monitor.turn_open(session.id):
            self._tell(session_update(session.id, "state_update", state="running"))
        return True

    def _history(self, session: SessionState) -> list[Json]:
        found: list[Json] = []
        whole = False
        for sender, message in self._journal.messages():
            method = message.get("method")
            if part(message, "result").get("sessionId") == session.id and not found:
                whole = True
            elif self._root_of(message) != session.id:
                continue
            elif method == methods.LOAD and not whole:
                found, whole = [], True
            elif method == "session/update":
                found.append(message)
            elif sender == "client" and method == methods.PROMPT and self._conversation.setup.version == 1:
                blocks = parts(part(message, "params"), "prompt")
                found += (session_update(session.id, "user_message_chunk", content=each) for each in blocks)
        if not whole and session.has_history:
            session.tell(
                "The agent was at work when this thread was opened, so only its latest part is shown."
            )
        return found

    def _missed(self, session: SessionState) -> Iterator[Json]:
        for _, message in self._journal.messages(since=session.id):
            if message.get("method") == "session/update" and self._root_of(message) == session.id:
                yield message

    def _ask_again(self, session: str) -> None:
        for id, asked in self._conversation.requests.by_agent.items():
            if methods.is_question(asked.method) and self._root_of({"params": asked.params}) == session:
                self._tell(request(id, asked.method, asked.params))

    def _refuse_unless_question(self, id: Id, method: str) -> None:
        """A person can be waited for.

        A file or a terminal cannot, and a write must not be asked for twice.
        """
        if not methods.is_question(method):
            self._answer(error(id, "the client has gone"))

    def _root_of(self, message: Json) -> str:
        return self._conversation.monitor.observer.root_of(session_id(message) or "")
