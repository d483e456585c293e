"""What is foretold of a workspace's sleep is what the scheduler then does."""

import pytest

from idleness import Cause, Degraded, Policy
from idleness.durations import MINUTE
from idleness.records.outlook import Outlook, foresee
from idleness.signals import Opened, TurnStarted
from tests.core.engine import Engine
from tests.core.world import T, World


async def outlook(world):
    controller, workspace = world.controller, await world.get()
    verdict, policy = (
        await controller.judge(workspace),
        controller.policy.overridden(workspace.registration.policy),
    )
    return foresee(workspace, verdict, world.clock.now(), policy, paused=await controller.admin.paused())


def alarm(world, after):
    return world.controller.alarms.set("w", "k", world.clock.now() + after)


def timer(world, after):
    at = world.clock.now() + after
    return world.observe(Opened("timer", "claude_timer", until=at, settles=True, rings_at=at))


async def failures(world, count):
    world.runtime.fail("snapshot", times=count)
    await world.workspaces.register("w", policy=Policy(max_attempts=3, sleep_mode="stop"))
    await world.clock.advance(T)
    while (await world.get()).sleep_backoff.failures < count:
        await world.clock.advance("1s")


@pytest.fixture
async def world():
    async with World() as world:
        world.configure(Policy(sleep_mode="freeze"))
        await world.add("w")
        await world.start()
        yield world


SLEEPS = {
    "nothing": lambda world: world.clock.advance("1m"),
    "a back-off": lambda world: failures(world, 2),
    "a later alarm": lambda world: alarm(world, T + MINUTE),
    "a far timer": lambda world: timer(world, 3 * T),
}
STAYS = {
    ("paused",): lambda world: world.controller.admin.pause(),
    ("observing",): lambda world: world.workspaces.register("w", policy=Policy(observe=True)),
    ("gave_up",): lambda world: failures(world, 3),
    ("alarm",): lambda world: alarm(world, T - MINUTE),
    ("timer",): lambda world: timer(world, T + 5 * MINUTE),
    (): lambda world: world.observe(TurnStarted()),
}


@pytest.mark.parametrize("story", SLEEPS)
async def test_it_sleeps_at_the_very_time_foretold(world, story):
    await SLEEPS[story](world)
    await world.clock.advance((await outlook(world)).sleeps_at - world.clock.now() - 1)
    assert await world.state() == "awake"
    await world.clock.advance(1)
    assert await world.state() == "asleep"


@pytest.mark.parametrize("hindrances", STAYS, ids=str)
async def test_no_time_is_foretold_for_a_sleep_that_will_not_come(world, hindrances):
    await STAYS[hindrances](world)
    assert await outlook(world) == Outlook(hindrances)
    await world.clock.advance(T + MINUTE)
    assert (await world.get()).totals.sleeps == 0


async def test_a_freeze_becomes_a_stop_at_the_time_foretold_unless_sleeps_are_paused(world):
    await world.clock.advance(T)
    await world.controller.admin.pause()
    assert (await outlook(world)).stops_at is None
    await world.controller.admin.pause(False)
    await world.clock.advance((await outlook(world)).stops_at - world.clock.now() - 1)
    assert world.runtime.stopped == set()
    await world.clock.advance(1)
    assert world.runtime.stopped == {"w"}


async def test_a_hazard_is_named_and_no_retry_is_asked_for_because_mending_it_is_enough():
    async with World(runtimes=(engine := Engine())) as world:
        engine.put("w", hazard=Cause.NO_VOLUME)
        engine.fail("verify", Degraded(cause=Cause.NO_VOLUME), times=9)
        await world.start()
        await world.add("w")
        await world.clock.advance("1h")
        assert (await world.get()).attention == "sleep_failing"
        assert await outlook(world) == Outlook(("hazard",))
