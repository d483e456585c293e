"""Child tasks, and durable waits on them."""

import asyncio

import anyio
import pytest

from idleness import Invalid, Policy, Refused, Task, TaskStatus, Wait
from idleness.durations import DAY, HOUR, MINUTE
from tests.core.world import T, World

WAITING = Policy(sleep_while_waiting=True)


@pytest.fixture
async def world():
    """The workspace `w` runs the task `parent`, which has the children `a` and `b`."""
    async with World() as world:
        await world.add("w", task="parent")
        await put(world, "parent", "in_progress")
        for child in "ab":
            await put(world, child, "in_progress", "parent")
        yield world


def put(world, *task):
    return world.controller.tasks.put(*task)


def wait(world, tasks="ab", key="k", **terms):
    return world.controller.tasks.wait("w", "s", key, list(tasks), **terms)


async def asleep_waiting(world, **terms):
    world.configure(WAITING)
    waiting = await wait(world, **terms)
    await world.sweep_after(T)
    assert await world.state() == "asleep"
    return waiting


def told(world):
    return [(wait.outcome, dict(wait.ended)) for wait in world.runtime.notified]


class HostTasks:
    def __init__(self):
        self.status, self.trouble = TaskStatus.IN_PROGRESS, None

    async def task(self, id):
        if self.trouble:
            await self.trouble()
        return Task(id, TaskStatus.IN_PROGRESS if id == "parent" else self.status)

    async def children(self, id):
        return [await self.task("a")]


@pytest.mark.parametrize("status", TaskStatus)
async def test_only_an_active_child_keeps_its_parent_awake_and_is_named(world, status):
    await put(world, "a", "completed")
    await put(world, "b", status)
    await world.sweep_after(2 * T)
    active = status in ("ready", "queued", "delegated", "in_progress", "awaiting_followup")
    assert await world.state() == ("awake" if active else "asleep")
    assert [blocker.id for blocker in (await world.controller.verdict("w")).blockers] == ["b"] * active


async def test_the_last_childs_end_starts_a_full_interval(world):
    await put(world, "a", "completed")
    await world.sweep_after(HOUR)
    await put(world, "b", "failed")
    await world.sweep_after(T - 1)
    assert await world.state() == "awake"
    await world.sweep_after(1)
    assert await world.state() == "asleep"


@pytest.mark.parametrize(
    ("status", "state"), [("completed", "asleep"), ("failed", "asleep"), ("cancelled", "awake")]
)
async def test_a_task_that_completes_or_fails_sleeps_at_once_with_a_snapshot(world, status, state):
    await world.add("child", task="a")
    await put(world, "a", status)
    await world.sweep_after(1)
    assert await world.state("child") == state
    assert bool((await world.get("child")).sleep.snapshot) == (state == "asleep")


async def test_a_completed_task_stays_awake_while_its_answer_streams(world):
    await world.add("child", task="a")
    await world.report("prompting", id="child")
    await world.clock.advance(HOUR)
    await put(world, "a", "completed")
    await world.sweep_after(T - 1)
    assert await world.state("child") == "awake"
    await world.sweep_after(1)
    assert (await world.controller.runs("child"))[0].reason == "completed_prompt_stale"


@pytest.mark.parametrize("step", ["snapshot", "verify"])
async def test_a_child_that_comes_and_goes_between_two_gates_aborts_the_sleep(world, step):
    await world.add("other", task="t")
    pause, sleep = await world.sleep_until(step, "other")
    await put(world, "brief", "queued", "t")
    await put(world, "brief", "completed")
    pause.resume()
    assert (await sleep).reason == "work_since_first_gate"


@pytest.mark.parametrize("parent", ["parent", "a"])
async def test_tasks_cannot_keep_each_other_awake(world, parent):
    with pytest.raises(Invalid, match="own ancestor"):
        await put(world, "parent", "in_progress", parent)


async def test_by_default_a_waiting_parent_stays_awake_and_is_told(world):
    await wait(world)
    await world.sweep_after(2 * T)
    assert {each.source for each in (await world.controller.verdict("w")).blockers} == {"child_task", "wait"}
    await put(world, "a", "completed")
    await put(world, "b", "failed")
    await world.sweep_after(1)
    assert world.runtime.steps == ["notify"]
    assert told(world) == [("satisfied", {"a": "completed", "b": "failed"})]


async def test_a_child_that_no_wait_covers_holds_even_when_waiting_may_sleep(world):
    world.configure(WAITING)
    await wait(world, "a")
    await world.sweep_after(2 * T)
    assert [each.id for each in (await world.controller.verdict("w")).blockers] == ["b"]


@pytest.mark.parametrize(("condition", "after_one"), [("any", "awake"), ("all", "asleep")])
async def test_a_resolution_wakes_the_parent_and_tells_it_once(world, condition, after_one):
    waiting = await asleep_waiting(world, condition=condition)
    await put(world, "a", "completed")
    await world.sweep_after(1)
    assert await world.state() == after_one
    await put(world, "b", "completed")
    await world.sweep_after(1)
    await world.sweep_after(MINUTE)
    assert world.runtime.steps[3:] == ["wake", "notify"]
    assert [each.id for each in world.runtime.notified] == [waiting.id]


