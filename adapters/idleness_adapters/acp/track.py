"""One ACP session as the observer follows it, and the verbs in which dialects speak of its work."""

from collections import deque
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from idleness.durations import Instant
from idleness.evidence.ledger import REMEMBERED
from idleness.evidence.shell import Change
from idleness.signals import Opened, Output, Progressed, Released, Settling, Signal, TurnEnded, TurnStarted
from idleness.values import digest
from idleness_adapters.acp.timers import Timers
from idleness_adapters.acp.unsaved import Unsaved

OWN_TURN = "acp_turn"
SUBAGENT = "acp_subagent"
MALFORMED = "acp_malformed"


@dataclass(slots=True)
class ToolCall:
    id: str
    key: str
    within: str | None
    session: str
    """The one for which its work counts."""
    turn: int
    turn_began_at: Instant
    since: Instant
    until: Instant | None = None
    earlier: "ToolCall | None" = None
    """A call from an earlier turn that has the same id, and still runs."""
    running: bool = False
    kind: str | None = None
    command: str | None = None
    title: str | None = None
    mcp: bool = False
    shell_change: Change | None = None
    """Read from the whole command, where that is too long to keep."""
    background: bool = False
    """Its work goes on after it completes, and nothing will announce the end.

    A dialect may set or clear this.
    """
    ends_with_turn: bool = False
    """For a dialect to set: no final status will come."""
    guess: str | None = None
    """The key of the lease on that work, if seeing its process end would end it."""
    notes: dict[str, Any] = field(default_factory=dict)
    """For a dialect to carry facts from one of the call's updates to the next."""


@dataclass(slots=True)
class Feed:
    """What all of one observer's tracks share: the message that is being read, and what outlasts it."""

    now: Instant = 0
    signals: list[tuple[str, Signal]] = field(default_factory=list)
    calls: deque[ToolCall] = field(default_factory=lambda: deque(maxlen=256))
    """The latest, to which new processes can be put down."""
    titles: dict[str, str] = field(default_factory=dict)
    """What to call each lease's work, for the client alone."""


def bounded(items: dict[Any, Any], most: int = REMEMBERED) -> None:
    """Forget the oldest. Whatever it stood for then ends at its ceiling, never sooner."""
    while len(items) > most:
        del items[next(iter(items))]


