"""The `Store` port on any SQL database."""

import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import Any, NamedTuple, Self, TypeAlias, cast

import anyio
from pydantic import ValidationError

from idleness.durations import Instant
from idleness.errors import Conflict, Invalid, StoreError, UnreadableRecord
from idleness.policy import Policy
from idleness.ports import Store
from idleness.records.events import WorkspaceEvent
from idleness.records.queries import INDEXED, Hints, Lane, Query, R, Record, Snapshot, Switch, Tally, Total
from idleness.records.runs import Run
from idleness.records.schedule import Attention
from idleness.records.selection import search_terms
from idleness.records.tasks import Task
from idleness.records.usage import AMOUNTS, UsageDay, UsageSum
from idleness.records.waits import Wait
from idleness.records.workspace import Workspace
from idleness.values import replace
from idleness_adapters.stores.batching import Batcher
from idleness_adapters.stores.database import Changes, Database, Row, marks
from idleness_adapters.stores.migrations import migrate

TABLES: dict[type, str] = {
    Workspace: "workspace_records",
    Run: "run_records",
    Task: "task_records",
    Wait: "wait_records",
    Snapshot: "snapshot_records",
    Switch: "switch_records",
    Total: "total_records",
    WorkspaceEvent: "event_records",
    UsageDay: "usage_records",
}
"""Rows are locked in this order and then by id, so that no two commits can deadlock."""

_Key: TypeAlias = tuple[type, str]
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_LONGEST_KEY = 1024
"""In bytes. PostgreSQL limits the size of an index entry."""
_REMEMBERED = 128
_LATEST = 2**63 - 1
_DEFAULTS = Policy()

_KINDS = {table: kind for kind, table in TABLES.items()}
_COLUMNS = {kind: ("id", "version", "body", *INDEXED[kind]) for kind in TABLES}
_COLUMNS[Workspace] += ("terms",)
_COLUMNS[UsageDay] += (*AMOUNTS, "labels")
_INDEXED = {kind: attrgetter("id", "version", *INDEXED[kind]) for kind in TABLES}

_USAGE = f"""
    SELECT day, substr(rest, 1, {{position}}(rest, ?) - 1), {", ".join(f"SUM({each})" for each in AMOUNTS)}
    FROM (
        SELECT *, substr(lines, {{position}}(lines, ?) + {{skipped}}) AS rest
        FROM (
            SELECT *, labels || ? AS lines FROM usage_records WHERE day BETWEEN ? AND ? AND closed_at < ?
        ) AS chosen
    ) AS cut GROUP BY 1, 2
"""
"""`labels` has a line of `KEY=VALUE` for each, in JSON. One more gives null to those that lack the key."""


class _Write(NamedTuple):
    key: _Key
    version: int
    row: list[str | int | None] | None
    """In the order of `_COLUMNS`; None to delete."""


