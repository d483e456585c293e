"""What `gc` prunes, and what it must not."""

import asyncio

import pytest

from idleness import Policy, Retention, Run, Saved, State, Task, Wait
from idleness.controller.repository import BATCH
from idleness.durations import DAY
from idleness.records.queries import INDEXED, Query, Snapshot

WEEK, MONTH, YEAR = 7 * DAY, 30 * DAY, 365 * DAY


async def everything(world):
    return [await world.store.find(Query(kind)) for kind in INDEXED]


async def gc_after(world, duration, **options):
    world.clock.jump(duration)
    return {name: each.count for name, each in (await world.controller.gc(**options)).items() if each.count}


async def superseded_snapshot(world):
    first = await world.controller.sleep("w")
    await world.controller.wake("w")
    await world.controller.sleep("w")
    return first.id


async def one_of_each(world):
    """Leave something of each kind to be pruned."""
    await world.controller.tasks.put("child", "completed")
    await world.controller.tasks.wait("w", "s", "key", ["child"])
    await world.controller.sweep()
    world.runtime.fail("verify")
    await world.controller.sleep("w")
    await superseded_snapshot(world)
    for id, end in ("deleted", world.controller.admin.delete), ("proxy", world.controller.admin.retire):
        await world.add(id)
        await world.controller.sleep(id)
        await end(id)


async def test_each_kind_is_pruned_at_its_age_and_not_before(world):
    await one_of_each(world)
    assert await gc_after(world, DAY - 1) == {}
    assert await gc_after(world, 1) == {"events": 5}
    assert await gc_after(world, WEEK - DAY - 1) == {}
    assert await gc_after(world, 1) == {"runs": 6, "snapshots": 2, "tasks": 1, "waits": 1, "workspaces": 1}
    assert await gc_after(world, MONTH - WEEK - 1) == {}
    assert await gc_after(world, 1) == {"archivedRuns": 1, "archivedSnapshots": 1}
    assert await gc_after(world, WEEK) == {"archivedSnapshots": 1}, "the proxy's last"
    assert world.runtime.snapshots == {(await world.get()).sleep.snapshot}
    assert [len(each) for each in await everything(world) if each] == [1, 1, 1], (
        "w, its snapshot, and a total"
    )


async def test_an_archive_is_never_pruned_sooner_than_the_rest(world):
    await one_of_each(world)
    assert await gc_after(world, MONTH, retention=Retention(max_age="60d", event_age="60d")) == {}


async def test_a_dry_run_reports_the_same_and_changes_nothing(world):
    await one_of_each(world)
    await world.add("brief")
    world.clock.jump(1)
    await world.controller.admin.delete("brief")
    world.clock.jump(2 * YEAR)
    before = await everything(world)
    foretold = await world.controller.gc(dry_run=True)
    assert (await everything(world), "discard" in world.runtime.steps) == (before, False)
    assert await world.controller.gc() == foretold
    assert all(each.count and each.bytes for each in foretold.values())


async def test_the_bytes_include_a_snapshots_own(world):
    async def snapshot(call):
        world.runtime.snapshots.add(call.run)
        return Saved(call.run, size=10**9)

    world.runtime.snapshot = snapshot
    await superseded_snapshot(world)
    world.clock.jump(WEEK)
    assert 10**9 < (await world.controller.gc())["snapshots"].bytes < 10**9 + 1000


@pytest.mark.parametrize("trouble", ["fails", "hangs", "is not configured"])
async def test_a_snapshots_reference_is_kept_until_its_discard_succeeds(world, trouble):
    old = await superseded_snapshot(world)
    world.clock.jump(WEEK)
    if trouble == "is not configured":
        world.configure(runtimes={})
    else:
        (world.runtime.fail if trouble == "fails" else world.runtime.pause)("discard")
    gc = world.spawn(world.controller.gc())
    await world.clock.advance("5m")
    assert ((await gc)["snapshots"].count, (await gc)["snapshots"].kept) == (0, 1)
    assert (await world.store.get(Snapshot, old)).reference in world.runtime.snapshots
    world.configure()
    assert await gc_after(world, 0) == {"snapshots": 1}
    assert old not in world.runtime.snapshots


async def test_a_host_with_no_runtime_discards_its_own_snapshots(world):
    old = await superseded_snapshot(world)
    world.configure(runtimes=None)
    assert (await gc_after(world, WEEK, discard=world.runtime.discard))["snapshots"] == 1
    assert old not in world.runtime.snapshots


async def test_a_snapshot_whose_run_was_killed_is_discarded_by_the_runs_id(world):
    await world.kill((await world.sleep_until("snapshot"))[1])
    await world.sweep_after("30s")
    (dead,) = await world.controller.runs("w")
    await gc_after(world, WEEK)
    assert [(call.run, call.snapshot) for step, call in world.runtime.calls if step == "discard"] == [
        (dead.id, None)
    ]


