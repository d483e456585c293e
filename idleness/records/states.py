"""Every state of a workspace, and every way between them.

Two machines run side by side. The `WorkspaceStage` is where the workspace is, and the `Demand` is what is
still asked of it. People see the stage as a `State`, which does not tell a stop from a freeze.

`PREPARING` has changed nothing, so it can always go back. From `STOPPING` or `FREEZING` on, a stop may have
reached the runtime, or may still reach it late. The only way back is then a wake, whose newer fencing
token makes the runtime refuse that stop. The exception is `NOT_STOPPED`, for when it is certain that
no stop is under way.

What a step does to the rest of the record is in `idleness.records.steps`.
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


class WorkspaceStage(StrEnum):
    AWAKE = auto()
    PREPARING = auto()
    STOPPING = auto()
    FREEZING = auto()
    STOPPED = auto()
    FROZEN = auto()
    STARTING = auto()
    THAWING = auto()

    @cached_property
    def state(self) -> State:
        return _SHOWN_AS[self]

    @cached_property
    def frozen(self) -> bool:
        """It is frozen, or on its way there or back."""
        return self in (WorkspaceStage.FREEZING, WorkspaceStage.FROZEN, WorkspaceStage.THAWING)


_SHOWN_AS = {
    WorkspaceStage.AWAKE: State.AWAKE,
    WorkspaceStage.PREPARING: State.PREPARING,
    WorkspaceStage.STOPPING: State.STOPPING,
    WorkspaceStage.FREEZING: State.STOPPING,
    WorkspaceStage.STOPPED: State.ASLEEP,
    WorkspaceStage.FROZEN: State.ASLEEP,
    WorkspaceStage.STARTING: State.WAKING,
    WorkspaceStage.THAWING: State.WAKING,
}


class Step(Enum):
    PREPARE = auto()
    ABORT = auto()
    COMMIT = auto()
    COMMIT_FREEZE = auto()
    NOT_STOPPED = auto()
    STOPPED = auto()
    FROZEN = auto()
    WAKE = auto()
    WOKEN = auto()
    STILL_ASLEEP = auto()
    NOT_FOUND = auto()
    """A wake found it missing. It may only have lost its label, and still be frozen or at work."""
    STOPPED_OUTSIDE = auto()
    FROZEN_OUTSIDE = auto()
    STARTED_OUTSIDE = auto()


_OUTSIDE = {Step.STOPPED_OUTSIDE: WorkspaceStage.STOPPED, Step.STARTED_OUTSIDE: WorkspaceStage.AWAKE}

TRANSITIONS = {
    WorkspaceStage.AWAKE: {
        Step.PREPARE: WorkspaceStage.PREPARING,
        Step.WAKE: WorkspaceStage.STARTING,
        Step.FROZEN_OUTSIDE: WorkspaceStage.FROZEN,
        **_OUTSIDE,
    },
    WorkspaceStage.PREPARING: {
        Step.ABORT: WorkspaceStage.AWAKE,
        Step.COMMIT: WorkspaceStage.STOPPING,
        Step.COMMIT_FREEZE: WorkspaceStage.FREEZING,
    },
    WorkspaceStage.STOPPING: {
        Step.NOT_STOPPED: WorkspaceStage.AWAKE,
        Step.STOPPED: WorkspaceStage.STOPPED,
        Step.WAKE: WorkspaceStage.STARTING,
        **_OUTSIDE,
    },
    WorkspaceStage.FREEZING: {
        Step.NOT_STOPPED: WorkspaceStage.AWAKE,
        Step.FROZEN: WorkspaceStage.FROZEN,
        Step.WAKE: WorkspaceStage.THAWING,
        **_OUTSIDE,
    },
    WorkspaceStage.STOPPED: {Step.WAKE: WorkspaceStage.STARTING, **_OUTSIDE},
    WorkspaceStage.FROZEN: {Step.WAKE: WorkspaceStage.THAWING, **_OUTSIDE},
    WorkspaceStage.STARTING: {
        Step.WAKE: WorkspaceStage.STARTING,
        Step.WOKEN: WorkspaceStage.AWAKE,
        Step.STILL_ASLEEP: WorkspaceStage.STOPPED,
        Step.NOT_FOUND: WorkspaceStage.STOPPED,
        **_OUTSIDE,
    },
    WorkspaceStage.THAWING: {
        Step.WAKE: WorkspaceStage.THAWING,
        Step.WOKEN: WorkspaceStage.AWAKE,
        Step.STILL_ASLEEP: WorkspaceStage.STOPPED,
        Step.NOT_FOUND: WorkspaceStage.FROZEN,
        **_OUTSIDE,
    },
}


def after(stage: WorkspaceStage, step: Step) -> WorkspaceStage:
    if step not in TRANSITIONS[stage]:
        raise Refused(f"a workspace that is {stage.state} cannot take the step {step.name.lower()}")
    return TRANSITIONS[stage][step]


class Demand(StrEnum):
    NONE = auto()
    WAKE = auto()
    """Somebody wants it. If it is recorded as awake, its runtime has yet to confirm that it runs."""
    THAW_THEN_STOP = auto()
    """It has been frozen for too long, and only one that runs can be saved and stopped."""
    STOP = auto()
    """It was thawed for that, and there has been no work since."""

    @cached_property
    def wakes(self) -> bool:
        return self in (Demand.WAKE, Demand.THAW_THEN_STOP)

    @cached_property
    def stops(self) -> bool:
        return self in (Demand.THAW_THEN_STOP, Demand.STOP)


class DemandStep(Enum):
    OWE_WAKE = auto()
    END_WAKE = auto()
    """It has been met, or given up."""
    OWE_STOP = auto()
    END_STOP = auto()
    """It has slept again, or there has been work."""


DEMANDS = {
    Demand.NONE: {DemandStep.OWE_WAKE: Demand.WAKE, DemandStep.OWE_STOP: Demand.THAW_THEN_STOP},
    Demand.WAKE: {DemandStep.END_WAKE: Demand.NONE},
    Demand.THAW_THEN_STOP: {DemandStep.END_WAKE: Demand.STOP, DemandStep.END_STOP: Demand.WAKE},
    Demand.STOP: {DemandStep.OWE_WAKE: Demand.THAW_THEN_STOP, DemandStep.END_STOP: Demand.NONE},
}
"""A step that is not listed changes nothing."""
