"""All that a workspace can be owed other than a scheduled sleep, and when each chore is due.

Its record's `tend_at` is the first of these times. When that has come, the controller does each chore whose
own time has. So the two cannot disagree.
"""

from collections.abc import Callable, Iterable, Mapping
from enum import StrEnum, auto

from idleness.durations import SECOND, Instant, earliest, latest
from idleness.evidence.effort import measure_every
from idleness.evidence.reports import awaiting_progress
from idleness.policy import Policy
from idleness.records.runs import Kind
from idleness.records.runtime_facts import Ability
from idleness.records.states import State, WorkspaceStage
from idleness.records.workspace import Workspace

THAW_AHEAD = 10 * SECOND
"""Of a timer, so that the agent has its memory back by then."""
_FOR_A_CLIENT_TO_JOIN = SECOND
"""After a wake. A look at the same moment would only slow the prompt that asked for it."""


class Chore(StrEnum):
    # These change the record alone.
    SETTLE_CLAIM = auto()
    RING = auto()
    ROUSE = auto()
    """The rest of its group."""
    DEEPEN = auto()
    RESTATE = auto()
    """Any write does it. Counts and filters go by the stored reason and flag, so those must stay true."""

    # Each of these is a run, so only one is done at a time.
    TAKEOVER = auto()
    REQUESTED_SLEEP = auto()
    WAKE = auto()
    FORCED_SLEEP = auto()
    NOTIFY = auto()
    REVIEW = auto()
    """Of the waits of one that is asleep. That may call for a wake, so it must not wait behind `NOTIFY`."""

    # These calls need no claim.
    LOOK = auto()
    KEEPALIVE = auto()
    INSPECT = auto()
    MEASURE = auto()


RUNS = Chore.TAKEOVER, Chore.REQUESTED_SLEEP, Chore.WAKE, Chore.FORCED_SLEEP, Chore.NOTIFY, Chore.REVIEW
"""The most urgent comes first."""
CALLS = Chore.LOOK, Chore.KEEPALIVE, Chore.INSPECT, Chore.MEASURE


def chore_times(workspace: Workspace, now: Instant, policy: Policy) -> dict[Chore, Instant]:
    """When each chore that it is owed is due."""
    owed: Iterable[Chore] = _UNDER_CLAIM if workspace.custody.claim else _DUE
    if workspace.ended_at is not None:
        owed = _ONCE_ENDED
    return {chore: at for chore in owed if (at := _DUE[chore](workspace, now, policy)) is not None}


def due_chores(workspace: Workspace, now: Instant, policy: Policy) -> set[Chore]:
    return {chore for chore, at in chore_times(workspace, now, policy).items() if at <= now}


def _claim_ends_at(workspace: Workspace, now: Instant, policy: Policy) -> Instant | None:
    claim = workspace.custody.claim
    return claim.expires_at if claim else None


def _alarm_at(workspace: Workspace, now: Instant, policy: Policy) -> Instant | None:
    """The first of its alarms and, while it is frozen, of its agents' timers."""
    times = [*workspace.reminders.alarms.values()]
    if workspace.stage is WorkspaceStage.FROZEN and not workspace.wake_owed:
        ahead = min(THAW_AHEAD, policy.idle_after)
        times += [at - ahead for at in workspace.timers(workspace.state_since, policy)]
    return min(times) if times else None


def _rouse_at(workspace: Workspace, now: Instant, policy: Policy) -> Instant | None:
    return min(workspace.state_since, now) if workspace.reminders.rousing else None


def deepen_at(workspace: Workspace, now: Instant, policy: Policy) -> Instant | None:
    """When a frozen workspace is to be stopped."""
    choice = workspace.sleep.choice
    if choice is None or workspace.stage is not WorkspaceStage.FROZEN:
        return None
    if workspace.wake_owed or workspace.missing or policy.observe:
        return None
    until = choice.frozen_until(workspace.state_since, policy)
    ends_at = workspace.life.started_at and workspace.life_ends_at(policy)
    return earliest(until and latest(until, workspace.sleep_backoff.until), ends_at)


def _takeover_at(workspace: Workspace, now: Instant, policy: Policy) -> Instant | None:
    """At once, if a dead run left it stopping. The clock that dated that may be a little ahead of ours."""
    return min(workspace.state_since, now) if workspace.state is State.STOPPING else None


def _requested_sleep_at(workspace: Workspace, now: Instant, policy: Policy) -> Instant | None:
    queued = workspace.custody.queued_for(Kind.SLEEP)
    return min(queued.since, now) if queued else None


