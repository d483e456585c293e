"""When to look at a workspace next. The sweep reads these times from an index, and never scans."""

from idleness.decisions.verdict import Verdict
from idleness.durations import MINUTE, SECOND, Duration, Instant, earliest, latest
from idleness.errors import Cause, RuntimeFailure
from idleness.evidence.effort import measure_every
from idleness.evidence.reports import awaiting_progress
from idleness.policy import Policy
from idleness.records.parts import Attention
from idleness.records.runs import Kind
from idleness.records.states import State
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
        reason = workspace.deferral.reason if workspace.deferral else verdict.reason
        if reason.holds:
            blocked_since = workspace.blocked_since or now
        sleep_at = next_due(workspace, verdict, now, policy)
    return replace(
        workspace,
        written_at=now,
        reason=reason,
        blocked_since=blocked_since,
        attention=_attention(workspace, blocked_since, now, policy),
        sleep_at=sleep_at,
        tend_at=earliest(_tend_at(workspace, now, policy), workspace.attached_until),
    )


def next_due(workspace: Workspace, verdict: Verdict, now: Instant, policy: Policy) -> Instant | None:
    """When a sleep could next succeed. Only a run, a flag or an observed sleep leaves it without a time."""
    if workspace.claim or workspace.queued or workspace.wake_owed or gave_up(workspace, policy):
        return None
    if policy.observe and workspace.observed.since is not None:
        return None
    # One that is already due keeps its place in the queue, however often it reports.
    due = earliest(workspace.sleep_at, now) if verdict.idle else retry_at(workspace, verdict, now, policy)
    return latest(due, workspace.sleep_after, workspace.deferral.until if workspace.deferral else None)


def retry_at(workspace: Workspace, verdict: Verdict, now: Instant, policy: Policy) -> Instant:
    """The verdict's own time, else a recheck that slows down the longer the workspace has been blocked."""
    if verdict.retry_at is not None:
        return verdict.retry_at
    blocked_for = now - (workspace.blocked_since or now)
    return now + max(policy.recheck, min(blocked_for // 10, LONGEST_RECHECK))


def backoff(failures: int, first: Duration, longest: Duration, asked: Duration = 0) -> Duration:
    """Double with each failure in a row. A runtime that asks for longer gets it."""
    return max(asked, min(first << min(failures - 1, 20), longest))


def asked_delay(error: Exception | None) -> Duration:
    """How long the runtime asked us to stay away."""
    return error.retry_after if isinstance(error, RuntimeFailure) else 0


def sleep_failed(workspace: Workspace, now: Instant, error: Exception | None = None) -> Workspace:
    failures = workspace.sleep_failures + 1
    delay = backoff(failures, 5 * SECOND, 30 * MINUTE, asked_delay(error))
    return replace(workspace, sleep_failures=failures, sleep_after=now + delay, sleep_cause=Cause.of(error))


def wake_failed(workspace: Workspace, now: Instant, error: Exception) -> Workspace:
    failures = workspace.wake_failures + 1
    delay = backoff(failures, SECOND, MINUTE, asked_delay(error))
    return replace(workspace, wake_failures=failures, wake_after=now + delay, wake_cause=Cause.of(error))


def needs_wake(workspace: Workspace) -> bool:
    return workspace.state is State.WAKING or (
        workspace.wake_owed and workspace.state in (State.ASLEEP, State.AWAKE)
    )


def forced_at(workspace: Workspace, policy: Policy) -> Instant | None:
    """When `max_awake` calls for a sleep. Failures from before then put off only the later attempts."""
    if workspace.state is not State.AWAKE or workspace.missing or policy.observe:
        return None
    ends_at = workspace.life_ends_at(policy)
    if ends_at is None or not workspace.outlived:
        return ends_at
    return None if gave_up(workspace, policy) else latest(ends_at, workspace.sleep_after)


def alarm_at(workspace: Workspace, policy: Policy) -> Instant | None:
    """The first of its alarms and, while it is frozen, of its agents' timers."""
    sleeps_through = workspace.frozen and workspace.state is State.ASLEEP and not workspace.wake_owed
    timers = workspace.timers(workspace.state_since, policy) if sleeps_through else ()
    return earliest(*workspace.alarms.values(), *(at - min(THAW_AHEAD, policy.idle_after) for at in timers))


def deepen_at(workspace: Workspace, policy: Policy) -> Instant | None:
    """When a frozen workspace is to be stopped."""
    if not (workspace.choice and workspace.frozen and workspace.state is State.ASLEEP):
        return None
    if workspace.wake_owed or workspace.missing or policy.observe:
        return None
    until = workspace.choice.frozen_until(workspace.state_since, policy)
    ends_at = workspace.started_at and workspace.life_ends_at(policy)
    return earliest(until and latest(until, workspace.sleep_after), ends_at)


def measure_at(workspace: Workspace, now: Instant, policy: Policy) -> Instant | None:
    """Only a lease that has long shown no progress needs it, so most work is never measured."""
    if workspace.meter is None or workspace.state is not State.AWAKE:
        return None
    leases = (
        each for one in workspace.sessions.values() for each in awaiting_progress(one, now, policy).values()
    )
    quiet_since = earliest(*(lease.progress_at for lease in leases))
    if quiet_since is None:
        return None
    return max(quiet_since + policy.ceiling // 4, workspace.meter.asked_at + measure_every(policy))


def gave_up(workspace: Workspace, policy: Policy) -> bool:
    return workspace.sleep_failures >= policy.max_attempts


def _tend_at(workspace: Workspace, now: Instant, policy: Policy) -> Instant | None:
    """When anything but a scheduled sleep is next due."""
    if workspace.ended_at is not None:
        return None
    keepalive_at = workspace.keepalive_at if workspace.state.running and not workspace.missing else None
    if workspace.claim:
        return earliest(workspace.claim.expires_at, keepalive_at, *workspace.alarms.values())
    if workspace.state is State.STOPPING:
        return workspace.state_since
    if workspace.queued and workspace.queued.kind is Kind.SLEEP:
        return workspace.queued.since
    wake_at = (workspace.wake_after or workspace.state_since) if needs_wake(workspace) else None
    # A queued wake is about to inspect it anyway.
    inspect_at = None if workspace.queued else workspace.inspect_at
    wake_at = earliest(wake_at, alarm_at(workspace, policy), deepen_at(workspace, policy))
    if workspace.missing or (needs_wake(workspace) and not workspace.state.running):
        return earliest(wake_at, inspect_at)
    waits_at = workspace.waits_at and latest(workspace.waits_at, workspace.wake_after)
    bounds = forced_at(workspace, policy), measure_at(workspace, now, policy)
    return earliest(wake_at, inspect_at, waits_at, keepalive_at, *bounds)


def _attention(
    workspace: Workspace, blocked_since: Instant | None, now: Instant, policy: Policy
) -> Attention | None:
    if workspace.ended_at is not None:
        return None
    if workspace.missing:
        return Attention.MISSING
    if workspace.wake_failures >= _WAKES_BEFORE_FLAG:
        return Attention.WAKE_FAILING
    if gave_up(workspace, policy):
        return Attention.SLEEP_FAILING
    if workspace.reporting_asleep:
        return Attention.REPORTING_ASLEEP
    if blocked_since is not None and now - blocked_since >= policy.flag_after:
        return Attention.BLOCKED
    return Attention.BAD_LABEL if workspace.seen and workspace.seen.bad_labels else None
