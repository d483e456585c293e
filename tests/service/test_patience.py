"""What an engine does by itself, or somebody does to it, while we are busy with the same workspace."""

import pytest

from idleness import Cause, Presence, RuntimeFailure, SleepController, State
from idleness.durations import MINUTE, SECOND
from idleness_adapters.fleet.local import LocalFleet
from tests.core.engine import Engine
from tests.service.served import Served


@pytest.fixture
async def world(tmp_path):
    engine = Engine()
    async with Served(tmp_path, runtimes=engine) as world:
        world.engine, world.fleet = engine, LocalFleet(world.controller, world.home)
        engine.put("w")
        await world.start()
        await world.add("w")
        await world.clock.advance(SECOND)
        yield world


@pytest.mark.parametrize("presence", [Presence.FROZEN, Presence.STOPPED])
async def test_late_word_of_a_turns_end_undoes_no_pause_or_stop_but_a_new_turn_does(world, presence):
    await world.report("prompting", promptStartedAt=1)
    world.engine.put("w", presence)
    await world.clock.advance(SECOND)
    await world.report("idle", promptStartedAt=2)
    await world.clock.advance(MINUTE)
    assert await world.state() is State.ASLEEP
    assert (await world.report("prompting", promptStartedAt=3)).too_late


async def prompted(world, cause):
    async def fail(call):
        raise RuntimeFailure(cause=cause)

    await world.controller.sleep("w")
    world.engine.wake = fail
    return world.spawn(world.fleet.try_wake("w"))


async def test_a_prompt_waits_for_a_node_and_the_cause_shows_meanwhile(world):
    waiting = await prompted(world, Cause.UNSCHEDULABLE)
    await world.clock.advance(2 * MINUTE)
    assert (waiting.done(), (await world.view())["cause"]) == (False, "unschedulable")
    del world.engine.wake
    await world.clock.advance(6 * SECOND)
    assert waiting.result() is None


@pytest.mark.parametrize(("cause", "after"), [(Cause.CRASHING, 5 * MINUTE), (Cause.VOLUME_LOST, SECOND)])
async def test_a_prompt_fails_at_its_limit_or_at_once_if_waiting_cannot_help(world, cause, after):
    waiting = await prompted(world, cause)
    await world.clock.advance(after)
    assert waiting.result().reason == cause


async def test_a_wake_waits_for_a_sleep_whose_first_look_is_slow(world):
    class SlowToLook:
        async def look(self, workspace, run=""):
            await world.clock.sleep(MINUTE)  # As when the kit is being copied.

    world.engine.attach = world.engine.enter = world.engine.verify
    world.controller.attend(SlowToLook())
    world.engine.put("new")
    await world.clock.advance(2 * SECOND)
    sleeping = world.spawn(world.controller.sleep("new"))
    await world.clock.advance(SECOND)
    waking = world.spawn(world.fleet.try_wake("new"))
    await world.clock.advance(2 * MINUTE)
    assert (sleeping.result().reason, waking.result()) == ("wake_owed", None)


async def asked_from_outside(world):
    await world.kill(world.tasks.pop())
    outsider = SleepController(world.store, owner="", clock=world.clock)
    asking = world.spawn(LocalFleet(outsider, world.home).sleep("w"))
    await world.clock.advance(1)
    return asking


async def test_a_sleep_is_told_as_done_though_its_owner_exits_at_once(world):
    asking = await asked_from_outside(world)
    await world.start()
    await world.clock.advance(1)
    await world.controller.admin.retire("w")
    await world.clock.advance(SECOND)
    assert asking.result().phase == "completed"


async def test_an_owner_that_exits_before_the_sleep_is_said_to_have_ended(world):
    asking = await asked_from_outside(world)
    await world.controller.admin.retire("w")
    await world.clock.advance(SECOND)
    assert "has ended" in str(asking.exception())