@pytest.mark.parametrize("route", ["completed", "failed", "cancelled", "deleted"])
@pytest.mark.parametrize("when", ["before", "after", "at once"])
async def test_a_child_that_ends_by_any_route_at_any_time_resolves_the_wait_once(world, route, when):
    await world.add("child", task="a")
    end = world.controller.admin.delete("child") if route == "deleted" else put(world, "a", route)
    steps = [end, wait(world, "a")]
    if when == "at once":
        await asyncio.gather(*steps)
    else:
        for step in steps if when == "before" else reversed(steps):
            await step
    await world.sweep_after(1)
    await world.sweep_after(2 * DAY)
    assert told(world) == [("satisfied", {"a": "cancelled" if route == "deleted" else route})]


async def test_a_wait_ends_at_its_deadline_which_is_a_day_by_default(world):
    await asleep_waiting(world)
    await put(world, "a", "completed")
    await world.sweep_after(DAY - T - 1)
    assert told(world) == []
    await world.sweep_after(1)
    assert (await world.state(), told(world)) == ("awake", [("deadline", {"a": "completed"})])


async def test_a_key_names_one_wait(world):
    first = await wait(world)
    assert (await wait(world, "ba")).id == first.id != (await wait(world, key="other")).id
    with pytest.raises(Refused, match="other terms"):
        await wait(world, "a")


@pytest.mark.parametrize("tasks", [[], ["a", "nobody"]])
async def test_a_wait_that_could_never_resolve_is_refused_whole(world, tasks):
    with pytest.raises(Invalid, match="tasks"):
        await wait(world, tasks)
    assert await world.controller.tasks.waits("w") == []


async def test_a_wake_up_is_retried_under_one_id_across_a_kill_and_holds_until_delivered(world):
    waiting = await asleep_waiting(world)
    for child in "ab":
        await put(world, child, "completed")
    pause = world.runtime.pause("notify")
    sweep = world.spawn(world.controller.sweep())
    await pause.reached()
    await world.kill(sweep)
    world.runtime.fail("notify")
    await world.sweep_after(2 * T)
    assert [each.source for each in (await world.controller.verdict("w")).blockers] == ["wake_up"]
    await world.sweep_after(MINUTE)
    assert [each.id for each in world.runtime.notified] == [waiting.id]
    assert await world.reason() == "idle_interval_pending"


@pytest.mark.parametrize("end", ["task", "session", "workspace"])
async def test_a_parent_that_has_ended_cancels_its_waits(world, end):
    waiting = await asleep_waiting(world)
    await {
        "task": lambda: put(world, "parent", "cancelled"),
        "session": lambda: world.workspaces.close_session("w", "s"),
        "workspace": lambda: world.controller.admin.delete("w"),
    }[end]()
    for child in "ab":
        await put(world, child, "completed")
    await world.sweep_after(2 * DAY)
    assert (await world.store.get(Wait, waiting.id)).outcome == "cancelled"
    assert world.runtime.steps[3:] == []


async def test_a_long_lived_child_does_not_collect_waits_that_are_over(world):
    for number in range(5):
        await wait(world, "a", key=str(number), deadline=world.clock.now() + 1)
        await world.sweep_after(1)
    assert len(world.runtime.notified) == 5
    assert len((await world.controller.tasks.get("a")).wait_ids) <= 1


@pytest.mark.parametrize("trouble", [lambda: 1 / 0, anyio.sleep_forever], ids=["fails", "hangs"])
async def test_a_hosts_lookup_that_fails_or_hangs_is_inconclusive(world, trouble):
    host = HostTasks()
    host.status, host.trouble = TaskStatus.COMPLETED, trouble
    sleep = world.spawn(world.configure(lookup=host).sleep("w"))
    await world.clock.advance("5s")
    assert ((await sleep).reason, world.runtime.steps) == ("child_work_unknown", [])
    host.trouble = None
    assert (await world.controller.sleep("w")).phase == "completed"


async def test_a_hosts_child_that_starts_in_mid_sleep_aborts_it(world):
    host = HostTasks()
    host.status = TaskStatus.DRAFT
    world.configure(lookup=host)
    pause, sleep = await world.sleep_until("verify")
    host.status = TaskStatus.QUEUED
    pause.resume()
    assert ((await sleep).reason, await world.state()) == ("child_work_active", "awake")


async def test_a_wait_on_a_hosts_child_resolves_by_asking_again(world):
    host = world.options["lookup"] = HostTasks()
    await asleep_waiting(world, tasks="a")
    host.status = TaskStatus.FAILED
    await world.sweep_after(MINUTE)
    assert (await world.state(), told(world)) == ("awake", [("satisfied", {"a": "failed"})])


async def test_of_two_tasks_that_are_made_each_others_parent_at_once_one_is_refused(world):
    put = world.controller.tasks.put
    ends = await asyncio.gather(put("a", "queued", "b"), put("b", "queued", "a"), return_exceptions=True)
    assert sorted(type(end).__name__ for end in ends) == ["Invalid", "Task"]


async def test_many_tasks_can_join_one_tree_at_once(world):
    put = world.controller.tasks.put
    for number in range(150):
        await put(f"branch{number}", "queued", "root")
    leaves = await asyncio.gather(*(put(f"leaf{n}", "queued", f"branch{n}") for n in range(150)))
    assert [leaf.parent_id for leaf in leaves] == [f"branch{n}" for n in range(150)]
