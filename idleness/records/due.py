"""When to look at a workspace next. The sweep reads these times from an index, and never scans."""

from idleness.decisions.verdict import Reason, Verdict
from idleness.durations import MINUTE, SECOND, Instant, earliest, latest
from idleness.policy import Policy
from idleness.records.chores import chore_times
from idleness.records.schedule import Attention, Schedule
from idleness.records.workspace import Workspace
from idleness.values import replace

LONGEST_RECHECK = 15 * MINUTE
_WAKES_BEFORE_FLAG = 3
_AFTER_THE_SWEEP = SECOND
"""Unless sleeps are held up, a sweep writes the new reason first, and saves the chore."""
_FROM_LOOKUPS = Reason.CHILD_WORK_ACTIVE, Reason.CHILD_WORK_UNKNOWN, Reason.GROUP_ACTIVE


def scheduled(workspace: Workspace, now: Instant, policy: Policy) -> Workspace:
    """The workspace with its due times, its cached reason and its flag brought up to date."""
    reason = blocked_since = sleep_at = stale_at = None
    if workspace.state.running and workspace.ended_at is None and not workspace.missing:
        verdict = workspace.verdict(now, policy)
        reason, changes_at = _reason(workspace, verdict, now, policy)
        stale_at = changes_at and changes_at + _AFTER_THE_SWEEP
        if reason.holds:
            blocked_since = workspace.schedule.blocked_since or now
            if (flag_at := blocked_since + policy.flag_after) > now:
                stale_at = earliest(stale_at, flag_at)
        sleep_at = next_due(workspace, verdict, now, policy)
    attention = _attention(workspace, blocked_since, now, policy)
    schedule = Schedule(now, reason, blocked_since, attention, sleep_at, None, stale_at)
    tend_at = min(chore_times(replace(workspace, schedule=schedule), now, policy).values(), default=None)
    return replace(workspace, schedule=replace(schedule, tend_at=tend_at))


def _reason(
    workspace: Workspace, verdict: Verdict, now: Instant, policy: Policy
) -> tuple[Reason, Instant | None]:
    """What a fresh verdict would say, and when time alone may change whether that holds."""
    deferral = workspace.reminders.deferral
    if deferral and deferral.reason in _FROM_LOOKUPS:
        return deferral.reason, None
    if deferral and deferral.reason.holds and now < deferral.until:
        return deferral.reason, deferral.until
    if verdict.reason.holds:
        return verdict.reason, verdict.retry_at
    if workspace.reminders.child_work:
        return Reason.CHILD_WORK_ACTIVE, None
    near = (at - policy.idle_after for at in workspace.timers(now, policy))
    return verdict.reason, earliest(*(at for at in near if at > now))


def next_due(workspace: Workspace, verdict: Verdict, now: Instant, policy: Policy) -> Instant | None:
    """When a sleep could next succeed. Only a run, a flag or an observed sleep leaves it without a time."""
    if workspace.custody.run_id or workspace.wake_owed or workspace.sleep_backoff.exhausted(policy):
        return None
    if policy.observe and workspace.totals.observed.since is not None:
        return None
    # One that is already due keeps its place in the queue, however often it reports.
    due = earliest(workspace.sleep_at, now) if verdict.idle else retry_at(workspace, verdict, now, policy)
    return put_off(workspace, due)


def put_off(workspace: Workspace, due: Instant | None) -> Instant | None:
    """The time of a sleep, once its back-off and any deferral have passed."""
    deferral = workspace.reminders.deferral
    return latest(due, workspace.sleep_backoff.until, deferral.until if deferral else None)


def retry_at(workspace: Workspace, verdict: Verdict, now: Instant, policy: Policy) -> Instant:
    """The verdict's own time, else a recheck that slows down the longer the workspace has been blocked."""
    if verdict.retry_at is not None:
        return verdict.retry_at
    blocked_for = now - (workspace.schedule.blocked_since or now)
    pause = max(policy.recheck, min(blocked_for // 10, LONGEST_RECHECK))
    if verdict.reason is Reason.GROUP_ACTIVE:  # Look within that member's idle interval, to share its end.
        pause = min(pause, max(policy.idle_after, SECOND))
    return now + pause


def _attention(
    workspace: Workspace, blocked_since: Instant | None, now: Instant, policy: Policy
) -> Attention | None:
    if workspace.ended_at is not None:
        return None
    if workspace.missing:
        return Attention.MISSING
    if workspace.wake_backoff.failures >= _WAKES_BEFORE_FLAG:
        return Attention.WAKE_FAILING
    if workspace.sleep_backoff.exhausted(policy):
        return Attention.SLEEP_FAILING
    if workspace.runtime_facts.reporting_asleep:
        return Attention.REPORTING_ASLEEP
    if blocked_since is not None and now - blocked_since >= policy.flag_after:
        return Attention.BLOCKED
    seen = workspace.runtime_facts.seen
    return Attention.BAD_LABEL if seen and seen.bad_labels else None
