"""Workspaces that need each other."""

import pytest

from idleness import Cause, Phase, Policy, Presence, Reason, RuntimeFailure, State
from idleness.durations import DAY, HOUR, MINUTE, SECOND
from idleness.errors import StillAsleep
from idleness.testing import FakeRuntime
from tests.core.engine import Engine
from tests.core.world import T, World

AWAKE, ASLEEP = [State.AWAKE] * 2, [State.ASLEEP] * 2


@pytest.fixture
async def shop():
    async with World() as world:
        for id in "app", "db":
            await world.add(id, group="shop")
        yield world


@pytest.fixture
async def composed():
    engine = Engine()
    async with World(runtimes=engine) as world:
        world.runtime = engine
        await world.start()
        for id in "app", "db":
            engine.put(id, group="shop")
            await world.clock.advance(SECOND)
            await world.add(id)
        yield world


async def states(world):
    return [await world.state(id) for id in ("app", "db")]


async def test_none_sleeps_under_anothers_turn_and_all_sleep_one_idle_interval_after_it(shop):
    await shop.add("alone")
    await shop.add("elsewhere", group="blog")
    await shop.start()
    await shop.report("prompting", "app")
    await shop.clock.advance(2 * T)
    [blocker] = (await shop.controller.verdict("db")).blockers
    assert (blocker.reason, blocker.id, blocker.because) == (Reason.GROUP_ACTIVE, "app", Reason.TURN_ACTIVE)
    assert (await shop.get("db")).reason is Reason.GROUP_ACTIVE
    assert [await shop.state(id) for id in ("alone", "elsewhere")] == ASLEEP

    await shop.report("idle", "app")
    await shop.clock.advance(T - SECOND)
    assert (await states(shop), await shop.reason("db")) == (AWAKE, Reason.IDLE_INTERVAL_PENDING)
    await shop.clock.advance(2 * SECOND)
    assert await states(shop) == ASLEEP
    calls = len(shop.runtime.calls)
    await shop.clock.advance(DAY)
    assert len(shop.runtime.calls) == calls


@pytest.mark.parametrize("step", [None, "snapshot", "verify"])
async def test_each_gate_sees_another_members_work(shop, step):
    if step:
        pause, sleep = await shop.sleep_until(step, "db")
    await shop.report("prompting", "app")
    if step:
        pause.resume()
    run = await (sleep if step else shop.controller.sleep("db"))
    gate = {None: "before_sleep", "snapshot": "after_snapshot", "verify": "at_stop"}[step]
    assert (run.phase, run.reason, run.receipts[-1].action) == (Phase.ABORTED, Reason.GROUP_ACTIVE, gate)


async def test_work_between_the_last_gates_read_and_its_write_still_prevents_the_stop(shop):
    commit = shop.store.commit

    async def overtaken(put, delete):
        if any(getattr(each, "state", None) is State.STOPPING for each in put):
            shop.store.commit = commit
            await shop.report("prompting", "app")
        await commit(put, delete)

    shop.store.commit = overtaken
    run = await shop.controller.sleep("db")
    assert (run.reason, "stop" in shop.runtime.steps) == (Reason.GROUP_ACTIVE, False)


async def test_work_that_crosses_anothers_stop_wakes_it_again(shop):
    await shop.start()
    pause, _ = await shop.sleep_until("stop", "db")
    await shop.report("prompting", "app")
    await shop.clock.advance(SECOND)
    pause.resume()
    await shop.clock.advance(SECOND)
    assert (await states(shop), shop.runtime.steps[-2:]) == (AWAKE, ["stop", "wake"])


async def test_a_forced_sleep_goes_ahead(shop):
    await shop.report("prompting", "app")
    assert (await shop.controller.sleep("db", force=True)).phase is Phase.COMPLETED


async def test_a_member_that_nothing_reports_on_holds_the_others(shop):
    await shop.workspaces.register("silent", group="shop")
    await shop.sweep_after(HOUR)
    [blocker] = (await shop.controller.verdict("db")).blockers
    assert (await states(shop), blocker.because) == (AWAKE, Reason.TURN_UNKNOWN)


