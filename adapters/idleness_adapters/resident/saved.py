"""What a wake must restore, less the secrets: one value, which the service stores for each agent."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import ValidationError

from idleness.records.attachments import MAX_SAVED
from idleness.values import Value, digest, replace
from idleness_adapters.acp.conversation.choices import Choices, SavedChoices
from idleness_adapters.acp.conversation.conversation import Conversation
from idleness_adapters.acp.conversation.sessions import History, SessionState, Stage
from idleness_adapters.acp.jsonrpc import text
from idleness_adapters.resident.log import SavedLog
from idleness_adapters.resident.protocol import as_json

MOST_SESSIONS, _SHOWN = 64, 8
"""The latest sessions are saved, and the very latest with the full lists of their options."""
_GREETING = "protocolVersion", "clientCapabilities", "capabilities", "clientInfo", "info"
_PLAIN_PARAMS = "cwd", "sessionId", "replayFrom"


@dataclass(frozen=True)
class SavedSession(Value):
    id: str
    stored_as: str
    cwd: str | None
    has_more_params: bool
    history: History
    prompts: int
    choices: SavedChoices
    notices: tuple[str, ...]
    """What it has lost, or will have if its resident is killed."""


@dataclass(frozen=True)
class SavedSeal(Value):
    """It is complete, because nothing more was delivered."""

    log: SavedLog
    received: Mapping[str, int]
    """By client."""
    asks: bool
    """A question is open."""


@dataclass(frozen=True)
class Saved(Value):
    format: Literal[1] = 1
    crashes: int = 0
    greeting: dict[str, Any] | None = None
    welcome: dict[str, Any] = field(default_factory=dict)
    sessions: tuple[SavedSession, ...] = ()
    seal: SavedSeal | None = None
    was_open: bool = False
    """A resident could take frames under it."""
    login_by: str | None = None

    @classmethod
    def read(cls, stored: str | None) -> "Saved":
        try:
            return cls.from_json(stored) if stored else cls()
        except ValidationError:
            return cls(was_open=True)

    @classmethod
    def of(
        cls,
        conversation: Conversation,
        crashes: int,
        notices: Mapping[str, Sequence[str]],
        seal: SavedSeal | None,
    ) -> "Saved":
        latest = sorted(conversation.sessions.values(), key=lambda each: each.used_at or 0)[-MOST_SESSIONS:]
        sessions = (
            SavedSession(
                each.id,
                conversation.stored_id(each),
                text(each.params, "cwd"),
                each.params_lost
                or any(value for name, value in each.params.items() if name not in _PLAIN_PARAMS),
                each.history,
                each.transcript.prompts,
                each.choices.to_save(in_full=each in latest[-_SHOWN:]),
                tuple(notices.get(each.id, ())),
            )
            for each in latest
            if each.confirmed
        )
        setup = conversation.setup
        greeting = setup.greeting and {
            name: each for name, each in setup.greeting.items() if name in _GREETING
        }
        return cls(1, crashes, greeting, setup.welcome, tuple(sessions), seal, seal is None, setup.login_by)

    def to_store(self) -> str:
        """The service keeps only so much. Lists of options give way to that, and never the choices."""
        sessions = list(self.sessions)
        with_lists = (place for place, each in enumerate(self.sessions) if each.choices.shown)
        while len(stored := as_json(replace(self, sessions=tuple(sessions)))) > MAX_SAVED:
            if (place := next(with_lists, None)) is None:
                break
            sessions[place] = replace(sessions[place], choices=replace(sessions[place].choices, shown={}))
        return stored

    def has(self, session: str | None) -> bool:
        return any(each.id == session for each in self.sessions)

    @property
    def next_crashes(self) -> int:
        """For the resident that takes it up."""
        return self.crashes + self.was_open

    def restore(self, conversation: Conversation) -> None:
        """Into one that is new, as if its agent had just been stopped."""
        if self.greeting is None:
            return
        conversation.setup.greeted(0, self.greeting, self.welcome)
        conversation.setup.greeting_is_partial, conversation.setup.login_by = True, self.login_by
        conversation.quirks = conversation.monitor.observer.greeted(self.welcome)
        for used_at, each in enumerate(self.sessions):
            session = conversation.sessions[each.id] = SessionState(
                each.id,
                {"cwd": each.cwd},
                Stage.DORMANT,
                each.history,
                choices=Choices.restored_from(each.choices),
            )
            session.params_lost, session.used_at = each.has_more_params, used_at
            session.transcript.prompts = each.prompts
            conversation.aliases.add(each.id, each.stored_as)
            conversation.monitor.observer.reopened(each.id, session.params)
            for sentence in each.notices:
                session.tell_of_loss(sentence, sentence)


class Aliases:
    """They are kept apart, for sessions that are too old to be saved."""

    def __init__(self, names: Mapping[str, str]) -> None:
        self.names = dict(names)

    def save(self, agent: str, client_id: str, agent_id: str) -> None:
        self.names.pop(digest(client_id), None)
        if agent_id != client_id and len(agent_id) <= 256 and agent_id.isprintable():
            self.names[digest(client_id)] = agent_id

    def recall(self, agent: str, client_id: str) -> str | None:
        return self.names.get(digest(client_id))
