"""What a workspace's time went on, by the day in UTC.

Its record adds up the present day, and only when its use changes. If a day has ended by then, that becomes a
`UsageDay` in the same commit. So there is one for each workspace and day, however many runs it has.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from typing import TypeAlias

from idleness.decisions.losing import idle_at
from idleness.decisions.verdict import Reason
from idleness.durations import DAY, Instant
from idleness.policy import Policy
from idleness.records.open_usage import OpenUsage
from idleness.records.states import WorkspaceStage
from idleness.records.workspace import Workspace
from idleness.values import Value, digest

LONGEST_USAGE = 1000 * DAY
"""Nothing older is counted."""


class Use(StrEnum):
    WORK = auto()
    IDLE = auto()
    """Awake with nothing to hold it: the idle interval, or a sleep that is paused, observed or failing."""
    KEPT = auto()
    """Awake only because a stop would lose something."""
    UNKNOWN = auto()
    """Awake for want of evidence."""
    FROZEN = auto()
    STOPPED = auto()


FREED = "freed"
"""The memory that a proxy's stops freed, in MiB times milliseconds."""
AMOUNTS = (*(each.value for each in Use), FREED)

UsageSum: TypeAlias = tuple[Instant, str | None, Sequence[int]]
"""A day, a label's value, and each of the `AMOUNTS`."""

_BY_STAGE = {
    WorkspaceStage.STOPPED: Use.STOPPED,
    WorkspaceStage.STARTING: Use.STOPPED,
    WorkspaceStage.FROZEN: Use.FROZEN,
    WorkspaceStage.THAWING: Use.FROZEN,
}
_BY_REASON: Mapping[Reason | None, Use] = {
    **{reason: Use.WORK if reason.conclusive else Use.UNKNOWN for reason in Reason if reason.holds},
    Reason.STOP_WOULD_LOSE: Use.KEPT,
    Reason.CANNOT_REOPEN: Use.KEPT,
}


@dataclass(frozen=True)
class UsageDay(Value):
    """One workspace's day, or the part of it in which it had these labels. It outlives the workspace."""

    id: str
    workspace_id: str
    workspace_version: int
    """Of the last record that still counted this as its own."""
    labels: Mapping[str, str]
    day: Instant
    closed_at: Instant
    spent: Mapping[str, int]
    version: int = 0

    @property
    def amounts(self) -> list[int]:
        return amounts(self.spent)


def amounts(spent: Mapping[str, int]) -> list[int]:
    return [spent.get(name, 0) for name in AMOUNTS]


def day_of(at: Instant) -> Instant:
    return at - at % DAY


def use_of(workspace: Workspace) -> Use | None:
    """None for one that has ended or is missing, which neither costs nor saves anything."""
    if workspace.ended_at is not None or workspace.missing:
        return None
    use = _BY_STAGE.get(workspace.stage) or _BY_REASON.get(workspace.schedule.reason, Use.IDLE)
    in_a_turn = use is Use.KEPT and any(each.turn_open for each in workspace.sessions.values())
    return Use.WORK if in_a_turn else use


def open_days(
    workspace: Workspace, now: Instant, first: Instant = 0
) -> Iterator[tuple[Instant, dict[str, int]]]:
    """Each day that no `UsageDay` has yet, from `first` to the present one."""
    use, proxy = use_of(workspace), workspace.proxy
    since = min(now, workspace.usage.since or workspace.schedule.written_at or now)
    slept = use is Use.STOPPED and workspace.sleep.choice
    freed = (proxy.memory_awake or 0) >> 20 if proxy and slept else 0
    for day in range(day_of(max(since, first, now - LONGEST_USAGE)), now + 1, DAY):
        spent = dict(workspace.usage.spent) if day <= since else {}
        begin, end = max(since, day), min(now, day + DAY)
        idle = max(0, min(end, workspace.usage.kept_from or 0) - begin)
        for name, more in (Use.IDLE, idle), (use, end - begin - idle), (FREED, freed * (end - begin)):
            if name and more:
                spent[str(name)] = spent.get(name, 0) + more
        yield day, spent


def accounted(
    before: Workspace | None,
    after: Workspace,
    now: Instant,
    policy_of: Callable[[Workspace], Policy],
    absent_since: Instant | None = None,
) -> tuple[OpenUsage, list[UsageDay]]:
    """What `after` must hold, and the days that this write closes. No time after `absent_since` counts."""
    use = use_of(after)
    kept_from = (
        idle_at([after.own, *after.sessions.values()], now, policy_of(after)) if use is Use.KEPT else None
    )
    if before is None or before.registration.labels != after.registration.labels:
        return OpenUsage(now, {}, kept_from), closed_days(before, now) if before else []
    known = before.usage
    is_the_same = use is use_of(before) and kept_from == known.kept_from and (known.since or now + 1) <= now
    if is_the_same and absent_since is None:
        return known, []
    days = dict(open_days(before, min(now, max(absent_since or now, known.since or 0))))
    today = days.pop(day_of(now), {})
    return OpenUsage(now, today, kept_from), [
        _closed(before, day, spent, now) for day, spent in days.items() if spent
    ]


def closed_days(workspace: Workspace, now: Instant) -> list[UsageDay]:
    """All that its record holds, as when it is deleted."""
    return [_closed(workspace, day, spent, now) for day, spent in open_days(workspace, now) if spent]


def _closed(workspace: Workspace, day: Instant, spent: Mapping[str, int], now: Instant) -> UsageDay:
    id = f"{day // DAY:05x}{digest(workspace.id, workspace.version)}"
    return UsageDay(id, workspace.id, workspace.version, workspace.registration.labels, day, now, spent)
