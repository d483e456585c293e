"""Durable waits on child tasks, and which children and waits keep a parent awake."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from idleness.decisions.verdict import Blocker, Reason
from idleness.durations import DAY, Instant
from idleness.policy import Policy
from idleness.records.tasks import Task, TaskStatus
from idleness.values import Value, replace

DEFAULT_DEADLINE = DAY


class Condition(StrEnum):
    ALL = "all"
    ANY = "any"


class Outcome(StrEnum):
    SATISFIED = "satisfied"
    DEADLINE = "deadline"
    CANCELLED = "cancelled"


@dataclass(frozen=True)
class Wait(Value):
    """A parent's wish to be told when children end. Once resolved, it is a wake-up to deliver."""

    id: str
    """Stable across deliveries, so that the parent can drop repeats."""
    workspace_id: str
    session_id: str
    key: str
    tasks: tuple[str, ...]
    condition: Condition
    created_at: Instant
    deadline: Instant
    outcome: Outcome | None = None
    ended: Mapping[str, TaskStatus] = field(default_factory=dict)
    """How each child that is known to have ended did so."""
    resolved_at: Instant | None = None
    released_at: Instant | None = None
    """When it was delivered or cancelled."""
    version: int = 0

    @property
    def open_in(self) -> str | None:
        """Indexed: its workspace, for as long as something is owed."""
        return self.workspace_id if self.released_at is None else None

    @property
    def undelivered(self) -> bool:
        return self.outcome is not None and self.released_at is None

    def advanced(self, statuses: Mapping[str, TaskStatus], now: Instant) -> "Wait":
        """The wait given these statuses of its children. It resolves once, and never changes after."""
        if self.outcome is not None:
            return self
        ended = {**self.ended, **{task: status for task, status in statuses.items() if status.terminal}}
        met = (all if self.condition is Condition.ALL else any)(task in ended for task in self.tasks)
        outcome = Outcome.SATISFIED if met else Outcome.DEADLINE if now >= self.deadline else None
        return replace(self, ended=ended, outcome=outcome, resolved_at=now if outcome else None)

    def cancelled(self, now: Instant) -> "Wait":
        """Its parent has ended, so there is nobody to tell."""
        return replace(self, outcome=Outcome.CANCELLED, resolved_at=self.resolved_at or now, released_at=now)


def child_work(children: Sequence[Task], waits: Sequence[Wait], policy: Policy) -> list[Blocker]:
    """What keeps a session awake, given its children and its open waits."""
    # A wait that has resolved wakes nobody again, so it covers no child, and holds until it is delivered.
    covering = [wait for wait in waits if policy.sleep_while_waiting and wait.outcome is None]
    covered = {task for wait in covering for task in wait.tasks}
    return [
        *(
            Blocker(Reason.CHILD_WORK_ACTIVE, "child_task", child.created_at, id=child.id)
            for child in children
            if child.status.active and child.id not in covered
        ),
        *(
            Blocker(Reason.CHILD_WORK_ACTIVE, "wake_up", wait.resolved_at, id=wait.id)
            if wait.undelivered
            else Blocker(Reason.CHILD_WORK_ACTIVE, "wait", wait.created_at, wait.deadline, id=wait.id)
            for wait in waits
            if wait not in covering
        ),
    ]
