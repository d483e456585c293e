"""The schema, as numbered migrations. A released one is never edited: add another.

Each table holds a record's JSON, its version, and copies of the attributes in `idleness.records.INDEXED`.
"""

from idleness.errors import StoreError
from idleness_adapters.stores.database import Database

MIGRATIONS = {
    1: """
        CREATE TABLE workspaces (
            id {text} PRIMARY KEY, version BIGINT NOT NULL,
            owner {text} NOT NULL, runtime {text} NOT NULL, sleep_at BIGINT, tend_at BIGINT, ended_at BIGINT,
            state {text} NOT NULL, reason {text}, attention {text},
            state_since BIGINT NOT NULL, slept_for BIGINT NOT NULL, body TEXT NOT NULL);
        CREATE INDEX workspaces_sleep ON workspaces (owner, runtime, sleep_at) WHERE sleep_at IS NOT NULL;
        CREATE INDEX workspaces_tend ON workspaces (owner, runtime, tend_at) WHERE tend_at IS NOT NULL;
        CREATE INDEX workspaces_ended ON workspaces (ended_at, id) WHERE ended_at IS NOT NULL;
        CREATE INDEX workspaces_flagged ON workspaces (attention, id) WHERE attention IS NOT NULL;
        CREATE INDEX workspaces_state ON workspaces (state, id);

        CREATE TABLE runs (
            id {text} PRIMARY KEY, version BIGINT NOT NULL,
            workspace_id {text}, archived BIGINT NOT NULL, at BIGINT NOT NULL,
            archived_at BIGINT, expires_at BIGINT, body TEXT NOT NULL);
        CREATE INDEX runs_of_workspace ON runs (workspace_id, archived, at, id);
        CREATE INDEX runs_by_age ON runs (archived, at, id);
        CREATE INDEX runs_archived ON runs (archived_at, id) WHERE archived_at IS NOT NULL;
        CREATE INDEX runs_expiring ON runs (expires_at, id) WHERE expires_at IS NOT NULL;

        CREATE TABLE tasks (
            id {text} PRIMARY KEY, version BIGINT NOT NULL,
            active_under {text}, released_at BIGINT, body TEXT NOT NULL);
        CREATE INDEX tasks_active ON tasks (active_under, id) WHERE active_under IS NOT NULL;
        CREATE INDEX tasks_released ON tasks (released_at, id) WHERE released_at IS NOT NULL;

        CREATE TABLE waits (
            id {text} PRIMARY KEY, version BIGINT NOT NULL,
            open_in {text}, released_at BIGINT, body TEXT NOT NULL);
        CREATE INDEX waits_open ON waits (open_in, id) WHERE open_in IS NOT NULL;
        CREATE INDEX waits_released ON waits (released_at, id) WHERE released_at IS NOT NULL;

        CREATE TABLE snapshots (
            id {text} PRIMARY KEY, version BIGINT NOT NULL,
            released_at BIGINT, archived_at BIGINT, body TEXT NOT NULL);
        CREATE INDEX snapshots_released ON snapshots (released_at, id) WHERE released_at IS NOT NULL;
        CREATE INDEX snapshots_archived ON snapshots (archived_at, id) WHERE archived_at IS NOT NULL;

        CREATE TABLE switches (id {text} PRIMARY KEY, version BIGINT NOT NULL, body TEXT NOT NULL);

        CREATE TABLE version_floor (version BIGINT NOT NULL);
        INSERT INTO version_floor VALUES (0)
    """,
}


async def migrate(database: Database) -> None:
    """Bring the schema up to date, in one transaction. Any number of processes may do so at once."""
    latest = max(MIGRATIONS)
    if await _applied(database) == latest:
        return
    async with database.transaction() as sql:
        if database.lock_schema:
            await sql.fetch(database.lock_schema)
        await sql.fetch("CREATE TABLE IF NOT EXISTS migrations (number BIGINT PRIMARY KEY)")
        applied = (await sql.fetch("SELECT MAX(number) FROM migrations"))[0][0] or 0
        if applied > latest:
            raise StoreError(
                f"{database.name} has schema {applied}, from a newer idleness; this one knows up to {latest}."
                " Upgrade idleness, or name another database with --db"
            )
        for number in range(applied + 1, latest + 1):
            for statement in MIGRATIONS[number].format(text=database.text).split(";"):
                await sql.fetch(statement)
            await sql.fetch("INSERT INTO migrations VALUES (?)", [number])


async def _applied(database: Database) -> int | None:
    """Without a write lock, so that reading commands work beside a busy writer."""
    try:
        number: int | None = (await database.fetch("SELECT MAX(number) FROM migrations"))[0][0]
    except StoreError:
        return None
    return number