class SqlStore(Store):
    """Concurrent reads share a statement, and concurrent commits a transaction.

    It connects on first use, and again after a failure to. Close it when you are done.
    """

    def __init__(self, database: Database) -> None:
        self.database = database
        self.clock = database.clock
        """For the controller, so that replicas agree on the time even if their machines do not."""
        self._ready = self._closed = False
        self._written: dict[_Key, tuple[object, Any]] = {}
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

    async def reopen(self) -> None:
        """The next call connects anew, to whichever file has its name by then."""
        await self.close()
        self._closed = False

    async def get(self, kind: type[R], id: str) -> R | None:
        row = await self._reads.submit((kind, id)) if _all_storable((id,)) else None
        if row is None:
            return None
        body, written = self._written.get((kind, id), (None, None))
        if body == row[2]:
            return cast("R", replace(written, version=row[1]))
        return (await self._records(kind, [row]))[0]

    async def find(self, query: Query[R]) -> list[R]:
        hints = query.hints or Hints({}, None, ())
        if not {query.order, *query.where, *hints.among} <= {"id", *INDEXED[query.kind]}:
            raise ValueError(f"{query} names an attribute that is not indexed")
        keys = *query.where.values(), *(query.after or ())
        if not _all_storable(keys) or any(map(_UNSTORABLE.search, hints.containing)):
            return []
        database, (rest, arguments) = await self._open(), self._conditions(query, hints)
        select = f"SELECT id, version, body, {_flag(query.kind)}, {query.order} FROM {TABLES[query.kind]}"
        if query.hints:
            rows = await database.scan(f"{select} WHERE id IN (SELECT id FROM listing {rest})", arguments)
            rows = sorted(rows, key=lambda row: row[0], reverse=query.descending)
        else:
            rows = await database.fetch(f"{select} {rest}", arguments)
        return await self._records(query.kind, rows)

    async def commit(self, put: Sequence[Record], delete: Sequence[Record] = ()) -> None:
        writes = [_Write((type(record), record.id), record.version, _row(record)) for record in put]
        for record, write in zip(put, writes, strict=True):
            self._remember(record, write)
        if delete:
            writes += [_Write((type(record), record.id), record.version, None) for record in delete]
        if writes and not await self._commits.submit(writes):
            raise Conflict(", ".join(write.key[1] for write in writes[:4]))

    async def earliest_due(self, lane: Lane) -> Instant | None:
        sql = f"SELECT {lane.due} {_due(lane)} LIMIT 1"
        rows = await (await self._open()).fetch(sql, [lane.owner, lane.runtime, _LATEST])
        return int(rows[0][0]) if rows else None

    async def take_due(self, lane: Lane, now: Instant, limit: int, hide_until: Instant) -> list[str]:
        database = await self._open()
        due = f"SELECT id {_due(lane)} LIMIT {limit:d}{database.skip_locked}"
        with anyio.CancelScope(shield=True):
            async with database.transaction() as sql:
                rows = await sql.fetch(due, [lane.owner, lane.runtime, now])
                await sql.update(TABLES[Workspace], ("id", lane.due), [(row[0], hide_until) for row in rows])
        return [row[0] for row in rows]

    async def tally(self) -> list[Tally]:
        rows = await (await self._open()).fetch(
            "SELECT state, reason, attention, ended, SUM(count), SUM(slept_for), SUM(state_since)"
            " FROM tallies GROUP BY 1, 2, 3, 4 HAVING SUM(count) > 0"
        )
        return [
            Tally(state, reason or None, attention or None, bool(ended), *map(int, sums))
            for state, reason, attention, ended, *sums in rows
        ]

    async def usage(
        self, first: Instant, last: Instant, closed_before: Instant, by: str | None
    ) -> list[UsageSum]:
        database, key = await self._open(), f"\n{json.dumps(by)}="
        sql = _USAGE.format(position=database.position, skipped=len(key))
        rows = await database.scan(sql, ["\n", key, f"{key}null\n", first, last, closed_before])
        return [(day, json.loads(label), [*map(int, sums)]) for day, label, *sums in rows]

    async def _records(self, kind: type[R], rows: Sequence[Row]) -> list[R]:
        """A workspace that cannot be read cannot be written, so whoever finds that out flags its row."""
        records = []
        for row in rows:
            try:
                record = _record(kind, row)
            except UnreadableRecord:
                if kind is Workspace:
                    await self._set_flag(row, Attention.UNREADABLE)
                raise
            if isinstance(record, Workspace):
                if not _has_known_settings(record):
                    await self._set_flag(row, Attention.UNREADABLE)
                elif row[3] == Attention.UNREADABLE:
                    await self._set_flag(row, record.attention)  # It has been mended.
            records.append(record)
        return records

    async def _set_flag(self, row: Row, flag: Attention | None) -> None:
        if row[3] != flag:
            update = f"UPDATE {TABLES[Workspace]} SET attention = ? WHERE id = ? AND version = ?"
            with suppress(StoreError), anyio.CancelScope(shield=True):
                async with self.database.transaction() as sql:
                    await sql.fetch(update, [flag and flag.value, row[0], row[1]])

    def _remember(self, record: Record, write: _Write) -> None:
        """A run's gates read what it has just written. If the text is still the same, so is its meaning."""
        if write.row and isinstance(record, Workspace) and record.custody.claim:
            if len(self._written) >= _REMEMBERED:
                self._written.clear()
            self._written[write.key] = write.row[2], record

    def _conditions(self, query: Query[R], hints: Hints) -> tuple[str, list[object]]:
        """All that follows the name of the table, and its arguments."""
        terms = [f"{name} = ?" for name in query.where] + [f"{query.order} IS NOT NULL"]
        arguments: list[object] = [*query.where.values()]
        columns = list(dict.fromkeys([query.order, "id"]))
        if query.up_to is not None:
            terms.append(f"{query.order} <= ?")
            arguments.append(query.up_to)
        if query.after:
            terms.append(f"({', '.join(columns)}) {'<' if query.descending else '>'} ({marks(len(columns))})")
            arguments += query.after[: len(columns)]
        for name, allowed in hints.among.items():
            terms.append(f"{name} IS NOT NULL AND {name} {self.database.among}")
            arguments.append([*allowed])
        if hints.ended is not None:
            terms.append("ended" if hints.ended else "NOT ended")
        for part in hints.containing:  # One that a migration could not read has no terms, and might match.
            terms.append(f"(terms IS NULL OR {self.database.position}(terms, ?) > 0)")
            arguments.append(part)
        order = ", ".join(f"{column} DESC" if query.descending else column for column in columns)
        limit = "" if query.limit is None else f" LIMIT {query.limit:d}"
        return f"WHERE {' AND '.join(terms)} ORDER BY {order}{limit}", arguments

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

    async def _read_batch(self, keys: Sequence[_Key]) -> list[Row | None]:
        database, found = await self._open(), {}
        for kind in {kind: None for kind, _ in keys}:
            select = f"SELECT id, version, body, {_flag(kind)} FROM {TABLES[kind]} WHERE id {database.among}"
            for row in await database.fetch(select, [[id for each, id in keys if each is kind]]):
                found[kind, row[0]] = row
        return [found.get(key) for key in keys]

    async def _commit_batch(self, commits: Sequence[list[_Write]]) -> list[bool]:
        """Try them all together. If some are out of date, try again without those."""
        database, raced = await self._open(), False
        stored: dict[_Key, int] = {}
        refused = [False] * len(commits)
        while True:
            accepted: dict[_Key, _Write] = {}
            results = []
            for place, commit in enumerate(commits):
                if stored and any(stored.get(write.key, write.version) != write.version for write in commit):
                    refused[place] = True
                results.append(not refused[place] and not any(write.key in accepted for write in commit))
                if results[-1]:
                    accepted.update([(write.key, write) for write in commit])
            try:
                stale = await database.write(_changes(accepted.values())) if accepted else ()
            except Conflict:
                # A row that does not exist yet cannot be locked, so another replica may insert it first.
                # The second time it is there, and only the commit that lost the race fails.
                if raced:
                    raise
                raced = True
                continue
            if not stale:
                return results
            stored = {(_KINDS[table], id): version for table, id, version in stale}


