"""How deeply a workspace sleeps, and what wakes it at a set time."""

import pytest

from idleness import Busy, Depth, Invalid, NotFound, Phase, Policy, Presence, Reason, State
from idleness.decisions.depth import DepthChoice, DepthReason
from idleness.durations import DAY, HOUR, MINUTE, SECOND
from idleness.losses import Loss
from idleness.records.runs import Action, Kind, Trigger
from idleness.signals import Opened, TurnStarted
from tests.core.world import T, World

FREEZE = Policy(sleep_mode="freeze")


@pytest.fixture
async def world():
    async with World() as world:
        world.configure(FREEZE)
        await world.add("w")
        await world.start()
        yield world


async def set_timer(world, after):
    at = world.clock.now() + after
    await world.observe(Opened("timer", "claude_timer", until=at, settles=True, rings_at=at))


async def test_a_freeze_passes_the_three_gates_and_takes_no_snapshot(world):
    await world.controller.sleep("w", force=False)
    [run] = await world.controller.runs("w")
    assert [each.action for each in run.receipts] == ["before_sleep", "after_snapshot", "at_stop", "freeze"]
    assert (run.depth, run.receipts[-1].choice.ground) == (Depth.FROZEN, DepthReason.SLEEP_MODE)
    assert (await world.state(), world.runtime.steps) == (State.ASLEEP, ["freeze"])


async def test_a_thaw_is_never_given_an_older_snapshot(world):
    await world.workspaces.register("w", policy=Policy(sleep_mode="stop"))
    await world.controller.sleep("w")
    await world.controller.wake("w")
    await world.workspaces.register("w", policy=FREEZE)
    await world.controller.sleep("w")
    await world.controller.wake("w")
    wakes = [call for step, call in world.runtime.calls if step == "wake"]
    assert [(call.frozen, bool(call.snapshot)) for call in wakes] == [(False, True), (True, False)]


async def test_work_at_the_freeze_thaws_it_and_a_busy_runtime_leaves_it_awake(world):
    pause, sleep = await world.sleep_until("freeze")
    assert (await world.report("prompting")).too_late
    pause.resume()
    await sleep
    assert (await world.state(), world.runtime.frozen) == (State.AWAKE, set())
    await world.report("idle")
    world.runtime.fail("freeze", Busy())
    assert (await world.controller.sleep("w")).phase is Phase.ABORTED
    assert not (await world.get()).frozen


async def test_a_takeover_finishes_a_freeze_as_a_freeze(world):
    await world.kill(world.tasks[0])
    world.configure(FREEZE)
    await world.kill((await world.sleep_until("freeze"))[1])  # Its successor's mode is `auto`.
    await world.sweep_after("1m")
    assert (world.runtime.steps, (await world.get()).frozen) == (["freeze", "freeze"], True)


async def test_after_max_frozen_it_is_stopped_with_its_snapshot_and_no_new_idle_interval(world):
    await world.clock.advance(T + DAY - SECOND)
    assert world.runtime.steps == ["freeze"]
    await world.clock.advance(2 * SECOND)
    assert world.runtime.steps == ["freeze", "wake", "snapshot", "verify", "stop"]
    stop, thaw, _ = await world.controller.runs("w")
    assert (thaw.trigger, stop.choice.ground) == (Trigger.MAX_FROZEN, DepthReason.MAX_FROZEN)


async def test_work_in_that_thaw_makes_the_next_sleep_a_freeze_again(world):
    pause = world.runtime.pause("wake")
    await world.clock.advance(T + DAY + SECOND)
    await world.controller.request_wake("w")
    pause.resume()
    await world.clock.advance(T - SECOND)
    assert await world.state() is State.AWAKE
    await world.clock.advance(2 * SECOND)
    assert world.runtime.steps == ["freeze", "wake", "freeze"]


async def test_a_paused_fleet_stays_frozen(world):
    await world.clock.advance(T + SECOND)
    await world.controller.admin.pause()
    await world.clock.advance(DAY + HOUR)
    assert world.runtime.steps == ["freeze"]
    await world.controller.admin.pause(False)
    await world.clock.advance(2 * MINUTE)
    assert world.runtime.stopped == {"w"}


async def test_max_awake_counts_the_time_frozen(world):
    await world.workspaces.register("w", policy=Policy(max_awake="2h"))
    await world.clock.advance(2 * HOUR + SECOND)
    assert world.runtime.steps == ["freeze", "wake", "snapshot", "verify", "stop"]


async def test_a_conversation_that_cannot_be_reopened_is_frozen_and_never_stopped(world):
    await world.clock.advance(T - MINUTE)
    await world.report(cannot_reopen=True)
    await world.clock.advance(3 * DAY)
    assert (world.runtime.steps, (await world.get()).sleep.choice.losses) == (
        ["freeze"],
        (Loss.CONVERSATION,),
    )


