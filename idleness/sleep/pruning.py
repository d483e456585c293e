"""Garbage collection, in batches short enough not to stall reports."""

from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from idleness.errors import Conflict, IdlenessError
from idleness.ports import Call, Runtime
from idleness.records import Query, Record, Snapshot
from idleness.retention import Retention
from idleness.sleep.admin import delete
from idleness.sleep.books import Books, Transaction, log
from idleness.sleep.evidence import open_waits
from idleness.sleep.runs import Run
from idleness.tasks import Task
from idleness.values import Value
from idleness.workspace import Workspace

BATCH = 100


@dataclass(frozen=True, slots=True)
class Pruned(Value):
    """What was pruned of one kind."""

    count: int = 0
    bytes: int = 0
    """The records' own size, and their snapshots' where the runtime gave one."""
    kept: int = 0
    """Old enough, but its `discard` failed, or its runtime is not configured here. It is tried again."""


class Pruner:
    def __init__(self, books: Books, runtimes: Mapping[str, Any], retention: Retention) -> None:
        self._books, self._retention = books, retention
        self._runtimes: Mapping[str, Runtime] = runtimes

    async def prune(self, *, dry_run: bool) -> dict[str, Pruned]:
        report = {}
        for name, query in self._retention.expired(self._books.clock.now()).items():
            count = size = kept = 0
            async for batch in self._batches(query):
                old = [record for record in batch if not await self._needed(record)]
                possible = [r for r in old if not isinstance(r, Snapshot) or r.runtime in self._runtimes]
                gone = possible if dry_run else await self._remove(possible)
                count += len(gone)
                size += sum(len(record.to_json()) + getattr(record, "size", 0) for record in gone)
                kept += len(old) - len(gone)
            report[name] = Pruned(count, size, kept)
        return report

    async def _batches(self, query: Query[Any]) -> AsyncIterator[list[Record]]:
        query = replace(query, limit=BATCH)
        while batch := await self._books.store.find(query):
            yield batch
            query = replace(query, after=(getattr(batch[-1], query.order), batch[-1].id))

    async def _needed(self, record: Record) -> bool:
        if isinstance(record, Run):
            return not record.finished
        if isinstance(record, Task) and record.parent_id:
            # Its parent has yet to be told that it ended, and will then want to look at it.
            store = self._books.store
            parent = await store.get(Task, record.parent_id)
            home = await store.get(Workspace, parent.workspace_id) if parent and parent.workspace_id else None
            return home is not None and any(record.id in wait.tasks for wait in await open_waits(store, home))
        return False

    async def _remove(self, records: list[Record]) -> list[Record]:
        gone: list[Record] = []
        plain: list[Record] = []
        for record in records:
            try:
                if isinstance(record, Workspace):
                    await self._books.change(record.id, partial(self._delete_workspace, record))
                    gone.append(record)
                    continue
                if isinstance(record, Snapshot):
                    await self._discard(record)
                plain.append(record)
            except Exception as error:
                log.warning("could not prune %s: %s", record.id, error)
        try:
            await self._books.store.commit((), plain)
        except Conflict:
            return gone  # Another process is pruning too. What is left waits for the next time.
        return gone + plain

    async def _delete_workspace(self, seen: Workspace, tx: Transaction) -> None:
        if (await tx.need(Workspace, seen.id)).version != seen.version:
            raise IdlenessError("it is in use again")
        await delete(tx, seen.id, self._retention)
        # The delete reads the record again: commit against the version in which it had ended.
        tx.delete(seen)

    async def _discard(self, snapshot: Snapshot) -> None:
        if discard := getattr(self._runtimes[snapshot.runtime], "discard", None):
            call = Call(
                snapshot.workspace_id, snapshot.id, snapshot.fence, snapshot.reference, snapshot.labels
            )
            await self._books.clock.within(self._books.policy.runtime_timeout, partial(discard, call))
