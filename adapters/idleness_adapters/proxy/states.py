"""Every state of a proxy's agent, and every way between them.

Frames from the client cross only in `AWAKE`. Leaving it takes no `await`, so nothing can cross between a
decider's last check and the stop. A launch begins only in `ASLEEP`, when nothing is left of the last agent:
Codex cannot resume a session that a live process still holds.
"""

from enum import Enum, auto


class AgentState(Enum):
    ASLEEP = auto()
    WAKING = auto()
    """The workspace is being woken, or the agent started or greeted."""
    AWAKE = auto()
    FROZEN = auto()
    """It has all its sessions, and is not running."""
    STOPPING = auto()
    """We no longer talk to it, and what is left of it is being ended."""
    CLOSED = auto()
    """The proxy is ending. The agent's exit is no crash, and no other is started."""


class AgentStep(Enum):
    LAUNCH = auto()
    GREETED = auto()
    FREEZE = auto()
    THAW = auto()
    HANG_UP = auto()
    GONE = auto()
    CLOSE = auto()


TRANSITIONS = {
    AgentState.ASLEEP: {AgentStep.LAUNCH: AgentState.WAKING, AgentStep.CLOSE: AgentState.CLOSED},
    AgentState.WAKING: {
        AgentStep.GREETED: AgentState.AWAKE,
        AgentStep.HANG_UP: AgentState.STOPPING,
        AgentStep.CLOSE: AgentState.CLOSED,
    },
    AgentState.AWAKE: {
        AgentStep.FREEZE: AgentState.FROZEN,
        AgentStep.HANG_UP: AgentState.STOPPING,
        AgentStep.CLOSE: AgentState.CLOSED,
    },
    AgentState.FROZEN: {
        AgentStep.THAW: AgentState.AWAKE,
        AgentStep.HANG_UP: AgentState.STOPPING,
        AgentStep.CLOSE: AgentState.CLOSED,
    },
    AgentState.STOPPING: {AgentStep.GONE: AgentState.ASLEEP, AgentStep.CLOSE: AgentState.CLOSED},
    AgentState.CLOSED: {},
}
"""A step that a state lacks has been overtaken, as a greeting is by a crash, and changes nothing."""
