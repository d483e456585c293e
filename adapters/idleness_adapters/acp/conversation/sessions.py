"""One session, as it must be after a wake."""

from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto

from idleness.durations import Instant
from idleness_adapters.acp.conversation.choices import UPDATES, Choices
from idleness_adapters.acp.conversation.requests import Request
from idleness_adapters.acp.conversation.transcript import (
    CALLS,
    THOUGHTS,
    USER,
    Reopening,
    Transcript,
    words_in,
)
from idleness_adapters.acp.dialects import Quirks
from idleness_adapters.acp.jsonrpc import AUTH_REQUIRED, INVALID_PARAMS, Json, failed, part, parts, text

_USUAL_CLEARS = ("/clear", "/new", "/reset", "/resume")
"""If an agent lists one of these, it probably goes on under an id that we do not know."""
_ONLY_FOR_THAT_REQUEST = ("sessionId", "replayFrom")


class Stage(Enum):
    LOADING = auto()
    """The client is opening it, and has no answer yet."""
    OPEN = auto()
    DORMANT = auto()
    """The running agent has not opened it, or is still replaying it."""
    RESTORING = auto()
    """Its choices are being put back."""


class History(IntEnum):
    """What there is to lose, and so what to do after a stop.

    Most agents store nothing before a model turn.
    """

    NONE = auto()
    """Nothing was asked in it: make it anew."""
    LOCAL = auto()
    """The model has had no turn: reopen it if the agent can, else make it anew."""
    UNSURE = auto()
    """A command or a failed prompt may have reached the model: the same, but say so."""
    TURNS = auto()
    """A model turn was seen: it is reopened, or its prompts are refused."""


