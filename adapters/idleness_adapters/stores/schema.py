"""The schema, as numbered migrations. A released one is never edited: add another.

Each record's table holds its JSON, its version, and copies of the attributes in `records.queries.INDEXED`.
Two more tables are kept by triggers, so that they also follow a person who removes a row. `tallies` has the
fleet's counts, and `listing` the little that a search must read.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from idleness_adapters.stores.database import Dialect

Body: TypeAlias = dict[str, Any]
"""A record's JSON, parsed."""


@dataclass(frozen=True, slots=True)
class Migration:
    """A statement ends at a semicolon that ends a line. A trigger's own are followed by `--`."""

    statements: str
    then: Mapping[Dialect, str] = field(default_factory=dict)
    workspace: Callable[[Body], Body] = dict
    """Turns a workspace, as the schema before this one stored it, into this one's form."""


_RECORDS = """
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
"""

_COUNTS_AND_SEARCH = """
    ALTER TABLE workspaces ADD terms TEXT;

    CREATE TABLE listing (
        id {text} PRIMARY KEY, state {text} NOT NULL, reason {text}, attention {text},
        ended BOOLEAN NOT NULL, terms {text}) {clustered};
    INSERT INTO listing
        SELECT id, state, reason, attention, ended_at IS NOT NULL, NULL FROM workspaces ORDER BY id;
    CREATE INDEX listing_flagged ON listing (id) WHERE attention IS NOT NULL;

    CREATE TABLE tallies (
        state TEXT NOT NULL, reason TEXT NOT NULL, attention TEXT NOT NULL, ended BOOLEAN NOT NULL,
        count BIGINT NOT NULL, slept_for NUMERIC NOT NULL, state_since NUMERIC NOT NULL);
    INSERT INTO tallies
        SELECT state, COALESCE(reason, ''), COALESCE(attention, ''), ended_at IS NOT NULL,
            COUNT(*), SUM(slept_for), SUM(state_since)
        FROM workspaces GROUP BY 1, 2, 3, 4
"""


def _tally(row: str, sign: str) -> str:
    return f"""
        INSERT INTO tallies VALUES (
            {row}.state, COALESCE({row}.reason, ''), COALESCE({row}.attention, ''),
            {row}.ended_at IS NOT NULL, {sign}1, {sign}{row}.slept_for, {sign}{row}.state_since)
        ON CONFLICT (state, reason, attention, ended) DO UPDATE SET count = count + excluded.count,
            slept_for = slept_for + excluded.slept_for, state_since = state_since + excluded.state_since; --
    """


_SQLITE_TRIGGERS = f"""
    CREATE UNIQUE INDEX tallies_group ON tallies (state, reason, attention, ended);

    CREATE TRIGGER workspace_added AFTER INSERT ON workspaces BEGIN
        {_tally("new", "+")}
        INSERT INTO listing
            VALUES (new.id, new.state, new.reason, new.attention, new.ended_at IS NOT NULL, new.terms); --
    END;

    CREATE TRIGGER workspace_changed AFTER UPDATE ON workspaces
    WHEN (old.state, old.reason, old.attention, old.ended_at, old.slept_for, old.state_since, old.terms)
        IS NOT (new.state, new.reason, new.attention, new.ended_at, new.slept_for, new.state_since, new.terms)
    BEGIN
        {_tally("old", "-")}
        {_tally("new", "+")}
        UPDATE listing SET state = new.state, reason = new.reason, attention = new.attention,
            ended = new.ended_at IS NOT NULL, terms = COALESCE(new.terms, terms)
        WHERE id = new.id; --
    END;

    CREATE TRIGGER workspace_removed AFTER DELETE ON workspaces BEGIN
        {_tally("old", "-")}
        DELETE FROM listing WHERE id = old.id; --
    END
"""


