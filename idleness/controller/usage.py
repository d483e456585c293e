"""Adding up usage: the days that are closed, and what each workspace's record still holds."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from operator import add

from idleness.controller.repository import Repository
from idleness.durations import DAY, HOUR, MINUTE, Duration, Instant
from idleness.errors import Invalid, UnreadableRecord
from idleness.records.queries import Query
from idleness.records.usage import AMOUNTS, LONGEST_USAGE, UsageDay, amounts, day_of, open_days
from idleness.records.workspace import Workspace
from idleness.values import Value

_EPOCH = date(1970, 1, 1)
_DEFAULT_DAYS = 30
_WEEK = 7 * DAY


@dataclass(frozen=True)
class UsageRow(Value):
    day: date
    label: str | None
    """The value of the label that was asked for; None for the workspaces without it."""
    awake: Duration
    """The sum of the next four."""
    work: Duration
    idle: Duration
    kept: Duration
    unknown: Duration
    frozen: Duration
    stopped: Duration
    freed_mib_hours: float
    """The memory that proxies' stops freed, times how long they lasted."""


@dataclass(frozen=True)
class Usage(Value):
    first: date
    last: date
    by: str | None
    rows: tuple[UsageRow, ...]
    """By day, and then by label. Days with nothing are left out."""
    unreadable: int = 0
    """How many records had to be left out."""


async def read_usage(
    repo: Repository, first: date | None, last: date | None, by: str | None, kept_for: Duration
) -> Usage:
    now = repo.clock.now()
    if first and last and first > last:
        raise Invalid("from", "it is after `to`")
    end = min(_instant(last), day_of(now)) if last else day_of(now)
    start = _instant(first) if first else end - (_DEFAULT_DAYS - 1) * DAY
    oldest = day_of(now - min(kept_for, LONGEST_USAGE))
    if end < oldest:
        raise Invalid("to", f"usage from before {_date(oldest)} is not kept: see usage_age")
    if start > end:
        raise Invalid("from", "it is after today")
    start = max(start, oldest)
    sums: dict[tuple[Instant, str | None], Sequence[int]] = defaultdict(lambda: [0] * len(AMOUNTS))
    versions: dict[str, int] = {}
    unreadable = 0

    def count(day: Instant, label: str | None, more: Sequence[int]) -> None:
        if start <= day <= end and any(more):
            sums[day, label] = [*map(add, sums[day, label], more)]

    async for workspaces in repo.batches(Query(Workspace)):
        if isinstance(workspaces, UnreadableRecord):
            unreadable += 1
            continue
        for workspace in workspaces:
            versions[workspace.id] = workspace.version
            label = workspace.registration.labels.get(by) if by else None
            for day, spent in open_days(workspace, repo.clock.now(), start):
                count(day, label, amounts(spent))

    # A day may be closed while we read, and must count once. So the latest are looked at one by one.
    settled = now - MINUTE
    async for days in repo.batches(Query(UsageDay, order="closed_at", after=(settled, ""))):
        if isinstance(days, UnreadableRecord):
            unreadable += 1
            continue
        for each in days:
            if each.workspace_version < versions.get(each.workspace_id, each.workspace_version + 1):
                count(each.day, each.labels.get(by) if by else None, each.amounts)
    for week in range(start, end + 1, _WEEK):  # No statement may take long.
        for row in await repo.store.usage(week, min(week + _WEEK - DAY, end), settled, by):
            count(*row)

    order = sorted(sums, key=lambda key: (key[0], key[1] is None, key[1] or ""))
    rows = tuple(_row(day, label, *sums[day, label]) for day, label in order)
    return Usage(_date(start), _date(end), by, rows, unreadable)


def _row(day: Instant, label: str | None, *amounts: int) -> UsageRow:
    work, idle, kept, unknown, frozen, stopped, freed = amounts
    awake = work + idle + kept + unknown
    return UsageRow(
        _date(day), label, awake, work, idle, kept, unknown, frozen, stopped, round(freed / HOUR, 1)
    )


def _instant(day: date) -> Instant:
    return (day - _EPOCH).days * DAY


def _date(day: Instant) -> date:
    return _EPOCH + timedelta(milliseconds=day)
