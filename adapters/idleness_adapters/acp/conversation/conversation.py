"""The state of one conversation, and what the proxy itself does to it."""

from collections.abc import Sequence
from functools import partial
from typing import Protocol

from idleness.durations import Instant
from idleness.signals import AgentEnded, Signal
from idleness_adapters.acp import methods
from idleness_adapters.acp.conversation import notices
from idleness_adapters.acp.conversation.aliases import Aliases, SavedAliases
from idleness_adapters.acp.conversation.reads import Reads
from idleness_adapters.acp.conversation.requests import Requests
from idleness_adapters.acp.conversation.sessions import History, SessionState, Stage
from idleness_adapters.acp.conversation.setup import Setup
from idleness_adapters.acp.conversation.transcript import Reopening
from idleness_adapters.acp.dialects import Quirks
from idleness_adapters.acp.jsonrpc import (
    Id,
    Json,
    Sender,
    error,
    session_id,
    text,
)
from idleness_adapters.acp.monitor import Monitor


class Recording(Protocol):
    def add(self, sender: Sender, message: Json, now: Instant) -> None: ...

    def note(self, session: str, signal: Signal, now: Instant) -> None: ...


class SavedNotices(Protocol):
    """Those that one proxy leaves for the next."""

    def save(self, agent: str, session: str, sentences: Sequence[str]) -> None: ...

    def take(self, agent: str, session: str) -> list[str]: ...


class Conversation:
    """The monitor sees sessions under the client's ids, and none of the proxy's own traffic."""

    def __init__(
        self,
        monitor: Monitor,
        saved: SavedAliases,
        recording: Recording | None = None,
        saved_notices: SavedNotices | None = None,
    ) -> None:
        self.saved_notices = saved_notices
        self.monitor, self.saved, self._recording = monitor, saved, recording
        self.setup, self.requests, self.aliases = Setup(), Requests(), Aliases("sessionId")
        self.sessions: dict[str, SessionState] = {}
        self.quirks: type[Quirks] = Quirks
        self.reads = Reads()
        self.answered_any = False
        self.was_refused = False
        """The agent has refused an `initialize`."""
        self.last_opened: Json = {}
        """The params of the client's latest open, whose notifications may come before its answer."""
        self.just_opened: dict[str, Instant] = {}
        """The sessions that the client has reopened, and whose notices it has yet to see."""
        self.last_reopening: Reopening | None = None
        self.streaming: tuple[SessionState, Instant] | None = None
        """Whose turn the last message was a chunk of, and when.

        At one instant, one chunk is as good as all.
        """

    @property
    def cannot_reopen(self) -> bool:
        """A stop would lose the conversation."""
        if self.setup.greeting is None:
            return self.answered_any
        stored = (each.outlives_a_stop(self.quirks) for each in self.sessions.values())
        return not (self.setup.reopens_by and all(stored))

    def session_of(self, message: Json) -> SessionState | None:
        return self.sessions.get(session_id(message) or "")

    def note(self, session: str, signal: Signal, now: Instant) -> None:
        """Evidence that no frame carried."""
        changes = self.monitor.changes
        self.monitor.apply(session, signal, now)
        if self._recording and self.monitor.changes != changes:
            self._recording.note(session, signal, now)

    def take_notices(self, session: SessionState) -> list[Json]:
        """With any that an earlier proxy has left."""
        for sentence in (
            self.saved_notices.take(self.setup.agent_name, session.id) if self.saved_notices else ()
        ):
            session.tell_of_loss(sentence, sentence)
        return notices.take_notices(session, self.setup)

    def last_answer(self, read: Json) -> Json | None:
        """What the agent last answered to the same read, if nothing has happened since."""
        return self.reads.recall(read, self.monitor.work) if methods.is_read(read["method"]) else None

    def withdraw_question(self, shown: Id, now: Instant) -> tuple[Json, Json]:
        """What to tell the client, and what to answer the agent."""
        unanswered = self.requests.by_agent[shown].unanswered()
        cancel = self.requests.withdraw(shown)
        self.observe("agent", cancel, now)
        return cancel, unanswered

    def agent_ended(self, cause: str, now: Instant) -> list[Json]:
        """All that the client is still waiting for."""
        requests, version = self.requests, self.setup.version
        last_words = [*map(requests.withdraw, list(requests.by_agent)), *self.monitor.observer.unfinished()]
        last_words += [error(id, cause) for id in requests.by_client if id not in requests.unsent]
        requests.by_client, requests.unsent, self.last_reopening = {}, set(), None
        for session in list(self.sessions.values()):
            ledger = self.monitor.sessions.get(session.id)
            if version > 1 and ledger and (ledger.turn_open or ledger.leases):
                last_words.append(notices.turn_ended(session.id, cause if ledger.turn_open else None))
            self.not_loaded(session)
            self.put_away(session)
        self.setup.agent_ended()
        self.streaming = None
        self.monitor.agent_ended(now)
        if self._recording:
            self._recording.note("", AgentEnded(), now)
        return last_words

    def put_away(self, session: SessionState) -> None:
        """The running agent no longer has it open."""
        self.aliases.add(session.id, self.stored_id(session))
        self.monitor.observer.put_away(session.id)
        session.agent_ended()

    def begin_reopening(self, session: SessionState) -> Reopening:
        reopening = Reopening(session.transcript, partial(self.monitor.turn_open, session.id))
        session.reopening = self.last_reopening = reopening
        return reopening

    def reopened_as(self, session: SessionState, agent_id: str) -> None:
        self.aliases.add(session.id, agent_id)
        if session.history > History.NONE:
            self.save_alias(session)

    def named(self, session: SessionState, stored_id: str) -> None:
        """The agent keeps the session's conversation under this id, though it may answer to another."""
        session.unnamed = False
        if stored_id != self.stored_id(session):
            session.stored_as = stored_id
            self.save_alias(session)

    def stored_id(self, session: SessionState) -> str:
        return session.stored_as or self.aliases.agent_id(session.id)

    def to_save(self) -> Json:
        """For the snapshot: enough to reopen each session by hand, and nothing that can hold a secret."""
        sessions = [
            {
                "sessionId": self.stored_id(session),
                "cwd": text(session.params, "cwd"),
                "hasHistory": session.history > History.LOCAL,
                "choices": {
                    choice.name: value
                    for choice, value in (session.choices.values | session.choices.owed).items()
                },
            }
            for session in self.sessions.values()
        ]
        return {"agent": self.setup.agent_name, "protocolVersion": self.setup.version, "sessions": sessions}

    def observe(self, sender: Sender, message: Json, now: Instant) -> None:
        self.streaming = None
        self.monitor.feed(sender, message, now)
        if self._recording:
            self._recording.add(sender, message, now)

    def not_loaded(self, session: SessionState) -> None:
        if session.stage is Stage.LOADING:
            session.stage = Stage.DORMANT
            if not session.confirmed:
                del self.sessions[session.id]

    def save_alias(self, session: SessionState) -> None:
        self.saved.save(self.setup.agent_name, session.id, self.stored_id(session))