async def test_a_hung_turn_is_stopped_because_a_freeze_would_never_answer_it(world):
    await world.observe(TurnStarted())
    await world.clock.advance(2 * HOUR + SECOND)
    assert (await world.get()).sleep.choice == DepthChoice(Depth.STOPPED, DepthReason.OPEN_TURN)


async def test_it_sleeps_through_a_timer_beyond_max_work_and_is_awake_in_time(world):
    await set_timer(world, 30 * HOUR)
    await world.clock.advance(30 * HOUR - 11 * SECOND)
    assert world.runtime.steps == ["freeze"]
    await world.clock.advance(2 * SECOND)
    assert (await world.state(), await world.reason()) == (State.AWAKE, Reason.LEASE_ACTIVE)
    assert (await world.controller.runs("w"))[0].trigger is Trigger.ALARM
    await world.clock.advance(T + MINUTE)
    assert (world.runtime.steps, (await world.controller.runs("w"))[0].lapsed) == (
        ["freeze", "wake", "freeze"],
        (),
    )


async def test_a_timer_that_is_near_holds(world):
    await set_timer(world, 2 * T - SECOND)
    await world.clock.advance(2 * T)
    assert world.runtime.steps == []


async def test_under_stop_a_timer_holds_to_max_work_and_its_loss_is_recorded(world):
    await world.workspaces.register("w", policy=Policy(sleep_mode="stop"))
    await set_timer(world, 30 * HOUR)
    await world.clock.advance(8 * HOUR - SECOND)
    assert world.runtime.steps == []
    await world.clock.advance(2 * SECOND)
    [run] = await world.controller.runs("w")
    assert (run.choice.losses, run.lapsed[0].source) == ((Loss.TIMER,), "claude_timer")


async def test_a_frozen_workspace_that_is_found_stopped_has_lost_its_timer(world):
    presence = Presence.RUNNING

    async def inspect(call):
        return presence

    world.runtime.inspect = inspect
    await set_timer(world, 2 * HOUR)
    await world.clock.advance(HOUR)
    presence = Presence.STOPPED
    await world.controller.admin.retry("w")
    await world.clock.advance(2 * HOUR)
    assert ((await world.get()).frozen, world.runtime.steps) == (False, ["freeze"])


@pytest.mark.parametrize("mode", ["stop", "freeze"])
async def test_an_alarm_wakes_it_once_for_a_whole_idle_interval(world, mode):
    await world.workspaces.register("w", policy=Policy(sleep_mode=mode))
    await world.controller.alarms.set("w", "standup", world.clock.now() + 5 * HOUR)
    await world.clock.advance(5 * HOUR - SECOND)
    assert await world.state() is State.ASLEEP
    await world.clock.advance(T)
    assert (await world.state(), (await world.get()).reminders.alarms) == (State.AWAKE, {})
    await world.clock.advance(5 * HOUR)
    assert world.runtime.steps.count("wake") == 1


async def test_alarms_that_were_missed_in_an_outage_ring_once_afterwards(world):
    for hours in 1, 2, 9:
        await world.controller.alarms.set("w", f"in-{hours}", world.clock.now() + hours * HOUR)
    await world.clock.advance(T + SECOND)
    await world.kill(world.tasks[0])
    await world.clock.advance(5 * HOUR)
    await world.start()
    await world.clock.advance(SECOND)
    assert (world.runtime.steps.count("wake"), [*(await world.get()).reminders.alarms]) == (1, ["in-9"])


@pytest.mark.parametrize("step", ["snapshot", "stop"])
async def test_an_alarm_in_mid_sleep_leaves_it_awake(world, step):
    await world.workspaces.register("w", policy=Policy(sleep_mode="stop"))
    await world.controller.alarms.set("w", "k", world.clock.now() + SECOND)
    pause, sleep = await world.sleep_until(step)
    await world.clock.advance(2 * SECOND)
    pause.resume()
    await sleep
    assert (await world.state(), world.runtime.stopped) == (State.AWAKE, set())


async def test_an_alarm_can_be_moved_and_cancelled_and_is_no_work(world):
    alarms, now = world.controller.alarms, world.clock.now()
    await alarms.set("w", "k", now + HOUR)
    await world.clock.advance(T + SECOND)
    assert (await alarms.set("w", "k", now + 3 * HOUR)).reminders.alarms == {"k": now + 3 * HOUR}
    await world.clock.advance(2 * HOUR)
    await alarms.cancel("w", "k")
    await world.clock.advance(2 * HOUR)
    assert [(run.kind, run.checkpoint) for run in await world.controller.runs("w")] == [
        (Kind.SLEEP, Action.FREEZE)
    ]
    with pytest.raises(NotFound):
        await alarms.cancel("w", "k")
    with pytest.raises(Invalid, match="epoch milliseconds"):
        await alarms.set("w", "k", now * 1000)