def _wake_at(workspace: Workspace, now: Instant, policy: Policy) -> Instant | None:
    return (workspace.wake_backoff.until or min(workspace.state_since, now)) if workspace.needs_wake else None


def forced_at(workspace: Workspace, now: Instant, policy: Policy) -> Instant | None:
    """When `max_awake` calls for a sleep. Failures from before then put off only the later attempts."""
    if not policy.max_awake or policy.observe or workspace.state is not State.AWAKE or workspace.missing:
        return None
    ends_at, backoff = workspace.life_ends_at(policy), workspace.sleep_backoff
    if not workspace.life.outlived:
        return ends_at
    return None if backoff.exhausted(policy) else latest(ends_at, backoff.until)


def _notify_at(workspace: Workspace, now: Instant, policy: Policy) -> Instant | None:
    at = _waits_at(workspace)
    return at if at and workspace.state.running else None


def _review_at(workspace: Workspace, now: Instant, policy: Policy) -> Instant | None:
    at = _waits_at(workspace)
    return at if at and not workspace.state.running and not workspace.needs_wake else None


def _waits_at(workspace: Workspace) -> Instant | None:
    at = workspace.reminders.waits_at
    return None if at is None or workspace.missing else latest(at, workspace.wake_backoff.until)


def _look_at(workspace: Workspace, now: Instant, policy: Policy) -> Instant | None:
    """While no client relays its resident's word, we must go and ask."""
    if workspace.state is not State.AWAKE or workspace.missing:
        return None
    facts, first_at = workspace.runtime_facts, workspace.state_since + _FOR_A_CLIENT_TO_JOIN
    heard_at = earliest(
        *(each.heard_at for each in workspace.attachments.values() if each.resident is not None)
    )
    if heard_at is not None:  # One that has been thawed is asked soon, which lifts its seal.
        asked_at = max(heard_at, facts.looked_at)
        return (
            first_at
            if asked_at < workspace.state_since
            else asked_at + min(policy.recheck, policy.renew_every)
        )
    if not (facts.seen and facts.seen.discovered and workspace.can(Ability.ATTACH)) or facts.is_opaque:
        return None
    # Until a look has started a resident. Then the operator knows what a stop would lose,
    # and the next prompt does not wait for that start.
    tried_for = facts.looked_at - workspace.state_since
    return first_at if tried_for < 0 else facts.looked_at + max(SECOND, tried_for)


def _keepalive_at(workspace: Workspace, now: Instant, policy: Policy) -> Instant | None:
    at = workspace.runtime_facts.keepalive_at
    return at if at and workspace.state.running and not workspace.missing else None


def _inspect_at(workspace: Workspace, now: Instant, policy: Policy) -> Instant | None:
    """A queued wake is about to inspect it anyway."""
    return None if workspace.custody.queued else workspace.runtime_facts.inspect_at


def _measure_at(workspace: Workspace, now: Instant, policy: Policy) -> Instant | None:
    """Only a lease that has long shown no progress needs it, so most work is never measured."""
    meter = workspace.runtime_facts.meter
    if meter is None or workspace.state is not State.AWAKE or workspace.missing:
        return None
    awaiting = (awaiting_progress(each, now, policy) for each in workspace.metered_sessions.values())
    quiet_since = earliest(*(lease.progress_at for leases in awaiting for lease in leases.values()))
    if quiet_since is None:
        return None
    return max(quiet_since + policy.ceiling // 4, meter.asked_at + measure_every(policy))


_DUE: Mapping[Chore, Callable[[Workspace, Instant, Policy], Instant | None]] = {
    Chore.SETTLE_CLAIM: _claim_ends_at,
    Chore.RING: _alarm_at,
    Chore.ROUSE: _rouse_at,
    Chore.DEEPEN: deepen_at,
    Chore.RESTATE: lambda workspace, *_: workspace.schedule.stale_at,
    Chore.TAKEOVER: _takeover_at,
    Chore.REQUESTED_SLEEP: _requested_sleep_at,
    Chore.WAKE: _wake_at,
    Chore.FORCED_SLEEP: forced_at,
    Chore.NOTIFY: _notify_at,
    Chore.REVIEW: _review_at,
    Chore.LOOK: _look_at,
    Chore.KEEPALIVE: _keepalive_at,
    Chore.INSPECT: _inspect_at,
    Chore.MEASURE: _measure_at,
}
_UNDER_CLAIM = Chore.SETTLE_CLAIM, Chore.RING, Chore.ROUSE, Chore.LOOK, Chore.KEEPALIVE
"""The others wait until the run that has the claim has ended."""
_ONCE_ENDED = (Chore.LOOK,)
