"""Deleting a workspace archives its runs."""

import asyncio

import pytest

from idleness import NotFound, Refused, Retention, SleepRefused
from idleness.durations import DAY, HOUR, MINUTE
from idleness.records.queries import INDEXED, Query
from idleness.signals import TurnStarted
from tests.core.world import T


async def everything(world):
    return [await world.store.find(Query(kind)) for kind in INDEXED]


async def archive(world, id="w", limit=None):
    return await world.controller.runs(id, archived=True, limit=limit)


async def some_runs(world, count):
    ids = []
    for _ in range(count):
        world.clock.jump(1)
        ids.insert(0, (await world.controller.admin.retry("w")).id)
    return ids


@pytest.mark.parametrize(
    ("settings", "kept"),
    [({}, 50), ({"archive_runs": 3}, 3), ({"archive_runs": 0}, 0), ({"archive_runs": "unlimited"}, 60)],
)
async def test_the_newest_runs_are_archived_and_the_rest_go(world, settings, kept):
    world.configure(retention=Retention(**settings))
    newest_first = await some_runs(world, 60)
    assert await world.controller.admin.delete("w") == kept
    assert [run.id for run in await archive(world)] == newest_first[:kept]
    assert [run.id for run in await archive(world, limit=2)] == newest_first[:kept][:2]
    assert await world.controller.runs(limit=None) == []


async def test_newest_goes_by_a_runs_end_and_not_its_start(world):
    world.configure(retention=Retention(archive_runs=1))
    pause, sleep = await world.sleep_until("snapshot")
    await some_runs(world, 1)
    world.clock.jump(1)
    pause.resume()
    await sleep
    await world.controller.admin.delete("w")
    assert [run.kind for run in await archive(world)] == ["sleep"]


@pytest.mark.parametrize(("name", "shown"), [("Billing API", "Billing API"), (None, "w")])
async def test_the_archive_has_the_receipts_the_deletion_time_and_the_display_name(world, name, shown):
    await world.workspaces.register("w", name=name)
    run = await world.controller.sleep("w")
    world.clock.jump(HOUR)
    await world.controller.admin.delete("w")
    (kept,) = await archive(world)
    assert (kept.receipts, kept.archived_at, kept.workspace_name) == (run.receipts, world.clock.now(), shown)


@pytest.mark.parametrize("step", ["queued", "snapshot", "verify", "stop"])
async def test_a_delete_under_an_unfinished_run_is_refused_and_changes_nothing(world, step):
    if step == "queued":
        await world.controller.request_sleep("w")
    else:
        pause, sleep = await world.sleep_until(step)
        await world.clock.advance(MINUTE)
    before, (run,) = await everything(world), await world.controller.runs("w")
    with pytest.raises(Refused, match=run.id):
        await world.controller.admin.delete("w")
    assert await everything(world) == before
    if step == "queued":
        await world.controller.sweep()
    else:
        pause.resume()
        await sleep
    assert await world.controller.admin.delete("w") == 1


async def test_a_run_that_is_admitted_just_before_the_delete_commits_refuses_it(world):
    replica, commit = world.controller, world.store.commit
    pause = world.runtime.pause("snapshot")

    async def admit_first(put, delete=()):
        world.store.commit = commit
        world.spawn(replica.sleep("w"))
        await pause.reached()
        await commit(put, delete)

    world.store.commit = admit_first
    with pytest.raises(Refused, match="has not finished"):
        await world.configure().admin.delete("w")
    assert (await world.state(), await archive(world)) == ("preparing", [])


async def test_however_a_delete_and_a_sleep_interleave_no_run_is_left_without_its_workspace(world):
    outcomes = set()
    for head_start in range(-8, 9):
        await world.add(id := f"w{head_start}")

        async def after(turns, act, id=id):
            for _ in range(turns):
                await asyncio.sleep(0)
            try:
                await act(id)
            except (Refused, SleepRefused, NotFound):
                return False
            return True

        acts = after(head_start, world.controller.sleep), after(-head_start, world.configure().admin.delete)
        slept, deleted = await asyncio.gather(*acts)
        outcomes.add((slept, deleted))
        assert len(await world.controller.runs(id)) == (id in world.runtime.stopped) == slept
    assert outcomes == {(True, False), (False, True)}


@pytest.mark.parametrize("step", ["queued", "snapshot", "stop"])
async def test_a_run_whose_owner_is_dead_is_settled_and_archived(world, step):
    if step == "queued":
        await world.controller.request_sleep("w")
    else:
        await world.kill((await world.sleep_until(step))[1])
    await world.clock.advance("30s")
    await world.controller.admin.delete("w")
    assert [(run.phase, run.failure.category) for run in await archive(world)] == [("failed", "owner_lost")]


async def test_a_deleted_workspace_is_never_due_or_listed_again(world):
    await world.add("kept")
    await world.controller.sleep("w")
    await world.controller.wake("w")
    await world.controller.admin.delete("w")
    world.runtime.calls.clear()
    await world.sweep_after(DAY)
    assert {call.workspace for _, call in world.runtime.calls} == {"kept"}
    assert [each.id for each in await world.workspaces.page()] == ["kept"]
    assert {run.workspace_id for run in await world.controller.runs()} == {"kept", None}
    assert sum((await world.controller.summary()).states.values()) == 1


@pytest.mark.parametrize(
    "callback",
    [
        lambda world: world.report("prompting"),
        lambda world: world.observe(TurnStarted()),
        lambda world: world.workspaces.hold("w", "k"),
        lambda world: world.workspaces.open_session("w", "s"),
        lambda world: world.controller.tasks.wait("w", "s", "k", ["t"]),
        lambda world: world.controller.request_wake("w"),
        lambda world: world.controller.admin.delete("w"),
    ],
)
async def test_a_late_callback_is_told_that_the_workspace_is_gone_and_revives_nothing(world, callback):
    await world.controller.admin.delete("w")
    with pytest.raises(NotFound, match="no workspace 'w'"):
        await callback(world)
    assert not any(await everything(world))


async def test_a_new_workspace_of_the_same_id_starts_with_no_history(world):
    await world.sweep_after(T)
    await world.controller.admin.delete("w")
    await world.add("w")
    assert (await world.controller.runs("w"), (await world.get()).sleep.snapshot) == ([], None)
    await some_runs(world, 1)
    await world.controller.admin.delete("w")
    assert [run.kind for run in await archive(world)] == ["retry", "sleep"]


async def test_an_owner_that_ends_asleep_keeps_its_last_sleep_in_the_total_and_no_more(world):
    await world.controller.sleep("w")
    await world.clock.advance(HOUR)
    await world.controller.admin.retire("w")
    await world.clock.advance(DAY)
    assert (await world.controller.summary()).slept_for == HOUR
    await world.add("w")
    assert (await world.controller.summary()).slept_for == HOUR