class Track:
    """Work is named by a source and any value that is unique within it, and becomes an opaque key."""

    def __init__(self, id: str, feed: Feed, parent: "Track | None" = None) -> None:
        self.id, self._feed = id, feed
        self.root: Track = parent.root if parent else self
        """The session that the client opened. A subagent's work counts for it."""
        self.timers: Timers = parent.timers if parent else Timers(self)
        self.unsaved = Unsaved()
        """Only a root's counts."""
        self.replaying_until: float = 0
        self.turn_open = False
        self.turn_edge_at: Instant = 0
        """When a prompt's turn last began or ended."""
        self.spoke = False
        """Since then."""
        self.answering_until: float = 0
        """Until then, speech outside a turn is a reply to some other request, such as a banner."""
        self.turns = 0
        """How many it has begun, whoever began them."""
        self.marks_turns = False
        """The agent has shown that it announces the turns that it starts by itself."""
        self._marked_running = False
        self._own_turn = False
        self._sets: dict[str, dict[str, None]] = {}

    @property
    def now(self) -> Instant:
        return self._feed.now

    @property
    def replaying(self) -> bool:
        """History is being sent again. It opens no lease, and is not work."""
        return self._feed.now < self.root.replaying_until

    @property
    def in_turn(self) -> bool:
        """One whose end will be announced."""
        return self.turn_open or self._marked_running

    def key(self, source: str, name: object = None) -> str:
        return digest(self.id, source, name)

    def emit(self, signal: Signal) -> None:
        if not self.replaying or type(signal) is Released:
            self._feed.signals.append((self.root.id, signal))

    def open(self, source: str, name: str, **terms: Any) -> None:
        """Work began. `terms` are the other fields of `Opened`."""
        if not self.replaying:
            self._sets.setdefault(source, {})[name] = None
            bounded(self._sets[source])
            self.emit(Opened(self.key(source, name), source, **terms))

    def title(self, key: str, title: str | None, *, weak: bool = False) -> None:
        """Name a lease's work, usually by its command, for the notice after a sleep that ends it.

        A `weak` title does not replace another.
        """
        if title and not (weak and key in self._feed.titles):
            self._feed.titles[key] = title[:1024]
            bounded(self._feed.titles, 512)

    def began(self, call: ToolCall) -> None:
        self._feed.calls.append(call)

    def progress(self, source: str, name: str) -> None:
        self.emit(Progressed(self.key(source, name)))

    def end(self, source: str, name: str, *, settle: bool = True) -> None:
        """Work ended. Unless told otherwise, hold on for the turn that the agent may now start."""
        if name in self.live(source):
            del self._sets[source][name]
            if settle:
                self.emit(Settling())
        self.emit(Released(self.key(source, name), reusable=True))

    def live(self, source: str) -> Collection[str]:
        return self._sets.get(source, ())

    def replace(self, source: str, names: Collection[str | None] | None) -> None:
        """The agent listed all its live work of one kind. None stands for an unreadable list or name."""
        for name in filter(None, names or ()):
            if name not in self.live(source):
                self.open(source, name)
        if names is None or None in names:
            return self.malformed(source)
        for name in [name for name in self.live(source) if name not in names]:
            self.end(source, name)
        self.well_formed(source)

    def malformed(self, kind: str) -> None:
        """It may have announced work. Hold until a message of its kind says otherwise, or to the ceiling."""
        self.open(MALFORMED, kind, end_visible=False)

    def well_formed(self, kind: str) -> None:
        if kind in self.live(MALFORMED):
            self.end(MALFORMED, kind, settle=False)

    def set_turn(self, is_open: bool) -> None:
        """The protocol's own turn, whose end is sure to be announced."""
        if is_open:
            self.replaying_until = 0
        if is_open != self.turn_open:
            self.turn_open = is_open
            self.turns += is_open
            self.turn_edge_at, self.spoke = self.now, False
            self.emit(TurnStarted() if is_open else TurnEnded())
            self._set_own_turn(self._marked_running and not is_open)

    def mark_turn(self, running: bool, *, settle: bool = False) -> None:
        """A vendor's marker says whether the agent runs. Outside a prompt's turn, that is a lease."""
        self.marks_turns, self._marked_running = True, running
        if running and self.root is self:
            self.replaying_until = 0
        if settle and self._own_turn and not running:
            self.emit(Settling())
        self._set_own_turn(running and not self.turn_open)

    def guess_turn(self, running: bool, *, end_visible: bool = True) -> None:
        """The same, for an agent that marks nothing: only its output shows that it runs."""
        if not (self.marks_turns or self.turn_open or self.root is not self):
            self._set_own_turn(running, end_visible)

    def expect_turn(self) -> None:
        """The agent is beginning a turn of which nothing may show. It gets a new lease, and new bounds."""
        self._set_own_turn(False)
        self._set_own_turn(True, end_visible=False)

    @property
    def within(self) -> str | None:
        """The key of the lease that stands for the turn now running, unless it is a prompt's."""
        if self.root is not self:
            return self.root.key(SUBAGENT, self.id)
        return self.key(OWN_TURN, "") if self._own_turn else None

    def worked(self) -> None:
        """The agent said or did something, which is progress for the turn that it is in."""
        if not self.turn_open and (within := self.within):
            self.emit(Progressed(within))
            self.timers.worked()
        self.emit(Output())

    def _set_own_turn(self, running: bool, end_visible: bool = True) -> None:
        if running and not self._own_turn and not self.replaying:
            self._own_turn = True
            self.turns += 1
            self.open(OWN_TURN, "", end_visible=end_visible)
        elif self._own_turn and not running:
            self._own_turn = False
            self.end(OWN_TURN, "", settle=False)
