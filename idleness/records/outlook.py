"""When a workspace will sleep if nothing more is heard. The verdict alone does not say.

Nothing acts on this. It foretells, for people, what `due`, `chores` and the gates will do.
"""

from dataclasses import dataclass
from enum import StrEnum

from idleness.decisions.verdict import Verdict
from idleness.durations import Instant
from idleness.policy import Policy
from idleness.records.chores import deepen_at
from idleness.records.due import put_off
from idleness.records.states import State
from idleness.records.workspace import Workspace
from idleness.values import Value


class Hindrance(StrEnum):
    """Why a workspace stays awake even once it is idle."""

    OBSERVING = "observing"
    GAVE_UP = "gave_up"
    HAZARD = "hazard"
    PAUSED = "paused"
    WAKE_OWED = "wake_owed"
    ALARM = "alarm"
    TIMER = "timer"


@dataclass(frozen=True)
class Outlook(Value):
    hindrances: tuple[Hindrance, ...] = ()
    sleeps_at: Instant | None = None
    """None if anything holds or hinders it. It is in the past for as long as its owner has not acted."""
    stops_at: Instant | None = None
    """If it is frozen."""


def foresee(workspace: Workspace, verdict: Verdict, now: Instant, policy: Policy, *, paused: bool) -> Outlook:
    if not workspace.state.running or workspace.missing:
        stops_at = deepen_at(workspace, now, policy)
        return Outlook(stops_at=workspace.life_ends_at(policy) if stops_at and paused else stops_at)
    due = _due(workspace, verdict, now)
    gave_up = workspace.sleep_backoff.exhausted(policy)
    hazard = workspace.runtime_facts.hazard and not policy.allow_degraded
    applies = {
        Hindrance.OBSERVING: policy.observe,
        Hindrance.GAVE_UP: gave_up and not hazard,  # Mending that is as good as a retry.
        Hindrance.HAZARD: hazard,
        Hindrance.PAUSED: paused,
        Hindrance.WAKE_OWED: workspace.wake_owed,
        Hindrance.ALARM: due and any(at <= due for at in workspace.reminders.alarms.values()),
        # A timer holds once it is near, which it may be by then.
        Hindrance.TIMER: due and workspace.timers(now, policy) and not _idle_at(workspace, due, now, policy),
    }
    hindrances = tuple(each for each, found in applies.items() if found)
    return Outlook(hindrances, None if hindrances else due)


def _due(workspace: Workspace, verdict: Verdict, now: Instant) -> Instant | None:
    if verdict.reason.holds or workspace.state is not State.AWAKE:
        return None
    idle_at = verdict.retry_at or min(workspace.sleep_at or now, now)
    return put_off(workspace, idle_at)


def _idle_at(workspace: Workspace, due: Instant, now: Instant, policy: Policy) -> bool:
    return workspace.verdict(max(due, now), policy).idle