@dataclass(slots=True, eq=False)
class SessionState:
    id: str
    """The id that the client knows."""
    params: Json
    """Those with which the client opened it. They can hold secrets."""
    stage: Stage = Stage.OPEN
    history: History = History.NONE
    confirmed: bool = True
    """False until the agent has answered the client's first load of it."""
    choices: Choices = field(default_factory=Choices)
    transcript: Transcript = field(default_factory=Transcript)
    reopening: Reopening | None = None
    params_lost: bool = False
    """It was saved without them, and no client has given them again."""
    stored_as: str | None = None
    """The id by which to reopen it, if the running agent has moved its conversation to another."""
    unnamed: bool = False
    """It has moved, and the agent has not said where."""
    cleared_in: tuple[Instant, Instant] | None = None
    """When that happened, until its dialect has had the chance to find out."""
    standing_answers: int = 0
    """Permissions answered "always" that only the agent's process remembers."""
    used_at: Instant | None = None
    """When the client last asked for something in it, other than a read."""
    notices: list[str] = field(default_factory=list)
    """To tell the user in the next turn."""
    untold: dict[str, str] = field(default_factory=dict)
    """The losses that the model has yet to hear of, each with a wording that may be stored."""
    _being_told: tuple[str, ...] = ()
    _expects_model: bool = False
    _history_before_prompt: History = History.NONE
    _listed_clears: tuple[str, ...] = ()

    @property
    def ready(self) -> bool:
        to_find = self.unnamed and self.cleared_in
        return self.stage in (Stage.OPEN, Stage.LOADING) and not (self.choices.owed or to_find)

    @property
    def has_history(self) -> bool:
        return self.history > History.LOCAL

    @property
    def reopening_params(self) -> Json:
        kept = {name: value for name, value in self.params.items() if name not in _ONLY_FOR_THAT_REQUEST}
        return {"mcpServers": [], **kept}

    def outlives_a_stop(self, quirks: type[Quirks]) -> bool:
        loses = self.unnamed or self.choices.values.get(self.choices.mode) in quirks.lost_modes
        return quirks.stores(self.params) and not (loses and self.has_history)

    def tell(self, sentence: str) -> None:
        if sentence not in self.notices:
            self.notices.append(sentence)

    def tell_of_loss(self, sentence: str, stored: str) -> None:
        self.tell(sentence)
        self.untold[sentence] = stored

    def with_untold(self, params: Json) -> Json:
        """A prompt as the model must see it. One that believes in its old shell deletes the wrong files."""
        blocks = params.get("prompt")
        self._being_told = () if command_in(params) or not isinstance(blocks, list) else tuple(self.untold)
        if not self._being_told:
            return params
        note = {"type": "text", "text": f"\n\n[idleness] Since your last turn: {' '.join(self._being_told)}"}
        return {**params, "prompt": [*params["prompt"], note]}

    def start_afresh(self, history: History) -> None:
        self.history, self.transcript = history, Transcript()

    def opened_by_client(self, params: Json, result: Json) -> None:
        """The result shows the client how things stand, so nothing is owed to it."""
        self.params, self.stage, self.confirmed, self.choices.owed = params, Stage.OPEN, True, {}
        self.params_lost = False
        self.choices.read(result)

    def prompted(self, params: Json, quirks: type[Quirks]) -> None:
        """By `session/prompt`, or by any other request that carries a prompt."""
        command = command_in(params)
        self._history_before_prompt, self._expects_model = self.history, command is None
        self.history = max(self.history, History.UNSURE)
        if command is None:
            self.transcript.prompted(
                next(filter(None, (text(each, "text") for each in parts(params, "prompt"))), "")
            )
        else:
            self.transcript.last_prompt = ""  # It may rewrite history, as a compaction does.
            self.choices.may_change()
            self.unnamed |= self._clears(command, quirks)

    def prompt_answered(self, request: Request, answer: Json, quirks: type[Quirks], now: Instant) -> None:
        command, result = command_in(request.params), part(answer, "result")
        self.choices.may_change()
        usage = part(result, "usage")
        used_tokens = any(count for name, count in usage.items() if name.endswith("Tokens"))
        refused = part(answer, "error").get("code") in (AUTH_REQUIRED, INVALID_PARAMS)
        if command is None and (failed(answer) or result.get("stopReason") == "cancelled"):
            # The agent need not have stored it, nor shown it to the model.
            refused = failed(answer)
            self.transcript.take_back()
        else:
            self.untold = {told: each for told, each in self.untold.items() if told not in self._being_told}
        if self._clears(command, quirks):
            self.unnamed &= not refused
            if not failed(answer):
                self.start_afresh(History.LOCAL)
                self.cleared_in = request.since, now
        elif used_tokens or (command is None and result.get("stopReason") == "end_turn"):
            self.history = History.TURNS
        elif self.history is History.UNSURE and (refused or (command and "usage" in result)):
            self.history = max(self._history_before_prompt, History.LOCAL)

    def other_request(self) -> None:
        """One that we do not know may begin a turn."""
        self.history, self._expects_model = max(self.history, History.LOCAL), True

    def spoke(self, update: Json, quirks: type[Quirks]) -> bool:
        """A chunk of speech, which is the hot path. Return False if it is only an echo of a restored mode."""
        words = words_in(update)
        if quirks.mode_sign and (sign := quirks.mode_sign.fullmatch(words)):
            return self.choices.mode_signed(sign[1], quirks.modes)
        self.transcript.said(words, by_model=self._expects_model)
        if self._expects_model:
            self.history = History.TURNS
        elif self.history is History.NONE:
            self.history = History.UNSURE  # A banner, or a turn that the agent began by itself.
        return True

    def updated(self, kind: str, update: Json) -> bool:
        """Any other update. Return False if it is only an echo of a restored choice."""
        if kind in UPDATES:
            return self.choices.updated(update)
        if kind in CALLS:
            self.history = History.TURNS
            self.choices.may_change()
            self.transcript.called(text(update, "toolCallId") or "")
        elif kind in THOUGHTS:
            self.history = History.TURNS
            self.transcript.said(words_in(update), by_model=False)
        elif kind in USER and self.stage is Stage.LOADING:
            self._expects_model = True
            self.transcript.prompts += 1
        elif kind == "available_commands_update":
            listed = {f"/{each.get('name')}" for each in parts(update, "availableCommands")}
            self._listed_clears = tuple(listed.intersection(_USUAL_CLEARS))
        return True

    def agent_ended(self) -> None:
        self.stage, self.reopening, self.stored_as = Stage.DORMANT, None, None
        self.choices.lost()
        self.standing_answers = 0
        if self.unnamed:
            if self.has_history:
                self.tell("The agent has lost all that was said since the conversation was cleared.")
            self.unnamed = False
            self.start_afresh(History.NONE)  # Its old id would bring back what was cleared.

    def _clears(self, command: str | None, quirks: type[Quirks]) -> bool:
        return command in (self._listed_clears if quirks.clears is None else quirks.clears)


def command_in(params: Json) -> str | None:
    """The slash command that a prompt begins with. A path is none."""
    first = next(iter(parts(params, "prompt")), {})
    word = next(iter((text(first, "text") or "")[:256].split()), "")
    return word.lower() if word.startswith("/") and "/" not in word[1:] else None
