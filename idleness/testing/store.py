"""A store that forgets when the process ends. It is also the plainest statement of the `Store` contract."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from anyio.lowlevel import checkpoint

from idleness.durations import Instant
from idleness.errors import Conflict
from idleness.ports import Store
from idleness.records.queries import Lane, Query, R, Record, Tally
from idleness.records.usage import UsageDay, UsageSum
from idleness.records.workspace import Workspace
from idleness.values import replace


class MemoryStore(Store):
    """For tests and examples. It scans, so it slows down beyond a few thousand records."""

    def __init__(self) -> None:
        self._records: dict[type, dict[str, Any]] = defaultdict(dict)
        self._hidden: dict[str, dict[str, Instant]] = defaultdict(dict)
        self._floor = 0

    async def get(self, kind: type[R], id: str) -> R | None:
        await checkpoint()
        return self._records[kind].get(id)

    async def find(self, query: Query[R]) -> list[R]:
        await checkpoint()
        found = {}
        for record in self._records[query.kind].values():
            key = getattr(record, query.order), record.id
            if key[0] is None or (query.up_to is not None and key[0] > query.up_to):
                continue
            if query.after and (key >= query.after if query.descending else key <= query.after):
                continue
            if all(getattr(record, name) == value for name, value in query.where.items()):
                found[key] = record
        return [found[key] for key in sorted(found, reverse=query.descending)[: query.limit]]

    async def commit(self, put: Sequence[Record], delete: Sequence[Record] = ()) -> None:
        await checkpoint()
        for record in (*put, *delete):
            stored = self._records[type(record)].get(record.id)
            if record.version != (stored.version if stored else 0):
                raise Conflict(record.id)
        for record in (*put, *delete):
            if isinstance(record, Workspace):
                self._hidden.pop(record.id, None)
        for record in put:
            first = self._floor if isinstance(record, Workspace) else 0
            self._records[type(record)][record.id] = replace(record, version=(record.version or first) + 1)
        for record in delete:
            self._records[type(record)].pop(record.id, None)
            if isinstance(record, Workspace):
                self._floor = max(self._floor, record.version)

    async def earliest_due(self, lane: Lane) -> Instant | None:
        await checkpoint()
        return min((at for at, _ in self._lane(lane)), default=None)

    async def take_due(self, lane: Lane, now: Instant, limit: int, hide_until: Instant) -> list[str]:
        await checkpoint()
        taken = [id for at, id in sorted(self._lane(lane)) if at <= now][:limit]
        for id in taken:
            self._hidden[id][lane.due] = hide_until
        return taken

    async def tally(self) -> list[Tally]:
        await checkpoint()
        groups = defaultdict(list)
        for each in self._records[Workspace].values():
            groups[each.state, each.reason, each.attention, each.ended_at is not None].append(each)
        return [
            Tally(*key, len(group), sum(w.slept_for for w in group), sum(w.state_since for w in group))
            for key, group in groups.items()
        ]

    async def usage(
        self, first: Instant, last: Instant, closed_before: Instant, by: str | None
    ) -> list[UsageSum]:
        await checkpoint()
        return [
            (each.day, each.labels.get(by), each.amounts)
            for each in self._records[UsageDay].values()
            if first <= each.day <= last and each.closed_at < closed_before
        ]

    def _lane(self, lane: Lane) -> list[tuple[Instant, str]]:
        return [
            (self._hidden.get(each.id, {}).get(lane.due, at), each.id)
            for each in self._records[Workspace].values()
            if (each.owner, each.runtime) == (lane.owner, lane.runtime)
            and (at := getattr(each, lane.due)) is not None
        ]
