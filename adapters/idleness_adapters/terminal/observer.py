"""Turns what passes through a terminal into signals. It does no I/O and reads no clock."""

from collections import deque
from dataclasses import replace

from idleness.durations import Instant
from idleness.evidence.roles import SLACK, Origin, Purpose
from idleness.losses import Loss
from idleness.signals import Output, Prompted, Settling, Signal, WorkKind
from idleness.values import digest
from idleness_adapters.acp.jsonrpc import Json
from idleness_adapters.acp.track import SUBAGENT, Feed, Track
from idleness_adapters.terminal.draft import Draft
from idleness_adapters.terminal.keys import ENTER, InputSplitter
from idleness_adapters.terminal.output import Shown, StatusReport, Title

SESSION = "terminal"
QUESTION = "acp_question"

IDLE, WORKING, BLOCKED = "idle", "working", "blocked"
_AT_REST = (IDLE, "done", "error", "clear")


class TerminalObserver:
    """Of one process. As it is, it serves a program that we do not know. See `programs` for the others."""

    own_programs: tuple[str, ...] = ()
    """The starts of the names of those that are the agent itself."""
    stash_key: bytes | None = None
    """It puts a draft aside until the next prompt has been sent."""
    mode_keys: tuple[bytes, ...] = ()
    """They change its rights, which it tells only with the next prompt."""
    tells_of_prompts = False
    """If not, the start of a turn shows that it has taken one."""
    is_trusted = False
    """Once it has said what it is doing, its output and its effort are no work."""

    def __init__(self) -> None:
        self._feed = Feed()
        self.track = Track(SESSION, self._feed)
        self.draft = Draft(self.stash_key, self.mode_keys)
        self.unsaved: set[Loss] = set()
        self.has_spoken = self.takes_keys = False
        self._states: dict[str, str] = {}
        self._splitter = InputSplitter()
        self._origins: deque[Origin] = deque(maxlen=256)

    @property
    def is_understood(self) -> bool:
        return self.is_trusted and self.has_spoken

    @property
    def is_asking(self) -> bool:
        return BLOCKED in self._states.values()

    @property
    def losses(self) -> set[Loss]:
        return self.unsaved | self.draft.losses

    def at(self, now: Instant) -> list[tuple[str, Signal]]:
        """Call it before any other method. What that finds is added to the list that this returns."""
        self._feed.now, self._feed.signals = now, []
        return self._feed.signals

    def origins(self) -> list[Origin]:
        return [*self._origins]

    def typed(self, data: bytes) -> None:
        now, pieces = self.track.now, [each for each in self._splitter.split(data) if each.by_a_person]
        for piece in pieces:
            (self.draft.answered if self.is_asking else self.draft.typed)(piece, now)
        if any(piece.key == ENTER for piece in pieces):
            self._entered(now)
        if pieces:
            self.track.emit(Prompted())

    def stirred(self) -> None:
        """It has drawn something, or made an effort."""
        if not self.is_understood:
            self.track.emit(Output())

    def shown(self, shown: Shown) -> None:
        if isinstance(shown, Title):
            self.title(shown.text)
        elif isinstance(shown, StatusReport):
            self.state(shown.state, shown.id)
            self.takes_keys |= not self.is_asking

    def title(self, title: str) -> None:
        """For a program whose title says something."""

    def event(self, event: Json) -> None:
        """For a program that tells us more than it shows."""

    def state(self, state: str, task: str = "") -> None:
        """Of the program itself or of one of its tasks, in the words of OSC 7501."""
        track, states = self.track, self._states
        if state in (WORKING, BLOCKED):
            states[task] = state
            track.emit(Output())
        elif state not in _AT_REST:
            return
        elif state == "clear" and not task:
            states.clear()
        else:
            states.pop(task, None)
        self.has_spoken = True
        if "" in states and not (track.turn_open or self.tells_of_prompts):
            self.draft.taken(track.now)
        track.set_turn("" in states)
        track.replace(SUBAGENT, [each for each in states if each and states[each] == WORKING])
        track.progress(SUBAGENT, task)
        if self.is_asking:
            track.open(QUESTION, "", patient=True, kind=WorkKind.QUESTION)
        else:
            track.end(QUESTION, "", settle=False)

    def call_began(self, id: str, purpose: Purpose, command: str | None, *, background: bool = False) -> None:
        now = self.track.now
        self._origins.append(
            Origin(SESSION, digest(id), purpose, now - SLACK, now, None, command, background)
        )
        self.track.emit(Output())
        if purpose is Purpose.MCP:
            self.unsaved.add(Loss.MCP_STATE)

    def call_ended(self, id: str | None = None) -> None:
        """With no id, all have."""
        for place, each in enumerate(self._origins):
            if each.until is None and each.purpose is not Purpose.TURN and (not id or each.key == digest(id)):
                self._origins[place] = replace(each, until=self.track.now)
        self.track.emit(Output())

    def _entered(self, now: Instant) -> None:
        """A person may have started something. Where no turns show, that can come at any later time."""
        if self.is_trusted:
            if not self.track.turn_open:
                self.track.emit(Settling())  # It may be slow to show the turn.
            self._origins.append(Origin(SESSION, digest(now), Purpose.TURN, now, now, now + SLACK))
        elif not self._origins:
            self._origins.append(Origin(SESSION, digest(now), Purpose.TURN, now, now, None))
