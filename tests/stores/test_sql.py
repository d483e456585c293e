"""What both databases must do, beyond the contract: be shared, migrated, cancelled and closed."""

import asyncio
import random
from contextlib import AsyncExitStack, suppress
from dataclasses import replace

import pytest

from idleness import Conflict, Invalid, Reason, Selection, SleepController, StoreError, Task, Workspace
from idleness.errors import UnreadableRecord
from idleness.records.queries import Lane, Query, Switch
from idleness.records.registration import WorkspaceRegistration
from idleness.records.schedule import Schedule
from idleness.records.sleep_totals import SleepTotals
from idleness.records.states import WorkspaceStage
from idleness.testing import MemoryStore
from idleness_adapters.stores import migrations, open_store
from idleness_adapters.stores.schema import MIGRATIONS, Migration

NEXT = max(MIGRATIONS) + 1


@pytest.fixture
async def replicas(db):
    """Four stores that opened one empty database at the same moment."""
    async with AsyncExitStack() as stack:
        yield await asyncio.gather(*(stack.enter_async_context(open_store(db)) for _ in range(4)))


async def run_sql(store, statement):
    async with store.database.transaction() as sql:
        return [tuple(row) for row in await sql.fetch(statement)]


async def test_replicas_that_start_together_migrate_once(replicas):
    assert await run_sql(replicas[0], "SELECT * FROM migrations ORDER BY 1") == [(n,) for n in MIGRATIONS]
    assert await run_sql(replicas[0], "SELECT * FROM version_floor") == [(0,)]


async def test_a_later_migration_is_applied_whole_or_not_at_all(db, store, monkeypatch):
    await store.commit([Task("t")])
    monkeypatch.setitem(MIGRATIONS, NEXT, Migration("ALTER TABLE task_records ADD note TEXT;\nnonsense"))
    with pytest.raises(StoreError, match="nonsense"):
        await open_store(db).__aenter__()
    monkeypatch.setitem(MIGRATIONS, NEXT, Migration("ALTER TABLE task_records ADD note TEXT"))
    async with open_store(db) as upgraded:
        assert await run_sql(upgraded, "SELECT id, note FROM task_records") == [("t", None)]


def naming(body):
    return body | {"registration": {"name": f"{body['registration']['name']} renamed"}}


async def test_a_migration_rewrites_each_readable_workspace_once(db, store, monkeypatch, caplog):
    damaged = {"b": "{", "d": "[]", "e": '{"registration": {"name": "old"}}'}
    await store.commit(
        [Workspace(id, "service", "box", 0, 0, registration=WorkspaceRegistration("old")) for id in "abcdefg"]
    )
    for id, body in damaged.items():
        await run_sql(store, f"UPDATE workspace_records SET body = '{body}' WHERE id = '{id}'")
    before = [await store.get(Workspace, id) for id in "acfg"]
    monkeypatch.setattr(migrations, "_AT_ONCE", 2)
    monkeypatch.setitem(MIGRATIONS, NEXT, Migration("", workspace=naming))
    async with open_store(db) as upgraded:
        found = await upgraded.find(Query(Workspace, hints=Selection(text="renamed").hints()))
        bodies = dict(await run_sql(upgraded, "SELECT id, body FROM workspace_records"))
    assert found == [replace(each, registration=WorkspaceRegistration("old renamed")) for each in before]
    assert {id: bodies[id] for id in damaged} == damaged
    assert all(f"workspace {id!r} cannot be read" in caplog.text for id in damaged)


async def test_a_rewrite_that_fails_midway_is_undone_with_its_migration(db, store, monkeypatch):
    await store.commit(
        [Workspace(id, "service", "box", 0, 0, registration=WorkspaceRegistration("old")) for id in "ab"]
    )
    monkeypatch.setattr(migrations, "_AT_ONCE", 1)
    refusing = "CREATE UNIQUE INDEX one_renamed ON workspace_records (owner) WHERE body LIKE '%renamed%'"
    monkeypatch.setitem(MIGRATIONS, NEXT, Migration(refusing, workspace=naming))
    with pytest.raises((StoreError, Conflict)):
        await open_store(db).__aenter__()
    assert [each.registration.name for each in await store.find(Query(Workspace))] == ["old", "old"]
    assert await run_sql(store, "SELECT MAX(number) FROM migrations") == [(NEXT - 1,)]


