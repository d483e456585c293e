"""Bringing a database's schema up to date.

The table `migrations` lists those that a release must know to use the database, and `additions` the others.
"""

from contextlib import suppress

from pydantic import ValidationError

from idleness.errors import StoreError
from idleness.records.selection import search_terms
from idleness.records.workspace import Workspace
from idleness_adapters.stores.database import Database, Statements
from idleness_adapters.stores.schema import MIGRATIONS

_VERSIONS = """
    SELECT (SELECT COALESCE(MAX(number), 0) FROM migrations), (SELECT COALESCE(MAX(number), 0) FROM additions)
"""
_AT_ONCE = 1000


async def migrate(database: Database) -> None:
    """In one transaction. Any number of processes may do so at once."""
    with suppress(StoreError):  # Without a write lock, so that reading commands work beside a busy writer.
        if not await _missing(database, database.name):
            return
    async with database.migration() as sql:
        for table in "migrations", "additions":
            await sql.fetch(f"CREATE TABLE IF NOT EXISTS {table} (number BIGINT PRIMARY KEY)")
        clustered = "WITHOUT ROWID" if database.dialect == "sqlite" else "WITH (fillfactor = 90)"
        for number in (missing := await _missing(sql, database.name)):
            migration = MIGRATIONS[number]
            script = f"{migration.statements};\n{migration.then.get(database.dialect, '')}"
            for statement in filter(str.strip, script.split(";\n")):
                await sql.fetch(statement.format(text=database.text, clustered=clustered))
            table = "additions" if migration.additive else "migrations"
            await sql.fetch(f"INSERT INTO {table} VALUES (?)", [number])
    if missing:
        with suppress(StoreError):
            await _add_search_terms(database)


async def _missing(sql: Statements | Database, name: str) -> range:
    [(needed, added)], latest = await sql.fetch(_VERSIONS), max(MIGRATIONS)
    if needed > latest:
        raise StoreError(
            f"{name} has schema {needed}, from a newer idleness; this one knows up to {latest}."
            " Upgrade idleness, or name another database with --db"
        )
    return range(max(needed, added) + 1, latest + 1)


async def _add_search_terms(database: Database) -> None:
    """To the workspaces that have none, between others' writes. Until then every search has to read them."""
    after = ""
    while True:
        async with database.transaction() as sql:
            ids = f"SELECT id FROM listing WHERE id > ? AND terms IS NULL ORDER BY id LIMIT {_AT_ONCE}"
            select = f"SELECT id, body FROM workspaces WHERE id IN ({ids}) ORDER BY id{database.lock_rows}"
            rows, terms = await sql.fetch(select, [after]), []
            for id, body in rows:
                with suppress(ValidationError):
                    terms.append((id, search_terms(Workspace.from_json(body))))
            await sql.update("listing", ("id", "terms"), terms)
        if not rows:
            return
        after = rows[-1][0]