def _tallies(**signs: str) -> str:
    """A group has as many rows as transactions have counted in it at once. So none waits, or deadlocks."""
    rows = " UNION ALL ".join(
        f"SELECT state, reason, attention, ended_at, slept_for, state_since, {sign}1 AS sign FROM {table}"
        for table, sign in signs.items()
    )
    return f"""
        FOR change IN
            SELECT state, COALESCE(reason, '') AS reason, COALESCE(attention, '') AS attention,
                ended_at IS NOT NULL AS ended, SUM(sign) AS count,
                SUM(sign * slept_for) AS slept_for, SUM(sign * state_since) AS state_since
            FROM ({rows}) AS changed GROUP BY 1, 2, 3, 4
        LOOP
            CONTINUE WHEN (change.count, change.slept_for, change.state_since) = (0, 0, 0); --
            UPDATE tallies SET count = count + change.count, slept_for = slept_for + change.slept_for,
                state_since = state_since + change.state_since
            WHERE ctid = (
                SELECT ctid FROM tallies
                WHERE (state, reason, attention, ended)
                    = (change.state, change.reason, change.attention, change.ended)
                LIMIT 1 FOR UPDATE SKIP LOCKED); --
            IF NOT FOUND THEN
                INSERT INTO tallies SELECT change.*; --
            END IF; --
        END LOOP; --
    """


def _trigger(name: str, event: str, tables: str, body: str) -> str:
    return f"""
        CREATE FUNCTION {name}() RETURNS TRIGGER LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
        DECLARE change tallies; --
        BEGIN
            {body}
            RETURN NULL; --
        END $$;
        CREATE TRIGGER {name} AFTER {event} ON workspaces REFERENCING {tables}
            FOR EACH STATEMENT EXECUTE FUNCTION {name}();
    """


_LISTED = "id, state, reason, attention, ended_at IS NOT NULL AS ended, terms"
_POSTGRES_TRIGGERS = (
    _trigger(
        "workspaces_added",
        "INSERT",
        "NEW TABLE AS added",
        f"{_tallies(added='+')} INSERT INTO listing SELECT {_LISTED} FROM added; --",
    )
    + _trigger(
        "workspaces_changed",
        "UPDATE",
        "OLD TABLE AS removed NEW TABLE AS added",
        f"""{_tallies(removed="-", added="+")}
        UPDATE listing SET state = fresh.state, reason = fresh.reason, attention = fresh.attention,
            ended = fresh.ended, terms = COALESCE(fresh.terms, listing.terms)
        FROM (SELECT {_LISTED} FROM added EXCEPT SELECT {_LISTED} FROM removed) AS fresh
        WHERE listing.id = fresh.id; --""",
    )
    + _trigger(
        "workspaces_removed",
        "DELETE",
        "OLD TABLE AS removed",
        f"{_tallies(removed='-')} DELETE FROM listing WHERE id IN (SELECT id FROM removed); --",
    )
)

# A process checks the schema only when it connects. One that is still running would drop the fields that it
# does not know from each record that it wrote. With the tables renamed, all its reads and writes fail.
_NEW_NAMES = """
    ALTER TABLE workspaces RENAME TO workspace_records;
    ALTER TABLE runs RENAME TO run_records;
    ALTER TABLE tasks RENAME TO task_records;
    ALTER TABLE waits RENAME TO wait_records;
    ALTER TABLE snapshots RENAME TO snapshot_records;
    ALTER TABLE switches RENAME TO switch_records;
    DROP INDEX workspaces_flagged
"""

_EVENTS_AND_USAGE = """
    CREATE TABLE total_records (id {text} PRIMARY KEY, version BIGINT NOT NULL, body TEXT NOT NULL);

    CREATE TABLE event_records (
        id {text} PRIMARY KEY, version BIGINT NOT NULL,
        number BIGINT NOT NULL, at BIGINT NOT NULL, body TEXT NOT NULL);
    CREATE INDEX events_in_order ON event_records (number, id);
    CREATE INDEX events_by_age ON event_records (at, id);

    CREATE TABLE usage_records (
        id {text} PRIMARY KEY, version BIGINT NOT NULL, day BIGINT NOT NULL, closed_at BIGINT NOT NULL,
        work BIGINT NOT NULL, idle BIGINT NOT NULL, kept BIGINT NOT NULL, unknown BIGINT NOT NULL,
        frozen BIGINT NOT NULL, stopped BIGINT NOT NULL, freed BIGINT NOT NULL,
        labels {text} NOT NULL, body TEXT NOT NULL);
    CREATE INDEX usage_by_day ON usage_records (day, id);
    CREATE INDEX usage_closed ON usage_records (closed_at, id)
"""

_GROUPS = """
    ALTER TABLE workspace_records ADD group_name {text};
    CREATE INDEX workspaces_grouped ON workspace_records (group_name, id) WHERE group_name IS NOT NULL
"""


