"""All that a new agent process must be told in order to carry on. It lives in memory: it can hold secrets."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

from idleness_adapters.acp.jsonrpc import AUTH_REQUIRED, INVALID_PARAMS, Json, number, part, text
from idleness_adapters.acp.observer import CLOSES, LOGINS, OPENS
from idleness_adapters.acp.proxy.choices import SETTERS, Choices

LOGOUTS = ("logout", "auth/logout")
_PROVIDERS = ("providers/set", "providers/disable")
_ONLY_FOR_THAT_REQUEST = ("sessionId", "replayFrom")


class Stage(Enum):
    DORMANT = auto()
    """The running agent has not opened it, or is still replaying it."""
    RESTORING = auto()
    """Its choices are being put back."""
    OPEN = auto()


@dataclass(slots=True)
class Memory:
    """One session, under the id that the client knows."""

    id: str
    params: Json
    """Those with which the client opened it."""
    has_history: bool
    """Most agents cannot reopen a session that has none."""
    stage: Stage = Stage.OPEN
    choices: Choices = field(default_factory=Choices)
    prompts: int = 0
    last_words: Json | None = None
    """The agent's last chunk of speech. With `prompts`, it shows when a replay is over."""
    notice: str | None = None
    """To tell the user in the next turn."""

    @property
    def ready(self) -> bool:
        return self.stage is Stage.OPEN and not self.choices.owed

    def tell(self, sentence: str) -> None:
        self.notice = f"{self.notice or '[idleness]'} {sentence}"


class Conversation:
    def __init__(self) -> None:
        self.greeting: Json | None = None
        """The client's `initialize`, once it has been accepted."""
        self.version = 1
        self.agent_name = ""
        self.reopens_by: tuple[str, ...] = ()
        self.setup: dict[str, tuple[str, Json]] = {}
        """Logins and providers, in the order in which they were given."""
        self.sessions: dict[str, Memory] = {}

    @property
    def cannot_reopen(self) -> bool:
        return self.greeting is not None and not self.reopens_by

    def prompted(self, session: Memory) -> None:
        session.prompts += 1
        session.has_history = True

    def answered(self, method: str, params: Json, answer: Json) -> None:
        """The agent answered one of the client's requests."""
        result, session = part(answer, "result"), self.sessions.get(text(params, "sessionId") or "")
        if answer.get("error") is not None:
            refused = part(answer, "error").get("code") in (AUTH_REQUIRED, INVALID_PARAMS)
            if method == "session/prompt" and session and refused:
                session.prompts -= 1
                session.has_history = session.prompts != 0 or "sessionId" in session.params
        elif method in SETTERS and session:
            session.choices.waive(session.choices.chosen(method, params, result))
        elif method in OPENS and (id := text(result, "sessionId") or text(params, "sessionId")):
            self.sessions[id] = Memory(id, params, has_history=method != "session/new")
            self.sessions[id].choices.read(result)
        elif method in CLOSES and session:
            del self.sessions[session.id]
        elif method == "initialize":
            self._greeted(params, result)
        elif method in LOGINS or method in _PROVIDERS:
            subject = (
                f"provider {params.get('providerId', params.get('id'))}" if method in _PROVIDERS else "login"
            )
            self.setup.pop(subject, None)
            self.setup[subject] = method, params
        elif method in LOGOUTS:
            self.setup.pop("login", None)

    def agent_ended(self) -> None:
        for session in self.sessions.values():
            session.stage = Stage.DORMANT
            session.choices.lost()

    def reopening_params(self, session: Memory) -> Json:
        kept = {name: value for name, value in session.params.items() if name not in _ONLY_FOR_THAT_REQUEST}
        return {"mcpServers": [], **kept}

    def to_save(self, aliases: Mapping[str, str]) -> Json:
        """For the snapshot: enough to reopen each session by hand, and nothing that can hold a secret."""
        sessions = [
            {
                "sessionId": aliases.get(session.id, session.id),
                "cwd": text(session.params, "cwd"),
                "hasHistory": session.has_history,
                "choices": {
                    choice.name: value
                    for choice, value in (session.choices.values | session.choices.owed).items()
                },
            }
            for session in self.sessions.values()
        ]
        return {"agent": self.agent_name, "protocolVersion": self.version, "sessions": sessions}

    def _greeted(self, params: Json, result: Json) -> None:
        self.greeting, self.version = params, number(result, "protocolVersion") or 1
        self.agent_name = text(part(result, "agentInfo") or part(result, "info"), "name") or ""
        abilities = part(result, "agentCapabilities")
        offered = {
            "session/resume": self.version > 1
            or part(abilities, "sessionCapabilities").get("resume") not in (None, False),
            "session/load": abilities.get("loadSession") is True,
        }
        self.reopens_by = tuple(method for method, is_offered in offered.items() if is_offered)