async def test_a_silent_member_that_can_be_looked_into_sleeps_with_one_that_reports():
    runtime = FakeRuntime()
    runtime.enter = runtime.verify
    async with World(runtimes=runtime) as world:
        for id in "app", "db":
            await world.workspaces.register(id, group="shop")
        await world.start()
        await world.clock.advance(2 * T)
        assert await states(world) == AWAKE  # Either may be an agent that is at work.

        await world.add("app")
        await world.report("prompting", "app")
        await world.clock.advance(T)
        assert await world.reason("db") is Reason.GROUP_ACTIVE
        await world.report("idle", "app")
        for _ in range(32):  # No write puts its sleep off, such as that of a look.
            await world.workspaces.register("db")
            await world.clock.advance(30 * SECOND)
        assert await states(world) == ASLEEP


async def test_an_empty_name_leaves_the_group_and_a_repeat_without_one_does_not(shop):
    await shop.report("prompting", "app")
    await shop.workspaces.register("db")
    await shop.sweep_after(T)
    assert await shop.state("db") is State.AWAKE
    await shop.workspaces.register("db", group="")
    await shop.sweep_after(0)
    assert await shop.state("db") is State.ASLEEP


@pytest.mark.parametrize("how", ["request", "prompt", "visit", "alarm"])
async def test_any_wake_of_one_wakes_them_all_even_after_a_restart(shop, how):
    await shop.sweep_after(T)
    assert await states(shop) == ASLEEP
    await {
        "request": lambda: shop.controller.request_wake("app"),
        "prompt": lambda: shop.report("prompting", "app"),
        "visit": lambda: shop.workspaces.visit("app"),
        "alarm": lambda: shop.controller.alarms.set("app", "a", shop.clock.now()),
    }[how]()
    shop.configure()
    await shop.start()
    await shop.clock.advance(SECOND)
    [run] = await shop.controller.runs("db", limit=1)
    assert (await states(shop), run.trigger) == (AWAKE, "group")


async def test_a_wake_needs_no_scheduler(shop):
    await shop.sweep_after(T)
    await shop.controller.wake("app")
    assert await states(shop) == AWAKE


async def test_a_member_that_is_still_waking_holds_the_others(shop):
    shop.configure(Policy(idle_after="5s"))
    await shop.sweep_after(T)
    pause = shop.runtime.pause("wake")
    await shop.controller.request_wake("app")
    await shop.start()
    await pause.reached()
    await shop.clock.advance(30 * SECOND)
    assert sorted(await states(shop)) == [State.AWAKE, State.WAKING]


async def test_a_member_that_cannot_wake_keeps_the_others_neither_asleep_nor_awake(shop):
    await shop.sweep_after(T)
    wake = shop.runtime.wake

    async def all_but_db(call):
        if call.workspace == "db":
            raise RuntimeFailure(cause=Cause.CRASHING)
        await wake(call)

    shop.runtime.wake = all_but_db
    await shop.start()
    assert (await shop.controller.wake("app")).woken
    await shop.clock.advance(T + MINUTE)
    assert await states(shop) == [State.ASLEEP, State.WAKING]
    shop.runtime.wake = wake
    await shop.clock.advance(2 * MINUTE)
    assert await states(shop) == [State.ASLEEP, State.AWAKE]


async def test_two_that_cannot_wake_do_not_call_on_each_other_for_ever(shop):
    await shop.sweep_after(T)
    shop.runtime.fail("wake", StillAsleep(), times=100)
    await shop.start()
    await shop.controller.request_wake("app")
    await shop.clock.advance(HOUR)
    assert shop.runtime.steps.count("wake") == 2


async def test_work_leaves_alone_a_member_that_a_person_stopped_but_a_wake_does_not(composed):
    composed.runtime.put("db", Presence.STOPPED, group="shop")
    await composed.clock.advance(SECOND)
    await composed.report("prompting", "app")
    await composed.clock.advance(MINUTE)
    assert await states(composed) == [State.AWAKE, State.ASLEEP]
    await composed.controller.request_wake("app")
    await composed.clock.advance(SECOND)
    assert await states(composed) == AWAKE


async def test_a_member_that_is_missing_holds_nobody(composed):
    await composed.report("prompting", "app")
    composed.runtime.remove("app")
    await composed.clock.advance(T + MINUTE)
    assert await composed.state("db") is State.ASLEEP


@pytest.mark.parametrize(("label", "group"), [(None, "given"), ("shop", "shop"), ("", None)])
async def test_a_label_comes_before_the_registration(composed, label, group):
    await composed.workspaces.register("db", group="given")
    composed.runtime.put("db", group=label)
    await composed.clock.advance(SECOND)
    assert (await composed.get("db")).group_name == group