async def test_a_sleeping_workspaces_snapshot_is_never_pruned(world):
    await superseded_snapshot(world)
    assert (await gc_after(world, 10 * YEAR))["snapshots"] == 1
    assert world.runtime.snapshots == {(await world.get()).sleep.snapshot}


@pytest.mark.parametrize("how", ["the same", "an older one", "after deletion"])
async def test_a_snapshot_that_an_operator_puts_back_in_service_is_never_pruned(world, how):
    old = await superseded_snapshot(world)
    used = old if how == "an older one" else (await world.get()).sleep.snapshot
    if how == "after deletion":
        await world.controller.admin.delete("w")
        await world.workspaces.register("w", state=State.ASLEEP, snapshot=used)
    else:
        await world.controller.admin.record_stop("w", used)
    await gc_after(world, YEAR)
    assert world.runtime.snapshots == {used}


@pytest.mark.parametrize("step", ["queued", "verify"])
async def test_what_belongs_to_an_unfinished_run_is_never_pruned(world, step):
    await world.controller.admin.retry("w")
    await (world.controller.request_sleep("w") if step == "queued" else world.sleep_until(step))
    assert await gc_after(world, YEAR) == {"runs": 1}
    assert [run.finished for run in await world.store.find(Query(Run))] == [False]


async def test_a_wait_its_wake_up_and_its_children_stay_until_it_is_delivered(world):
    tasks = world.configure(Policy(sleep_while_waiting=True)).tasks
    await world.add("p", task="parent")
    for child, status in {"a": "completed", "b": "queued", "unrelated": "completed"}.items():
        await tasks.put(child, status, "parent")
    wait = await tasks.wait("p", "s", "key", ["a", "b"], deadline=world.clock.now() + 9 * YEAR)
    assert await gc_after(world, YEAR) == {"tasks": 1}
    await tasks.put("b", "completed")
    assert (await gc_after(world, YEAR)).keys() == {"usageDays"}
    await world.controller.sweep()
    assert [each.id for each in world.runtime.notified] == [wait.id]
    await gc_after(world, WEEK)
    assert await world.store.find(Query(Wait)) == []
    assert [task.id for task in await world.store.find(Query(Task))] == ["parent"]


async def test_a_task_that_a_wait_has_yet_to_hear_from_is_never_pruned(world):
    for task in "awaited", "forgotten":
        await world.workspaces.open_session("w", task, task)
        await world.workspaces.close_session("w", task)
    await world.controller.tasks.wait("w", "s", "key", ["awaited"], deadline=world.clock.now() + YEAR)
    assert await gc_after(world, MONTH) == {"tasks": 1}
    await world.controller.tasks.put("awaited", "completed")
    await world.controller.sweep()
    assert [each.outcome for each in world.runtime.notified] == ["satisfied"]


async def test_an_ended_task_stays_while_a_session_runs_it(world):
    await world.add("child", task="t")
    await world.controller.tasks.put("t", "completed")
    assert await gc_after(world, YEAR) == {}
    await world.workspaces.close_session("child", "s")
    assert await gc_after(world, 0) == {"tasks": 1}


async def test_a_workspace_whose_proxy_comes_back_during_the_gc_is_kept(world):
    await world.controller.admin.retire("w")
    replica, commit = world.controller, world.store.commit

    async def come_back_first(put, delete=()):
        if delete:
            world.store.commit = commit
            await replica.workspaces.register("w")
        await commit(put, delete)

    world.store.commit = come_back_first
    world.configure()
    assert await gc_after(world, WEEK) == {}
    assert await world.state() == "awake"


async def test_pruning_goes_in_batches_and_a_report_does_not_wait_for_its_end(world):
    for _ in range(5 * BATCH):
        await world.controller.admin.retry("w")
    deleted, commit = [], world.store.commit

    async def count(put, delete=()):
        deleted.append(len(delete))
        await commit(put, delete)

    world.store.commit = count
    gc = world.spawn(gc_after(world, WEEK))
    while not any(deleted):
        await asyncio.sleep(0)
    await world.report("prompting")
    assert not gc.done()
    assert (await gc, max(deleted)) == ({"runs": 5 * BATCH}, BATCH)


async def test_two_at_once_prune_everything_and_count_nothing_twice(world):
    await one_of_each(world)
    world.clock.jump(YEAR)
    foretold = await world.controller.gc(dry_run=True)
    one, other = await asyncio.gather(world.controller.gc(), world.configure().gc())
    assert {name: one[name].count + other[name].count for name in one} == {
        name: each.count for name, each in foretold.items()
    }