def _changes(writes: Iterable[_Write]) -> list[Changes]:
    tables: dict[type, Changes] = {}
    for (kind, id), version, row in sorted(writes, key=lambda write: write.key[1]):
        if kind not in tables:
            tables[kind] = Changes(TABLES[kind], _COLUMNS[kind], floored=kind is Workspace)
        changes = tables[kind]
        changes.expected[id] = version
        if row is None:
            changes.deletes.append(id)
        else:
            (changes.updates if version else changes.inserts).append(row)
    return [tables[kind] for kind in TABLES if kind in tables]


def _row(record: Record) -> list[str | int | None]:
    """Refuses here what the database would, so that one bad record cannot fail a whole batch."""
    kind = type(record)
    row = [*_INDEXED[kind](record)]
    if not _all_storable(row):
        name = next(name for name in ("id", *INDEXED[kind]) if not _all_storable([getattr(record, name)]))
        problem = f"its {name} is too large, or holds a NUL or text that is not Unicode"
        raise Invalid(kind.__name__.lower(), problem)
    row[1] += 1
    try:
        row.insert(2, record.to_json())
    except ValueError:
        raise Invalid(kind.__name__.lower(), "it holds text that is not Unicode") from None
    if isinstance(record, Workspace):
        row.append(search_terms(record))
    elif isinstance(record, UsageDay):
        lines = [f"\n{json.dumps(key)}={json.dumps(value)}" for key, value in record.labels.items()]
        row += *record.amounts, "".join(lines)
    return row


def _all_storable(values: Iterable[str | int | None]) -> bool:
    for value in values:
        if isinstance(value, str):
            plain = value.isascii() and "\0" not in value and len(value) <= _LONGEST_KEY
            if not plain and (_UNSTORABLE.search(value) or len(value.encode()) > _LONGEST_KEY):
                return False
        elif value and value.bit_length() >= 64:
            return False
    return True


def _flag(kind: type) -> str:
    return "attention" if kind is Workspace else "NULL"


def _has_known_settings(workspace: Workspace) -> bool:
    try:
        _DEFAULTS.overridden(workspace.registration.policy)
    except ValidationError:
        return False
    return True


def _record(kind: type[R], row: Row) -> R:
    """From its id, version, body, flag and, in a listing, the value by which that is ordered."""
    id, version, body = row[0], row[1], row[2]
    position = (row[4], id) if len(row) > 4 else None
    try:
        record = kind.from_json(body)
    except ValidationError:
        record = None
    if record is None or record.id != id or not isinstance(version, int):
        problem = f"the stored {kind.__name__.lower()} {id!r} cannot be read"
        raise UnreadableRecord(problem, position, version if isinstance(version, int) else 0)
    # The column is the authority. Nobody else has seen this value yet, so it may still be changed.
    object.__setattr__(record, "version", version)
    return record  # type: ignore[return-value]


def _due(lane: Lane) -> str:
    return f"FROM workspace_records WHERE owner = ? AND runtime = ? AND {lane.due} <= ? ORDER BY {lane.due}"
