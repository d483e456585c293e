"""Tasks: the host's units of work, with parents and statuses."""

from dataclasses import dataclass
from enum import StrEnum

from idleness.durations import Instant
from idleness.values import Value


class TaskStatus(StrEnum):
    """`DRAFT` is neither active nor terminal."""

    DRAFT = "draft"
    READY = "ready"
    QUEUED = "queued"
    DELEGATED = "delegated"
    IN_PROGRESS = "in_progress"
    AWAITING_FOLLOWUP = "awaiting_followup"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def done(self) -> bool:
        """The agent gave its last answer. A cancelled task's agent may still be in use."""
        return self in (TaskStatus.COMPLETED, TaskStatus.FAILED)

    @property
    def terminal(self) -> bool:
        return self.done or self is TaskStatus.CANCELLED

    @property
    def active(self) -> bool:
        return not self.terminal and self is not TaskStatus.DRAFT


@dataclass(frozen=True)
class Task(Value):
    """While a task is active, it keeps its parent's workspace awake."""

    id: str
    status: TaskStatus = TaskStatus.DRAFT
    parent_id: str | None = None
    created_at: Instant | None = None
    ended_at: Instant | None = None
    workspace_id: str | None = None
    """Where it runs, once a session names it."""
    wait_ids: tuple[str, ...] = ()
    """The waits to look at when it ends."""
    version: int = 0

    @property
    def active_under(self) -> str | None:
        """Indexed, so that a gate reads only the children that hold."""
        return self.parent_id if self.status.active else None

    @property
    def released_at(self) -> Instant | None:
        """Since when nothing has needed it: see `idleness.records.retention`."""
        if self.workspace_id or self.status.active:
            return None
        return self.ended_at
