"""A database across a network: it is lost and comes back, it has a clock, and it takes a password."""

import asyncio
import time
import traceback

import pytest

from idleness import IdlenessError, Invalid, Report, SleepController, StoreError, Task
from idleness.durations import HOUR, MINUTE
from idleness.records.queries import Lane
from idleness.signals import Opened
from idleness_adapters.stores import SqlStore, open_store
from idleness_adapters.stores.postgres import Postgres
from tests.core.world import T, World
from tests.manual import PAGES


def set_this_machines_clock(monkeypatch, hours):
    true_ns = time.time_ns
    monkeypatch.setattr(time, "time_ns", lambda: true_ns() + hours * HOUR * 1_000_000)
    monkeypatch.setattr(time, "time", lambda: time.time_ns() / 1e9)


async def test_a_replica_whose_machine_is_hours_fast_expires_no_lease(postgres_db, monkeypatch):
    async with open_store(postgres_db) as right:
        controller = SleepController(right, clock=right.clock)
        await controller.workspaces.register("w")
        await controller.workspaces.observe("w", "s", Opened("k", "test"))
        set_this_machines_clock(monkeypatch, hours=3)
        async with open_store(postgres_db) as fast:
            assert (await SleepController(fast).verdict("w")).idle, "by its own clock, it would"
            assert not (await SleepController(fast, clock=fast.clock).verdict("w")).idle
            assert abs(fast.clock.now() - right.clock.now()) < MINUTE


async def test_after_a_suspend_the_clock_catches_up_with_the_first_call(postgres_db, monkeypatch):
    async with open_store(postgres_db) as store:
        before = store.clock.now()
        store.clock._offset -= 8 * HOUR  # The monotonic clock stood still, and the wall clock went on.
        set_this_machines_clock(monkeypatch, hours=8)
        await store.get(Task, "t")
        assert abs(store.clock.now() - before) < MINUTE


async def test_a_lost_database_means_no_sleep_and_then_all_goes_on_by_itself(postgres, postgres_db):
    async with open_store(postgres_db) as store, World(store) as world:
        await world.add("w")
        pause, sleep = await world.sleep_until("verify")
        with postgres.stopped():
            pause.resume()
            for call in (
                sleep,
                world.sweep_after(T),
                world.workspaces.report("w", "s", Report(activity="idle")),
            ):
                with pytest.raises(StoreError, match=r"cannot use postgresql://127\.0\.0\.1"):
                    await call
        assert world.runtime.stopped == set()
        await world.sweep_after("1m")
        await world.sweep_after("1m")
        assert world.runtime.stopped == {"w"}


async def test_a_store_that_was_made_while_the_database_was_down_connects_later(postgres, postgres_db):
    store = open_store(postgres_db)
    with postgres.stopped(), pytest.raises(StoreError):
        await store.get(Task, "t")
    await store.commit([Task("t")])
    await store.close()


async def test_a_hung_database_is_an_error_and_not_a_hang(postgres, postgres_db):
    async with SqlStore(Postgres(postgres_db, timeout=2)) as store:
        with postgres.hung():
            calls = store.get(Task, "t"), store.commit([Task("t")]), store.tally()
            errors = await asyncio.gather(*calls, return_exceptions=True)
        assert [str(error).rpartition(": ")[2] for error in errors] == ["no answer within 2s"] * 3
        await store.commit([Task("later")])


async def test_a_sweep_passes_over_the_rows_of_a_frozen_replica_which_soon_loses_them(postgres_db):
    lane = Lane("service", "default", "sleep_at")
    async with open_store(postgres_db) as store, World(store) as world:
        await world.add("free")
        await world.add("locked")
        async with SqlStore(Postgres(postgres_db, timeout=2)) as frozen:
            transaction = frozen.database.transaction()
            sql = await transaction.__aenter__()
            await sql.fetch("SELECT 1 FROM workspace_records WHERE id = 'locked' FOR UPDATE")
            assert await store.take_due(lane, 2**53, 9, 2**54) == ["free"]
            await world.report("prompting", id="locked")
            with pytest.raises(StoreError):
                await transaction.__aexit__(None, None, None)


async def test_commits_are_durable_and_locks_work_whatever_the_databases_defaults(postgres_db):
    async with open_store(postgres_db) as store:
        for setting in "synchronous_commit = off", "default_transaction_isolation = serializable":
            await store.database.fetch(f"ALTER DATABASE {postgres_db.rpartition('/')[2]} SET {setting}")
    async with open_store(postgres_db) as store:
        shown = "SELECT current_setting('synchronous_commit'), current_setting('transaction_isolation')"
        assert tuple((await store.database.fetch(shown))[0]) == ("on", "read committed")


async def test_the_manuals_remedy_after_a_restore_raises_every_fencing_token(postgres_db):
    manual = PAGES["docs/postgresql.md"]
    async with open_store(postgres_db) as store, World(store) as world:
        await world.add("restored")
        for statement in manual.partition("```sql")[2].partition("```")[0].strip().splitlines():
            await store.database.fetch(statement)
        await world.add("new")
        for id in "restored", "new":
            assert (await world.controller.sleep(id)).fence > 1_000_000_000


async def test_it_can_live_in_a_schema_beside_tables_of_the_same_names(postgres_db):
    async with open_store(postgres_db) as public:
        await public.commit([Task("theirs")])
        await public.database.fetch("CREATE SCHEMA ours")
    async with open_store(f"{postgres_db}?search_path=ours") as store:
        assert await store.get(Task, "theirs") is None


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgresql://idleness:SECRET@{server}/postgres", "password authentication failed"),
        ("postgresql://idleness@{server}/postgres?password=SECRET", "password authentication failed"),
        ("postgresql://idleness:SECRET@{server}/postgres?sslmode=maybe", "sslmode"),
        ("postgresql://idleness:{password}@{server}/missing", '"missing" does not exist'),
    ],
)
async def test_a_refused_connection_names_the_cause_and_not_the_password(postgres, url, cause):
    store = open_store(url.format(server=f"127.0.0.1:{postgres.port}", password=postgres.password))
    with pytest.raises(IdlenessError, match=cause) as raised:
        await store.__aenter__()
    told = "".join(traceback.format_exception(raised.value))
    assert "SECRET" not in told
    assert postgres.password not in told


@pytest.mark.parametrize(
    "db",
    [
        "postgresql://me:a@SECRET@127.0.0.1/db",
        "postgresql://me:1/SECRET@127.0.0.1/db",
        "postgresql://me:SECRET#@127.0.0.1/db",
        "postgresql://me:[SECRET]@127.0.0.1/db",
        "postgresql://me:SECRET/db",
        "postgresql://me@127.0.0.1/db?password=a&SECRET",
        "postgresql:/me:SECRET@127.0.0.1/db",
        "postgresql+asyncpg://me:SECRET@127.0.0.1/db",
        "host=127.0.0.1 password=SECRET",
    ],
)
def test_a_url_that_would_be_misread_is_refused_without_being_repeated(db):
    with pytest.raises(Invalid, match="postgresql://") as raised:
        open_store(db)
    assert "SECRET" not in "".join(traceback.format_exception(raised.value))
