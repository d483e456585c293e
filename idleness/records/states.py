"""Every state of a workspace, and every way between them.

`PREPARING` has changed nothing, so it can always go back. From `STOPPING` on, a stop may have
reached the runtime, or may still reach it late. The only way back is then a wake, whose newer fencing
token makes the runtime refuse that stop. The exception is `NOT_STOPPED`, for when it is certain that
no stop is under way.
"""

from enum import Enum, StrEnum, auto
from functools import cached_property

from idleness.errors import Refused


class State(StrEnum):
    AWAKE = "awake"
    PREPARING = "preparing"
    STOPPING = "stopping"
    ASLEEP = "asleep"
    WAKING = "waking"

    @cached_property
    def running(self) -> bool:
        """Whether work can be accepted. In the other states it calls for a wake."""
        return self in (State.AWAKE, State.PREPARING)


class Step(Enum):
    PREPARE = auto()
    ABORT = auto()
    COMMIT = auto()
    NOT_STOPPED = auto()
    STOPPED = auto()
    WAKE = auto()
    WOKEN = auto()
    STILL_ASLEEP = auto()
    STOPPED_OUTSIDE = auto()
    STARTED_OUTSIDE = auto()


TRANSITIONS = {
    State.AWAKE: {
        Step.PREPARE: State.PREPARING,
        Step.WAKE: State.WAKING,
        Step.STOPPED_OUTSIDE: State.ASLEEP,
        Step.STARTED_OUTSIDE: State.AWAKE,
    },
    State.PREPARING: {
        Step.ABORT: State.AWAKE,
        Step.COMMIT: State.STOPPING,
    },
    State.STOPPING: {
        Step.NOT_STOPPED: State.AWAKE,
        Step.STOPPED: State.ASLEEP,
        Step.WAKE: State.WAKING,
        Step.STOPPED_OUTSIDE: State.ASLEEP,
        Step.STARTED_OUTSIDE: State.AWAKE,
    },
    State.ASLEEP: {
        Step.WAKE: State.WAKING,
        Step.STOPPED_OUTSIDE: State.ASLEEP,
        Step.STARTED_OUTSIDE: State.AWAKE,
    },
    State.WAKING: {
        Step.WAKE: State.WAKING,
        Step.WOKEN: State.AWAKE,
        Step.STILL_ASLEEP: State.ASLEEP,
        Step.STOPPED_OUTSIDE: State.ASLEEP,
        Step.STARTED_OUTSIDE: State.AWAKE,
    },
}


def after(state: State, step: Step) -> State:
    if step not in TRANSITIONS[state]:
        raise Refused(f"a workspace that is {state} cannot take the step {step.name.lower()}")
    return TRANSITIONS[state][step]
