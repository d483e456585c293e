"""What an agent is doing: the one value that a proxy gives whoever decides."""

from collections.abc import Mapping
from dataclasses import dataclass

from idleness import Policy, Session
from idleness.durations import Duration
from idleness.evidence.processes import Detached
from idleness.evidence.reports import as_one
from idleness_adapters.proxy.states import AgentState


@dataclass(frozen=True, slots=True)
class AgentStatus:
    state: AgentState
    sessions: Mapping[str, Session]
    """Their ledgers. The one that belongs to no session says what a stop would lose."""
    work: int
    """Grows with any work."""
    agent: str
    """The name that it gives itself."""
    detached: tuple[Detached, ...]
    """What a sleep would leave running, or has."""
    suspended_for: Duration
    """In all, while it ran."""
    in_terminal: bool = False

    def as_one(self, policy: Policy) -> Session:
        return as_one(self.sessions, self.work, policy)
