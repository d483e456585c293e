"""Garbage collection, in batches short enough not to stall reports."""

import itertools
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

from idleness.controller.admin import delete
from idleness.controller.events import EventStream
from idleness.controller.reader import open_waits
from idleness.controller.repository import Repository, Transaction, log
from idleness.errors import Conflict, Refused, UnreadableRecord
from idleness.ports import Abilities, Call, Runtime
from idleness.records.queries import Query, Record, Snapshot
from idleness.records.retention import Retention
from idleness.records.runs import Run
from idleness.records.schedule import Attention
from idleness.records.tasks import Task
from idleness.records.waits import Wait
from idleness.records.workspace import Workspace
from idleness.values import Value

Discard: TypeAlias = Callable[[Call], Awaitable[None]]


@dataclass(frozen=True)
class Pruned(Value):
    """What was pruned of one kind."""

    count: int = 0
    bytes: int = 0
    """The records' own size, and their snapshots' where the runtime gave one."""
    kept: int = 0
    """Old enough, but unreadable, or its `discard` failed or is not configured here. It is tried again."""

    def __add__(self, other: "Pruned") -> "Pruned":
        return Pruned(self.count + other.count, self.bytes + other.bytes, self.kept + other.kept)


class Pruner:
    """`discard` deletes the snapshots of runtimes that are not in `runtimes`."""

    def __init__(
        self,
        repo: Repository,
        runtimes: Mapping[str, Runtime],
        retention: Retention,
        discard: Discard | None = None,
    ) -> None:
        self._repo, self._store, self._retention = repo, repo.store, retention
        self._runtimes, self._other_discard = runtimes, discard

    async def prune(self, *, dry_run: bool) -> dict[str, Pruned]:
        if not dry_run:  # An event that went without a number would leave no gap for a reader to see.
            await EventStream(self._repo).latest()
        now = self._repo.clock.now()
        pruned = {
            name: await self._prune(query, dry_run) for name, query in self._retention.expired(now).items()
        }
        missing = Query(Workspace, {"attention": Attention.MISSING.value})
        pruned["workspaces"] += await self._prune(missing, dry_run, partial(self._retention.forgets, now=now))
        return pruned

    async def trim(self, workspace_id: str, keep: int) -> Pruned:
        """Whatever their age: its old snapshots but the newest few, and any that was never finished."""
        seen = itertools.count(1)

        def surplus(snapshot: Snapshot) -> bool:
            return snapshot.reference is None or (snapshot.workspace_id == workspace_id and next(seen) > keep)

        return await self._prune(Query(Snapshot, order="released_at", descending=True), False, surplus)

    async def _prune(self, query: Query[Any], dry_run: bool, chosen: Callable[[Any], bool] = bool) -> Pruned:
        count = size = kept = 0
        async for batch in self._repo.batches(query):
            if isinstance(batch, UnreadableRecord):
                log.warning("could not prune: %s", batch)
                kept += 1
                continue
            old = [record for record in batch if chosen(record) and not await self._needed(record)]
            possible = [record for record in old if self._can_remove(record)]
            gone = possible if dry_run else await self._remove(possible)
            count += len(gone)
            size += sum(len(record.to_json().encode()) + getattr(record, "size", 0) for record in gone)
            kept += len(old) - len(gone)
        return Pruned(count, size, kept)

    async def _needed(self, record: Record) -> bool:
        try:
            match record:
                case Run():
                    return not record.finished
                case Task():
                    return await self._awaited(record)
                case Snapshot(reference=str(reference)):
                    # An operator, or a runtime that reuses names, can put an old one back in service.
                    workspace = await self._store.get(Workspace, record.workspace_id)
                    return workspace is not None and workspace.sleep.snapshot == reference
        except UnreadableRecord as error:
            log.warning("cannot tell whether %s is needed: %s", record.id, error)
            return True
        return False

    async def _awaited(self, task: Task) -> bool:
        """Whether a wait must yet hear of its end, or its parent must, and will then want to look at it."""
        waits = [await self._store.get(Wait, id) for id in task.wait_ids]
        parent = await self._store.get(Task, task.parent_id) if task.parent_id else None
        if parent and parent.workspace_id and (home := await self._store.get(Workspace, parent.workspace_id)):
            waits += await open_waits(self._store, home)
        return any(wait and wait.open_in and task.id in wait.tasks for wait in waits)

    def _can_remove(self, record: Record) -> bool:
        return (
            not isinstance(record, Snapshot) or record.runtime in self._runtimes or bool(self._other_discard)
        )

    async def _remove(self, records: list[Record]) -> list[Record]:
        gone: list[Record] = []
        plain: list[Record] = []
        for record in records:
            try:
                if isinstance(record, Workspace):
                    await self._repo.change(record.id, partial(self._delete_workspace, record))
                    gone.append(record)
                    continue
                if isinstance(record, Snapshot):
                    await self._discard(record)
                plain.append(record)
            except Exception as error:
                log.warning("could not prune %s: %s", record.id, error)
        try:
            await self._store.commit((), plain)
        except Conflict:
            return gone  # Another process is pruning too. What is left waits for the next time.
        return gone + plain

    async def _delete_workspace(self, seen: Workspace, tx: Transaction) -> None:
        if (await tx.need(Workspace, seen.id)).version != seen.version:
            raise Refused("it is in use again")
        await delete(tx, seen.id, self._retention)
        # The delete reads the record again: commit against the version in which it had ended.
        tx.delete(seen)

    async def _discard(self, snapshot: Snapshot) -> None:
        runtime = self._runtimes.get(snapshot.runtime)
        if discard := self._other_discard if runtime is None else Abilities.of(runtime).discard:
            call = Call(
                snapshot.workspace_id, snapshot.id, snapshot.fence, snapshot.reference, snapshot.labels
            )
            await self._repo.clock.within(self._repo.policy.runtime_timeout, partial(discard, call))
