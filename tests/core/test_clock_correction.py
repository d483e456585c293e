"""The clock was fast for a while, and has been put right."""

import pytest

from idleness import Activity, Policy, Session, State, fold
from idleness.durations import DAY, MINUTE, SECOND
from idleness.signals import Opened, Renewed, Settling, TurnEnded, TurnStarted
from tests.core.world import T


async def while_fast(world, *happenings):
    world.clock.jump(DAY)
    for happening in happenings:
        await happening()
    world.clock.jump(-DAY)


async def test_a_turn_counts_as_having_just_ended(world):
    await while_fast(world, lambda: world.report("prompting"), world.report)
    assert (await world.controller.verdict("w")).retry_at == world.clock.now() + T
    await world.sweep_after(0)
    await world.sweep_after(T - 1)
    assert await world.state() is State.AWAKE
    await world.sweep_after(1)
    assert await world.state() is State.ASLEEP


@pytest.mark.parametrize("restart", [False, True])
async def test_it_sleeps_though_nothing_reads_or_writes_it_again(world, restart):
    if not restart:
        await world.start()
    world.clock.jump(DAY)
    await world.add("late")
    world.clock.jump(-DAY)
    if restart:
        world.configure()
        await world.start()
    await world.clock.advance(T + 6 * MINUTE)
    assert "late" in world.runtime.stopped


async def test_a_lease_still_holds_and_then_expires_in_the_usual_time(world):
    await while_fast(world, lambda: world.report(runtimeWorkState="active"))
    [blocker] = (await world.controller.verdict("w")).blockers
    assert blocker.until == world.clock.now() + Policy().lease


async def test_a_hold_keeps_its_length_and_an_earlier_one_its_end(world):
    began = world.clock.now()
    await world.workspaces.hold("w", "before", 2 * MINUTE)
    world.clock.jump(MINUTE)
    await world.workspaces.hold("w", "during", 3 * MINUTE)
    world.clock.jump(-MINUTE)
    ends = {blocker.id: blocker.until - began for blocker in (await world.controller.verdict("w")).blockers}
    assert ends == {"before": 2 * MINUTE, "during": 3 * MINUTE}


async def test_a_wake_that_failed_is_tried_again_after_its_usual_pause(world):
    await world.controller.sleep("w")
    world.runtime.fail("wake")
    await while_fast(world, lambda: world.controller.wake("w"))
    await world.sweep_after(0)
    await world.sweep_after(SECOND)
    assert await world.state() is State.AWAKE


async def test_the_claim_of_a_run_that_died_expires_in_the_usual_time(world):
    async def die_in_a_stop():
        await world.kill((await world.sleep_until("stop"))[1])

    await while_fast(world, die_in_a_stop)
    await world.sweep_after(0)
    await world.sweep_after(30 * SECOND)
    assert await world.state() is State.ASLEEP


async def test_a_wake_up_is_delivered_and_a_task_that_ended_lets_a_hung_turn_go(world):
    await world.add("parent", "p")
    await world.add("child", "c")
    await world.report("prompting", id="child")
    await world.controller.tasks.put("c", "in_progress", "p")
    await world.controller.tasks.wait("parent", "s", "key", ["c"])
    await while_fast(world, lambda: world.controller.tasks.put("c", "completed"))
    await world.sweep_after(0)
    assert len(world.runtime.notified) == 1
    await world.sweep_after(T)
    assert "child" in world.runtime.stopped


def test_a_ledger_in_memory_is_pulled_back_by_its_next_renewal_which_is_no_work():
    policy, session = Policy(), Session(Activity.IDLE)
    for signal in TurnStarted(), Opened("build", "test"), Settling(), TurnEnded():
        session = fold(session, signal, DAY + MINUTE, policy)
    renewed = fold(session, Renewed(), MINUTE, policy)
    assert (renewed.work_at, renewed.version) == (MINUTE, session.version)
    limits = {key: lease.limit(policy) - MINUTE for key, lease in renewed.leases.items()}
    assert limits == {"build": policy.ceiling, "settling": policy.settle}


async def test_a_time_in_a_reporters_own_future_is_not_progress_at_every_heartbeat(world):
    lease = {"key": "k", "source": "build", "openedAt": DAY, "progressAt": DAY}
    for minute in range(31):
        await world.report(sequence=minute, sentAt=1 + minute * MINUTE, leases=[lease])
        await world.clock.advance(MINUTE)
    assert (await world.controller.verdict("w")).idle


async def test_while_our_clock_is_behind_a_late_report_does_not_end_newer_work(world):
    earlier, later = world.clock.now(), world.clock.now() + 2 * MINUTE
    await world.report(
        "prompting", promptStartedAt=later, runtimeWorkState="active", runtimeWorkProgressAt=later
    )
    await world.report(
        "idle", promptStartedAt=earlier, runtimeWorkState="inactive", runtimeWorkProgressAt=earlier
    )
    assert {each.source for each in (await world.controller.verdict("w")).blockers} == {
        "prompt",
        "runtime_work",
    }
