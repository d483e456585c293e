"""What an observer can say about a session. The ledger folds these, and nothing else.

A key names one unit of work within its session. It is stored, so it must be opaque: pass anything
that came from an agent through `idleness.values.digest`.
"""

from dataclasses import dataclass
from enum import StrEnum
from typing import TypeAlias

from idleness.durations import Duration, Instant


class WorkKind(StrEnum):
    """What a lease stands for. That decides its bounds, and what a stop would lose once it has lapsed."""

    OTHER = "other"
    """Work with no process that we can see, such as a tool call."""
    JOB = "job"
    SERVER = "server"
    HOLD = "hold"
    """One for as long as a command runs."""
    TIMER = "timer"
    QUESTION = "question"


@dataclass(frozen=True, slots=True)
class Prompted:
    """The client asked for something. What follows is work that a wake would have served."""


@dataclass(frozen=True, slots=True)
class TurnStarted:
    """A turn began whose end will be announced. Any other kind of turn is a lease."""


@dataclass(frozen=True, slots=True)
class TurnEnded:
    """The turn ended, for whatever reason."""


@dataclass(frozen=True, slots=True)
class Output:
    """The agent said something or, with a key, one of its calls printed something."""

    key: str | None = None


@dataclass(frozen=True, slots=True)
class Opened:
    """Work began. Repeating it changes nothing, except to set a new `until`. See `Lease` for the fields."""

    key: str
    source: str
    until: Instant | None = None
    within: str | None = None
    patient: bool = False
    end_visible: bool = True
    settles: bool = False
    """The agent will start a turn at `until`, so hold for the settling time beyond it."""
    rings_at: Instant | None = None
    kind: WorkKind = WorkKind.OTHER


@dataclass(frozen=True, slots=True)
class Progressed:
    """The work really advanced."""

    key: str


@dataclass(frozen=True, slots=True)
class Computed:
    """A job made progress. So did the leases of its turn that have no process: one may stand for it."""

    turn_started_at: Instant
    turn_ended_at: Instant


@dataclass(frozen=True, slots=True)
class Named:
    """The work is this program's. It is stored and shown, so it must never hold an argument."""

    key: str
    program: str


@dataclass(frozen=True, slots=True)
class Resumed:
    """The machine was suspended, and the work with it. That time counts toward no bound."""

    after: Duration


@dataclass(frozen=True, slots=True)
class Released:
    """The work ended."""

    key: str
    reusable: bool = False
    """The key names a role, such as "the subagent's turn", that new work may fill later."""


@dataclass(frozen=True, slots=True)
class Settling:
    """Background work ended, and the agent may now start a turn by itself."""


@dataclass(frozen=True, slots=True)
class Renewed:
    """The observer is alive, and has seen no end to any lease."""


@dataclass(frozen=True, slots=True)
class AgentEnded:
    """The agent's process is gone or was replaced, and its turns and leases with it."""


Signal: TypeAlias = (
    Prompted
    | TurnStarted
    | TurnEnded
    | Output
    | Opened
    | Progressed
    | Computed
    | Named
    | Resumed
    | Released
    | Settling
    | Renewed
    | AgentEnded
)