async def test_a_database_from_before_groups_gets_them_and_finds_each_by_an_index(db, store):
    await store.commit([Workspace(f"w{n}", "service", "default", 0, 0) for n in range(300)])
    await run_sql(store, "DROP INDEX workspaces_grouped")
    await run_sql(store, "ALTER TABLE workspace_records DROP COLUMN group_name")
    await run_sql(store, "DELETE FROM migrations WHERE number >= 4")
    async with open_store(db) as upgraded:
        controller = SleepController(upgraded)
        app, _, _ = [await controller.workspaces.register(id, group="shop") for id in ("w7", "w8", "new")]
        assert [each.id for each in await controller.groups.others(app)] == ["new", "w8"]
        await run_sql(upgraded, "ANALYZE")
        explain = "EXPLAIN QUERY PLAN" if upgraded.database.dialect == "sqlite" else "EXPLAIN"
        members = "workspace_records WHERE group_name = 'shop' AND owner = 'service' ORDER BY id LIMIT 100"
        assert "workspaces_grouped" in str(await run_sql(upgraded, f"{explain} SELECT body FROM {members}"))


async def test_a_newer_schema_is_refused(db, store):
    await run_sql(store, "INSERT INTO migrations VALUES (99)")
    with pytest.raises(StoreError, match=r"has schema 99, from a newer idleness.*Upgrade idleness"):
        await open_store(db).__aenter__()


async def test_replicas_that_write_the_same_records_in_any_order_lose_no_write(replicas):
    async def count_to_ten(store, ids):
        added = 0
        while added < 10:
            tasks = [await store.get(Task, id) or Task(id, created_at=0) for id in ids]
            with suppress(Conflict):
                await store.commit([replace(task, created_at=task.created_at + 1) for task in tasks])
                added += 1

    await asyncio.gather(*map(count_to_ten, replicas, ["abc", "cba", "bca", "acb"]))
    assert [task.created_at for task in await replicas[0].find(Query(Task))] == [40, 40, 40]


async def test_a_race_between_replicas_to_create_a_record_fails_no_bystander(replicas):
    for turn in range(10):
        rivals = [store.commit([Task(f"t{turn}")]) for store in replicas]
        others = [store.commit([Switch(f"s{turn}.{n}", True)]) for n, store in enumerate(replicas)]
        ends = await asyncio.gather(*rivals, *others, return_exceptions=True)
        assert ([type(end) for end in ends[:4]].count(Conflict), ends[4:]) == (3, [None] * 4)


async def test_replicas_that_sweep_together_take_different_workspaces(replicas):
    ids = [f"w{n:02}" for n in range(40)]
    await replicas[0].commit(
        [Workspace(id, "service", "box", 0, 0, schedule=Schedule(sleep_at=1)) for id in ids]
    )
    lane = Lane("service", "box", "sleep_at")
    taken = await asyncio.gather(*(store.take_due(lane, 5, 10, 99) for store in replicas))
    assert sorted(id for some in taken for id in some) == ids


async def test_a_call_cancelled_at_any_await_tears_no_commit_and_leaves_the_store_usable(store):
    lane, turns, cancelled = Lane("service", "box", "sleep_at"), 0, True
    while cancelled:
        turns += 1 + turns // 4
        id = f"{turns:09}"
        calls = [store.commit([Task(id), Switch(id, True)]), store.take_due(lane, 1, 1, 2), store.tally()]
        calls = [asyncio.create_task(call) for call in calls]
        bystander = asyncio.create_task(store.commit([Workspace(id, "service", "box", 0, 0)]))
        for _ in range(turns):
            await asyncio.sleep(0)
        cancelled = [call for call in calls if call.cancel()]
        await asyncio.wait(calls)
        assert [call.exception() for call in calls if not call.cancelled() and call.exception()] == []
        await bystander
        assert bool(await store.get(Task, id)) == bool(await store.get(Switch, id))