_NESTED_BY_SCHEMA_3 = {
    "registration": ("name", "labels", "policy", "tokenHash"),
    "custody": ("claim", "queued", "fence", "fenceBase"),
    "runtimeFacts": ("seen", "inspectAt", "reportingAsleep", "keepaliveAt", "meter"),
    "life": ("startedAt", "outlived"),
    "sleep": ("awakeSince", "choice", "stopSentAt", "snapshotId", "snapshot"),
    "totals": ("sleeps", "sleptFor", "observed"),
    "reminders": ("waitsAt", "alarms", "deferral"),
    "schedule": ("writtenAt", "reason", "blockedSince", "attention", "sleepAt", "tendAt"),
}
_STAGES_OF_SCHEMA_3 = {
    "awake": ("awake", "awake"),
    "preparing": ("preparing", "preparing"),
    "stopping": ("stopping", "freezing"),
    "asleep": ("stopped", "frozen"),
    "waking": ("starting", "thawing"),
}
"""For a stop, and for a freeze."""


def _workspace_of_schema_3(old: Body) -> Body:
    """It was flat, with flags beside its state. The first release wrote only some of these fields."""
    new: Body = old | {"writtenAt": old.get("writtenAt") or _last_moment(old)}
    for part, names in _NESTED_BY_SCHEMA_3.items():
        new[part] = {name: new.pop(name) for name in names if name in new}
    for kind in "sleep", "wake":
        failures, until, cause = (new.pop(kind + name, None) for name in ("Failures", "After", "Cause"))
        new[f"{kind}Backoff"] = {"failures": failures or 0, "until": until, "cause": cause}
    abilities = {
        "freeze": new.pop("hasFreeze", False),
        "inspect": new.pop("inspectable", False),
        "attach": new.pop("attachable", False),
        "keepalive": old.get("keepaliveAt"),
        "measure": old.get("meter"),
    }
    new["runtimeFacts"]["abilities"] = [name for name, has in abilities.items() if has]
    proxy, detached = new.pop("resident", None), new.pop("detached", [])
    new["proxy"] = proxy and proxy | {"detached": detached}
    # Their agents ended with the service that had them.
    new["attachments"] = {
        name: {"aliases": each["aliases"], "heardBy": (each["replica"] or {}).get("machine", "")}
        for name, each in old.get("attachments", {}).items()
    }
    new["sessions"] = _with_losses(old, new["schedule"]["writtenAt"])
    new = {name: value for name, value in new.items() if name not in ("cannotReopen", "stakes")}
    frozen = (old.get("choice") or {}).get("depth") == "frozen"
    new["stage"] = _STAGES_OF_SCHEMA_3[new.pop("state")][frozen]
    owed, to_stop = new.pop("wakeOwed"), new.pop("thawedToStop", False)
    new["demand"] = ("thaw_then_stop" if to_stop else "wake") if owed else ("stop" if to_stop else "none")
    return new


def _with_losses(workspace: Body, written_at: int) -> Body:
    """What a proxy said of its whole agent goes to the first session."""
    losses = ["conversation"] * bool(workspace.get("cannotReopen"))
    losses += (workspace.get("stakes") or {}).get("losses", [])
    sessions = {}
    for name, session in workspace["sessions"].items():
        said_at = session.get("cannotReopenAt")
        losses += ["conversation"] * bool(said_at and "conversation" not in losses)
        sessions[name] = session | {"losses": losses, "lossesAt": (said_at or written_at) if losses else None}
        losses = []
    return sessions


def _last_moment(workspace: Body) -> int:
    """The first release did not note when it wrote, but it was no sooner than this."""
    ledgers = workspace["own"], *workspace["sessions"].values()
    renewals = [lease["renewedAt"] for each in ledgers for lease in each["leases"].values()]
    return int(max(workspace["stateSince"], *renewals, *[each["workAt"] or 0 for each in ledgers]))


MIGRATIONS = {
    1: Migration(_RECORDS),
    2: Migration(_COUNTS_AND_SEARCH, {"sqlite": _SQLITE_TRIGGERS, "postgres": _POSTGRES_TRIGGERS}),
    3: Migration(f"{_NEW_NAMES};\n{_EVENTS_AND_USAGE}", workspace=_workspace_of_schema_3),
    4: Migration(_GROUPS),
}

TEXT_COLUMNS = frozenset(
    "id body terms labels owner runtime state reason attention group_name"  # noqa: SIM905
    " workspace_id active_under open_in".split()
)
"""Every other column that a record is written to holds a number."""
