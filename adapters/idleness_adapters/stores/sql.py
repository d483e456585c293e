"""The `Store` port on any SQL database."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self, TypeAlias

import anyio
from pydantic import ValidationError

from idleness.durations import Instant
from idleness.errors import Conflict, Invalid, StoreError, UnreadableRecord
from idleness.ports import Store
from idleness.records import INDEXED, Lane, Query, R, Record, Snapshot, Switch, Tally
from idleness.sleep.runs import Run
from idleness.tasks import Task
from idleness.waits import Wait
from idleness.workspace import Workspace
from idleness_adapters.stores.batching import Batcher
from idleness_adapters.stores.database import Database, Row, Statements
from idleness_adapters.stores.migrations import migrate

TABLES: dict[type, str] = {
    Workspace: "workspaces",
    Run: "runs",
    Task: "tasks",
    Wait: "waits",
    Snapshot: "snapshots",
    Switch: "switches",
}
"""Rows are locked in this order and then by id, so that no two commits can deadlock."""

_Key: TypeAlias = tuple[type, str]
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_LONGEST_KEY = 1024
"""In bytes. PostgreSQL limits the size of an index entry."""


@dataclass(frozen=True, slots=True)
class _Write:
    key: _Key
    version: int
    columns: Row | None
    """The body and then the indexed attributes; None to delete."""


class SqlStore(Store):
    """Concurrent reads share a statement, and concurrent commits a transaction.

    It connects on first use, and again after a failure to. Close it, or the process will not exit.
    """

    def __init__(self, database: Database) -> None:
        self.database = database
        self.clock = database.clock
        """For the controller, so that replicas agree on the time even if their machines do not."""
        self._ready = self._closed = False
        self._openings = Batcher(self._open_batch)
        self._reads = Batcher(self._read_batch)
        self._commits = Batcher(self._commit_batch)

    async def __aenter__(self) -> Self:
        self._closed = False
        try:
            await self._open()
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        with anyio.CancelScope(shield=True):
            await self._commits.idle()
            self._ready, self._closed = False, True
            await self._reads.idle()
            await self._openings.idle()
            await self.database.close()

    async def get(self, kind: type[R], id: str) -> R | None:
        row = await self._reads.submit((kind, id)) if _storable(id) else None
        return None if row is None else _record(kind, row)

    async def find(self, query: Query[R]) -> list[R]:
        if not {query.order, *query.where} <= {"id", *INDEXED[query.kind]}:
            raise ValueError(f"{query} names an attribute that is not indexed")
        if not all(map(_storable, (*query.where.values(), *(query.after or ())))):
            return []
        terms = [f"{name} = ?" for name in query.where] + [f"{query.order} IS NOT NULL"]
        arguments = list(query.where.values())
        columns = list(dict.fromkeys([query.order, "id"]))
        if query.up_to is not None:
            terms.append(f"{query.order} <= ?")
            arguments.append(query.up_to)
        if query.after:
            terms.append(f"({', '.join(columns)}) {'<' if query.descending else '>'} ({_marks(columns)})")
            arguments += query.after[: len(columns)]
        order = ", ".join(f"{column} DESC" if query.descending else column for column in columns)
        limit = "" if query.limit is None else f" LIMIT {query.limit:d}"
        select = f"SELECT id, version, body, {query.order} FROM {TABLES[query.kind]}"
        sql = f"{select} WHERE {' AND '.join(terms)} ORDER BY {order}{limit}"
        rows = await (await self._open()).fetch(sql, arguments)
        return [_record(query.kind, row, (row[3], row[0])) for row in rows]

    async def commit(self, put: Sequence[Record], delete: Sequence[Record] = ()) -> None:
        writes = [_Write((type(record), record.id), record.version, _columns(record)) for record in put]
        writes += [_Write((type(record), record.id), record.version, None) for record in delete]
        if writes and not await self._commits.submit(writes):
            raise Conflict(", ".join(write.key[1] for write in writes[:4]))

    async def earliest_due(self, lane: Lane) -> Instant | None:
        sql = f"SELECT {lane.due} {_in_lane(lane)} ORDER BY {lane.due} LIMIT 1"
        rows = await (await self._open()).fetch(sql, [lane.owner, lane.runtime])
        return int(rows[0][0]) if rows else None

    async def take_due(self, lane: Lane, now: Instant, limit: int, hide_until: Instant) -> list[str]:
        database = await self._open()
        due = f"SELECT id {_in_lane(lane)} AND {lane.due} <= ? ORDER BY {lane.due} LIMIT {limit:d}"
        with anyio.CancelScope(shield=True):
            async with database.transaction() as sql:
                rows = await sql.fetch(due + database.skip_locked, [lane.owner, lane.runtime, now])
                hide = f"UPDATE workspaces SET {lane.due} = ? WHERE id = ?"
                await sql.many(hide, [(hide_until, row[0]) for row in rows])
        return [row[0] for row in rows]

    async def tally(self) -> list[Tally]:
        rows = await (await self._open()).scan(
            "SELECT state, reason, attention, ended_at IS NOT NULL,"
            " COUNT(*), SUM(slept_for), SUM(state_since) FROM workspaces GROUP BY 1, 2, 3, 4"
        )
        return [Tally(row[0], row[1], row[2], bool(row[3]), row[4], int(row[5]), int(row[6])) for row in rows]

    async def _open(self) -> Database:
        if self._closed:
            raise StoreError(f"{self.database.name} is closed")
        if not self._ready:
            await self._openings.submit(None)
        return self.database

    async def _open_batch(self, waiting: Sequence[None]) -> Sequence[None]:
        if not self._ready:
            try:
                await self.database.connect()
                await migrate(self.database)
            except BaseException:
                await self.database.close()
                raise
            self._ready = True
        return waiting

    async def _select(
        self, sql: Statements | Database, columns: str, keys: Sequence[_Key], lock: str = ""
    ) -> dict[_Key, Row]:
        found: dict[_Key, Row] = {}
        for kind, table in TABLES.items():
            if ids := list({id for each, id in keys if each is kind}):
                select = f"SELECT {columns} FROM {table} WHERE id {self.database.among} ORDER BY id{lock}"
                found.update(((kind, row[0]), row) for row in await sql.fetch(select, [ids]))
        return found

    async def _read_batch(self, keys: Sequence[_Key]) -> list[Row | None]:
        rows = await self._select(await self._open(), "id, version, body", keys)
        return [rows.get(key) for key in keys]

    async def _commit_batch(self, commits: Sequence[list[_Write]]) -> list[bool]:
        # A row that does not exist yet cannot be locked, so another replica may insert it first. That undoes
        # the whole batch. The second time the row is there, and only the commit that lost the race fails.
        with suppress(Conflict):
            return await self._commit_together(commits)
        return await self._commit_together(commits)

    async def _commit_together(self, commits: Sequence[list[_Write]]) -> list[bool]:
        database = await self._open()
        async with database.transaction() as sql:
            keys = [write.key for commit in commits for write in commit]
            stored = await self._select(sql, "id, version", keys, database.lock_rows)
            accepted: dict[_Key, _Write] = {}
            results = []
            for commit in commits:
                fits = all(
                    write.key not in accepted and write.version == stored.get(write.key, ("", 0))[1]
                    for write in commit
                )
                results.append(fits)
                if fits:
                    accepted.update((write.key, write) for write in commit)
            for kind in TABLES:
                writes = sorted((w for w in accepted.values() if w.key[0] is kind), key=lambda w: w.key[1])
                if writes:
                    await self._write(sql, kind, writes)
        return results

    async def _write(self, sql: Statements, kind: type, writes: list[_Write]) -> None:
        table, names = TABLES[kind], ["version", "body", *INDEXED[kind]]
        deleted = [write for write in writes if write.columns is None]
        floor = 0
        if kind is Workspace and (deleted or any(not write.version for write in writes)):
            floor = (await sql.fetch("SELECT version FROM version_floor" + self.database.lock_rows))[0][0]
            if (highest := max((write.version for write in deleted), default=0)) > floor:
                await sql.fetch("UPDATE version_floor SET version = ?", [highest])
        inserts = [(floor + 1, *w.columns, w.key[1]) for w in writes if w.columns and not w.version]
        updates = [(w.version + 1, *w.columns, w.key[1]) for w in writes if w.columns and w.version]
        if inserts:
            await sql.many(
                f"INSERT INTO {table} ({', '.join(names)}, id) VALUES ({_marks(names)}, ?)", inserts
            )
        if updates:
            await sql.many(f"UPDATE {table} SET {' = ?, '.join(names)} = ? WHERE id = ?", updates)
        if deleted:
            await sql.many(f"DELETE FROM {table} WHERE id = ?", [(write.key[1],) for write in deleted])


def _columns(record: Record) -> Row:
    """Refuses here what the database would, so that one bad record cannot fail a whole batch."""
    kind, values = type(record).__name__.lower(), []
    for name in "id", *INDEXED[type(record)]:
        value = getattr(record, name)
        if value is not None and not _storable(value):
            raise Invalid(kind, f"its {name} is too large, or holds a NUL or text that is not Unicode")
        values.append(str(value) if isinstance(value, str) else value)
    try:
        return [record.to_json(), *values[1:]]
    except ValueError:
        raise Invalid(kind, "it holds text that is not Unicode") from None


def _storable(value: str | int) -> bool:
    if isinstance(value, str):
        return not _UNSTORABLE.search(value) and len(value.encode()) <= _LONGEST_KEY
    return value.bit_length() < 64


def _record(kind: type[R], row: Row, position: tuple[str | int, str] | None = None) -> R:
    try:
        record = kind.from_json(row[2])
    except ValidationError:
        problem = f"the stored {kind.__name__.lower()} {row[0]!r} cannot be read"
        raise UnreadableRecord(problem, position) from None
    # The column is the authority. Nobody else has seen this value yet, so it may still be changed.
    object.__setattr__(record, "version", row[1])
    return record  # type: ignore[return-value]


def _in_lane(lane: Lane) -> str:
    return f"FROM workspaces WHERE owner = ? AND runtime = ? AND {lane.due} IS NOT NULL"


def _marks(values: Sequence[object]) -> str:
    return ", ".join("?" * len(values))
