"""Bringing a database's schema up to date. The table `migrations` lists those that it has had."""

import json
import logging
from collections.abc import Sequence
from contextlib import suppress

from idleness.errors import StoreError
from idleness.records.selection import search_terms
from idleness.records.workspace import Workspace
from idleness_adapters.stores.database import Database, Row, Statements
from idleness_adapters.stores.schema import MIGRATIONS, Migration

log = logging.getLogger("idleness")

_HISTORY = (
    "CREATE TABLE IF NOT EXISTS migrations (number BIGINT PRIMARY KEY)",
    # The release that brought schema 2 noted it in a table of its own.
    "CREATE TABLE IF NOT EXISTS additions (number BIGINT PRIMARY KEY)",
    "INSERT INTO migrations SELECT number FROM additions",
    "DROP TABLE additions",
)
_AT_ONCE = 500


async def migrate(database: Database) -> None:
    """In one transaction. Any number of processes may do so at once."""
    with suppress(StoreError):  # Without a write lock, so that reading commands work beside a busy writer.
        if not await _missing(database, database.name):
            return
    async with database.migration() as sql:
        for statement in _HISTORY:
            await sql.fetch(statement)
        clustered = "WITHOUT ROWID" if database.dialect == "sqlite" else "WITH (fillfactor = 90)"
        missing = await _missing(sql, database.name)
        for number, migration in missing.items():
            script = f"{migration.statements};\n{migration.then.get(database.dialect, '')}"
            for statement in filter(str.strip, script.split(";\n")):
                await sql.fetch(statement.format(text=database.text, clustered=clustered))
            await sql.fetch("INSERT INTO migrations VALUES (?)", [number])
        if missing:
            await _rewrite_workspaces(sql, [*missing.values()])


async def _missing(sql: Statements | Database, name: str) -> dict[int, Migration]:
    [(applied,)], latest = await sql.fetch("SELECT COALESCE(MAX(number), 0) FROM migrations"), max(MIGRATIONS)
    if applied > latest:
        raise StoreError(
            f"{name} has schema {applied}, from a newer idleness; this one knows up to {latest}."
            " Upgrade idleness, or name another database with --db"
        )
    return {number: migration for number, migration in MIGRATIONS.items() if number > applied}


async def _rewrite_workspaces(sql: Statements, migrations: Sequence[Migration]) -> None:
    """Each gets today's form and search terms. It keeps its version, from which fencing tokens come."""
    select, after = (
        f"SELECT id, body FROM workspace_records WHERE id >= ? ORDER BY id LIMIT {_AT_ONCE + 1}",
        "",
    )
    while True:
        rows = await sql.fetch(select, [after])
        rewritten = [row for id, body in rows[:_AT_ONCE] if (row := _rewritten(id, body, migrations))]
        await sql.update("workspace_records", ("id", "body", "terms"), rewritten)
        if len(rows) <= _AT_ONCE:
            return
        after = rows[-1][0]


def _rewritten(id: str, text: str, migrations: Sequence[Migration]) -> Row | None:
    try:
        body = json.loads(text)
        for migration in migrations:
            body = migration.workspace(body)
        workspace = Workspace.from_json(json.dumps(body))
    except Exception:  # A damaged body may have any shape, and must not keep the others from opening.
        log.warning("the stored workspace %r cannot be read, so it is left in its old form", id)
        return None
    return id, workspace.to_json(), search_terms(workspace)
