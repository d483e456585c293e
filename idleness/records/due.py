"""When to look at a workspace next. The sweep reads these times from an index, and never scans."""

from idleness.decisions.verdict import Verdict
from idleness.durations import MINUTE, SECOND, Instant, earliest, latest
from idleness.evidence.effort import measure_every
from idleness.evidence.reports import awaiting_progress
from idleness.policy import Policy
from idleness.records.runs import Kind
from idleness.records.schedule import Attention, Schedule
from idleness.records.states import Stage, State
from idleness.records.workspace import Workspace
from idleness.values import replace

LONGEST_RECHECK = 15 * MINUTE
_WAKES_BEFORE_FLAG = 3
THAW_AHEAD = 10 * SECOND
"""Of a timer, so that the agent has its memory back by then."""


def scheduled(workspace: Workspace, now: Instant, policy: Policy) -> Workspace:
    """The workspace with its due times, its cached reason and its flag brought up to date."""
    reason = blocked_since = sleep_at = None
    if workspace.state.running and workspace.ended_at is None and not workspace.missing:
        verdict = workspace.verdict(now, policy)
        reason = (workspace.reminders.deferral or verdict).reason
        if reason.holds:
            blocked_since = workspace.schedule.blocked_since or now
        sleep_at = next_due(workspace, verdict, now, policy)
    attention = _attention(workspace, blocked_since, now, policy)
    tend_at = earliest(_tend_at(workspace, now, policy), workspace.attached_until)
    return replace(workspace, schedule=Schedule(now, reason, blocked_since, attention, sleep_at, tend_at))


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
    return now + max(policy.recheck, min(blocked_for // 10, LONGEST_RECHECK))


def needs_wake(workspace: Workspace) -> bool:
    return workspace.state is State.WAKING or (
        workspace.wake_owed and workspace.state in (State.ASLEEP, State.AWAKE)
    )


def forced_at(workspace: Workspace, policy: Policy) -> Instant | None:
    """When `max_awake` calls for a sleep. Failures from before then put off only the later attempts."""
    if workspace.state is not State.AWAKE or workspace.missing or policy.observe:
        return None
    ends_at = workspace.life_ends_at(policy)
    if ends_at is None or not workspace.life.outlived:
        return ends_at
    return (
        None if workspace.sleep_backoff.exhausted(policy) else latest(ends_at, workspace.sleep_backoff.until)
    )


def alarm_at(workspace: Workspace, policy: Policy) -> Instant | None:
    """The first of its alarms and, while it is frozen, of its agents' timers."""
    sleeps_through = workspace.stage is Stage.FROZEN and not workspace.wake_owed
    timers = workspace.timers(workspace.state_since, policy) if sleeps_through else ()
    return earliest(
        *workspace.reminders.alarms.values(), *(at - min(THAW_AHEAD, policy.idle_after) for at in timers)
    )


def deepen_at(workspace: Workspace, policy: Policy) -> Instant | None:
    """When a frozen workspace is to be stopped."""
    if not (workspace.sleep.choice and workspace.stage is Stage.FROZEN):
        return None
    if workspace.wake_owed or workspace.missing or policy.observe:
        return None
    until = workspace.sleep.choice.frozen_until(workspace.state_since, policy)
    ends_at = workspace.life.started_at and workspace.life_ends_at(policy)
    return earliest(until and latest(until, workspace.sleep_backoff.until), ends_at)


def measure_at(workspace: Workspace, now: Instant, policy: Policy) -> Instant | None:
    """Only a lease that has long shown no progress needs it, so most work is never measured."""
    if workspace.runtime_facts.meter is None or workspace.state is not State.AWAKE:
        return None
    leases = (
        each for one in workspace.sessions.values() for each in awaiting_progress(one, now, policy).values()
    )
    quiet_since = earliest(*(lease.progress_at for lease in leases))
    if quiet_since is None:
        return None
    return max(
        quiet_since + policy.ceiling // 4, workspace.runtime_facts.meter.asked_at + measure_every(policy)
    )


def _tend_at(workspace: Workspace, now: Instant, policy: Policy) -> Instant | None:
    """When anything but a scheduled sleep is next due."""
    if workspace.ended_at is not None:
        return None
    keepalive_at = (
        workspace.runtime_facts.keepalive_at if workspace.state.running and not workspace.missing else None
    )
    if workspace.custody.claim:
        return earliest(
            workspace.custody.claim.expires_at, keepalive_at, *workspace.reminders.alarms.values()
        )
    if workspace.state is State.STOPPING:
        return workspace.state_since
    if workspace.custody.queued and workspace.custody.queued.kind is Kind.SLEEP:
        return workspace.custody.queued.since
    wake_at = (workspace.wake_backoff.until or workspace.state_since) if needs_wake(workspace) else None
    # A queued wake is about to inspect it anyway.
    inspect_at = None if workspace.custody.queued else workspace.runtime_facts.inspect_at
    wake_at = earliest(wake_at, alarm_at(workspace, policy), deepen_at(workspace, policy))
    if workspace.missing or (needs_wake(workspace) and not workspace.state.running):
        return earliest(wake_at, inspect_at)
    waits_at = workspace.reminders.waits_at and latest(
        workspace.reminders.waits_at, workspace.wake_backoff.until
    )
    bounds = forced_at(workspace, policy), measure_at(workspace, now, policy)
    return earliest(wake_at, inspect_at, waits_at, keepalive_at, *bounds)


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