async def test_closing_finishes_the_commits_under_way_and_refuses_later_calls(db, store):
    commit = asyncio.create_task(store.commit([Task("t")]))
    await asyncio.sleep(0)
    await store.close()
    await commit
    with pytest.raises(StoreError, match="is closed"):
        await store.get(Task, "t")
    async with open_store(db) as again:
        assert await again.get(Task, "t")


@pytest.mark.parametrize("bad", [Task("\0"), Task("x" * 2000), Task("t", wait_ids=("\ud800",))], ids=range(3))
async def test_a_record_that_cannot_be_stored_fails_alone(store, bad):
    ends = await asyncio.gather(store.commit([bad]), store.commit([Task("good")]), return_exceptions=True)
    assert [type(end) for end in ends] == [Invalid, type(None)]


async def test_an_unreadable_record_is_named_and_can_be_passed_over(store):
    await store.commit([Task("bad"), Task("good")])
    await run_sql(store, "UPDATE task_records SET body = '{' WHERE id = 'bad'")
    with pytest.raises(UnreadableRecord, match="task 'bad'") as raised:
        await store.find(Query(Task))
    assert await store.find(Query(Task, after=raised.value.position)) == [await store.get(Task, "good")]


async def test_the_counts_stay_true_while_replicas_change_the_fleet_at_once(replicas):
    async def churn(number, store):
        dice = random.Random(number)
        for _ in range(30):
            put, delete = [], []
            for id in dice.sample("abcdefghijkl", 3):
                known = await store.get(Workspace, id)
                changed = replace(
                    known or Workspace(id, "service", "box", 0, 0),
                    stage=dice.choice([WorkspaceStage.AWAKE, WorkspaceStage.STOPPED]),
                    schedule=Schedule(reason=dice.choice([None, Reason.IDLE])),
                    ended_at=dice.choice([None, 1]),
                    totals=SleepTotals(slept_for=dice.randrange(3)),
                    state_since=dice.randrange(2**50),
                )
                delete.append(known) if known and dice.random() < 0.2 else put.append(changed)
            with suppress(Conflict):
                await store.commit(put, delete)

    await asyncio.gather(*(churn(*each) for each in enumerate(replicas)))
    await run_sql(
        replicas[0], "DELETE FROM workspace_records WHERE id < 'c'"
    )  # As the manual tells an operator to.
    counted = MemoryStore()
    await counted.commit([replace(each, version=0) for each in await replicas[0].find(Query(Workspace))])
    assert set(await replicas[0].tally()) == set(await counted.tally()) != set()


@pytest.mark.parametrize("loop", ["ab", "abc", "abcd"])
@pytest.mark.parametrize("known", [True, False], ids=["known", "new"])
async def test_of_links_between_tasks_that_would_close_a_loop_one_is_refused(replicas, loop, known):
    tasks = [SleepController(store).tasks for store in replicas]
    for turn in range(5):
        ids = [f"{name}{turn}" for name in loop]
        for id in ids if known else ():
            await tasks[0].put(id, "queued")
        links = [
            each.put(id, "queued", ids[n - 1]) for n, (each, id) in enumerate(zip(tasks, ids, strict=False))
        ]
        ends = await asyncio.gather(*links, return_exceptions=True)
        assert sorted(type(end).__name__ for end in ends) == ["Invalid", *["Task"] * (len(ids) - 1)]


async def test_a_workspace_that_cannot_be_read_is_flagged_in_the_counts(store):
    await store.commit([Workspace("bad", "service", "box", 0, 0)])
    await run_sql(store, "UPDATE workspace_records SET body = '{'")
    with pytest.raises(UnreadableRecord):
        await store.get(Workspace, "bad")
    assert [(each.attention, each.count) for each in await store.tally()] == [("unreadable", 1)]
