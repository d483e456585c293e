"""The classifier's input as JSON, for hosts that keep their own state."""

from typing import Literal

from pydantic import BaseModel, Field

from idleness.decisions.classifier import Evidence, classify_session_idleness
from idleness.decisions.verdict import Blocker, Reason, Verdict
from idleness.durations import LONGEST
from idleness.evidence.leases import Lease
from idleness.evidence.reports import REPORTED, Count, Source, WorkState
from idleness.evidence.session import Activity, Session
from idleness.policy import Policy
from idleness.records.tasks import TaskStatus
from idleness.values import CAMEL_CASE


class _Part(BaseModel):
    model_config = CAMEL_CASE


class ReportedState(_Part):
    """The last activity report, as the host stored it."""

    activity: Activity | None = None
    activity_at: Count | None = None
    work_at: Count | None = Field(default=None, description="The work clock, if the host keeps one.")
    runtime_work_state: WorkState | None = None
    runtime_work_count: Count | None = None
    runtime_work_source: Source | None = None
    runtime_work_opened_at: Count | None = None
    runtime_work_updated_at: Count | None = None
    runtime_work_progress_at: Count | None = None


class ChildCounts(_Part):
    outcome: Literal["ok", "unknown", "not_checked"]
    active_child_task_count: Count | None = None
    active_wait_count: Count | None = None

    def blockers(self) -> list[Blocker] | None:
        counts = {"child_task": self.active_child_task_count, "wait": self.active_wait_count}
        found = [Blocker(Reason.CHILD_WORK_ACTIVE, kind, count=n) for kind, n in counts.items() if n]
        uncounted = self.outcome == "ok" and not found and None in counts.values()
        return None if self.outcome == "unknown" or uncounted else found


class LeaseLimits(_Part):
    lease_ms: int | None = Field(default=None, gt=0, le=LONGEST)
    max_duration_ms: int | None = Field(default=None, gt=0, le=LONGEST, description="The ceiling.")


class Question(_Part):
    """Is this session idle? Evidence that is missing makes the answer inconclusive, never idle."""

    now: Count
    state: ReportedState | None = None
    child_work: ChildCounts | None = None
    task_status: TaskStatus | None = None
    task_completed_at: Count | None = None
    requested: bool = False
    idle_after_ms: int | None = Field(default=None, ge=0, le=LONGEST)
    harness_work_config: LeaseLimits = LeaseLimits()

    def verdict(self, policy: Policy | None = None) -> Verdict:
        """Classify. The question's own limits take the place of those in `policy`."""
        limits = {
            "idleAfter": self.idle_after_ms,
            "lease": self.harness_work_config.lease_ms,
            "ceiling": self.harness_work_config.max_duration_ms,
        }
        given = {name: value for name, value in limits.items() if value is not None}
        evidence = Evidence(
            self._session(self.state or ReportedState()),
            child_work=self.child_work.blockers() if self.child_work else None,
            task_done=self.task_status is not None and self.task_status.done,
            task_ended_at=self.task_completed_at,
            requested=self.requested,
        )
        if self.state and self.state.runtime_work_opened_at is None:
            given["maxWork"] = LONGEST  # It counts from an opening that this host did not keep.
        return classify_session_idleness(evidence, self.now, (policy or Policy()).overridden(given))

    def _session(self, state: ReportedState) -> Session:
        # As in a report, a count alone means work.
        if state.runtime_work_state == "inactive" or not (
            state.runtime_work_state or state.runtime_work_count
        ):
            return Session(state.activity, state.activity_at, state.work_at)
        renewed_at, progress_at = state.runtime_work_updated_at, state.runtime_work_progress_at
        if renewed_at is None:
            return Session()  # Work with no time can be neither trusted nor dismissed.
        progress_at = renewed_at if progress_at is None else progress_at
        opened_at = progress_at if state.runtime_work_opened_at is None else state.runtime_work_opened_at
        lease = Lease(state.runtime_work_source or REPORTED, opened_at, progress_at, renewed_at)
        return Session(state.activity, state.activity_at, state.work_at, leases={REPORTED: lease})
