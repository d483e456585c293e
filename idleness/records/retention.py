"""How long things are kept.

Age counts from when a record was *released*: when the last thing that needed it let go. A live run, a
wake-up still to be delivered and a workspace's current snapshot have no such time, so no age prunes them.
"""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from idleness.durations import DAY, HOUR, Instant
from idleness.policy import PositiveSpan, Span
from idleness.records.events import WorkspaceEvent
from idleness.records.queries import Query, Snapshot
from idleness.records.runs import Run
from idleness.records.tasks import Task
from idleness.records.usage import UsageDay
from idleness.records.waits import Wait
from idleness.records.workspace import Workspace
from idleness.values import CAMEL_CASE


def _unlimited(value: object) -> object:
    if not isinstance(value, str) or value.strip().isdecimal():
        return value
    if value.strip().lower() != "unlimited":
        raise ValueError(f"{value!r} is neither a whole number nor 'unlimited'")
    return None


class Retention(BaseModel):
    model_config = CAMEL_CASE | ConfigDict(frozen=True, extra="forbid")

    max_age: Span = Field(default=7 * DAY, description="Prune what finished longer ago than this.")
    archive_age: Span = Field(
        default=30 * DAY, description="Prune a deleted workspace's runs and last snapshot after this long."
    )
    archive_runs: Annotated[Annotated[int, Field(ge=0)] | None, BeforeValidator(_unlimited)] = Field(
        default=50, description="How many runs a deletion archives, or 'unlimited'."
    )
    event_age: Span = Field(default=DAY, description="Prune the stream's events after this long.")
    usage_age: Span = Field(default=400 * DAY, description="Prune a day's usage this long after it ended.")
    gc_every: PositiveSpan = Field(default=HOUR, description="How often the service and proxies prune.")

    def __init__(self, /, **settings: Any) -> None:
        # Spelt out so that type checkers accept every form of duration.
        super().__init__(**settings)

    def archive(self, runs: Sequence[Run]) -> tuple[list[Run], list[Run]]:
        """A deleted workspace's runs: those to keep, and those to drop."""
        newest = sorted(runs, key=lambda run: (run.at, run.id), reverse=True)
        count = len(newest) if self.archive_runs is None else self.archive_runs
        return newest[:count], newest[count:]

    def expired(self, now: Instant) -> dict[str, Query[Any]]:
        """What is old enough, in an order in which pruning one kind adds nothing to a later one."""
        old, archived = now - self.max_age, now - max(self.archive_age, self.max_age)
        return {
            "archivedRuns": Query(Run, order="archived_at", up_to=archived),
            "archivedSnapshots": Query(Snapshot, order="archived_at", up_to=archived),
            "runs": Query(Run, {"archived": 0}, "at", up_to=old),
            "snapshots": Query(Snapshot, order="released_at", up_to=old),
            "tasks": Query(Task, order="released_at", up_to=old),
            "waits": Query(Wait, order="released_at", up_to=old),
            "workspaces": Query(Workspace, order="ended_at", up_to=old),
            "events": Query(WorkspaceEvent, order="at", up_to=now - self.event_age),
            "usageDays": Query(UsageDay, order="day", up_to=now - self.usage_age - DAY),
        }

    def forgets(self, missing: Workspace, now: Instant) -> bool:
        """Whether a missing workspace is to be deleted. One that somebody registered is theirs to delete."""
        seen = missing.runtime_facts.seen
        if seen is None or seen.missing_since is None:
            return False
        return seen.discovered and seen.missing_since <= now - self.max_age
