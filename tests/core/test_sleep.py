"""The gates, the state table and claims."""

import pytest

from idleness import (
    Busy,
    ClaimLost,
    Degraded,
    Fenced,
    Policy,
    Refused,
    RuntimeFailure,
    SleepRefused,
    StoreError,
)
from idleness.durations import HOUR, MINUTE, SECOND
from idleness.signals import Opened, Output, Released, Renewed, TurnEnded, TurnStarted
from tests.core.world import T

WORK = {
    "a turn": [TurnStarted()],
    "a lease": [Opened("k", "test")],
    "a turn that has ended again": [TurnStarted(), TurnEnded()],
    "a lease that has ended again": [Opened("k", "test"), Released("k")],
    "output": [Output()],
}


async def test_an_idle_workspace_sleeps_at_its_deadline_and_not_before(world):
    await world.start()
    await world.clock.advance(T - 1)
    assert world.runtime.steps == []
    await world.clock.advance(1)
    assert world.runtime.steps == ["snapshot", "verify", "stop"]
    assert await world.state() == "asleep"


async def test_a_wake_is_given_the_committed_snapshot_and_starts_a_full_interval(world):
    slept = await world.controller.sleep("w")
    await world.clock.advance("3d")
    assert (await world.controller.wake("w")).state == "awake"
    step, call = world.runtime.calls[-1]
    assert (step, call.snapshot) == ("wake", slept.id)
    assert call.fence > slept.fence
    assert (await world.controller.verdict("w")).retry_at == world.clock.now() + T


async def test_only_the_scheduler_waits_for_the_idle_interval(world):
    await world.observe(TurnStarted(), TurnEnded())
    assert (await world.controller.sleep("w", if_due=True)).reason == "idle_interval_pending"
    assert (await world.controller.sleep("w")).phase == "completed"


@pytest.mark.parametrize("work", ["a turn", "a lease"])
async def test_work_before_the_first_gate_means_no_snapshot(world, work):
    await world.observe(*WORK[work])
    run = await world.controller.sleep("w")
    assert (run.phase, run.receipts[-1].action, world.runtime.steps) == ("aborted", "before_sleep", [])
    assert (await world.get()).sleep_backoff.failures == 0


@pytest.mark.parametrize("work", WORK)
@pytest.mark.parametrize(("step", "gate"), [("snapshot", "after_snapshot"), ("verify", "at_stop")])
async def test_work_between_two_gates_aborts_at_the_next(world, step, gate, work):
    pause, sleep = await world.sleep_until(step)
    assert not (await world.observe(*WORK[work])).too_late
    pause.resume()
    run = await sleep
    assert (run.phase, run.receipts[-1].action) == ("aborted", gate)
    assert "stop" not in world.runtime.steps
    assert (await world.state(), (await world.get()).sleep.snapshot) == ("awake", None)


async def test_heartbeats_between_the_gates_do_not_abort(world):
    pause, sleep = await world.sleep_until("snapshot")
    await world.report("idle")
    await world.observe(Renewed())
    pause.resume()
    assert (await sleep).phase == "completed"


async def test_a_renewal_that_revives_a_lease_aborts(world):
    await world.observe(Opened("k", "test"))
    await world.clock.advance("6m")
    pause, sleep = await world.sleep_until("verify")
    await world.observe(Renewed())
    pause.resume()
    assert (await sleep).reason == "runtime_work_lease_active"


async def test_work_under_a_stop_is_told_so_and_gets_a_wake(world):
    pause, sleep = await world.sleep_until("stop")
    assert (await world.report("prompting", promptStartedAt=5)).too_late
    assert (await world.report("prompting", promptStartedAt=5)).too_late, "a retry gets the same answer"
    pause.resume()
    await sleep
    assert world.runtime.steps[-2:] == ["stop", "wake"]
    assert await world.state() == "awake"


@pytest.mark.parametrize(
    ("first", "retry"),
    [
        ({"activity": "prompting", "promptStartedAt": 5}, {}),
        ({"runtimeWorkState": "active", "runtimeWorkProgressAt": 5}, {}),
        ({"activity": "prompting", "epoch": 1, "sequence": 1, "workClock": 5}, {"sequence": 2}),
    ],
    ids=["turn", "lease", "sequenced"],
)
async def test_work_that_came_too_late_and_outlives_the_stop_holds_after_the_wake(world, first, retry):
    pause, sleep = await world.sleep_until("stop")
    assert (await world.report(**first)).too_late
    pause.resume()
    await sleep
    assert not (await world.report(**first | retry)).too_late
    assert (await world.controller.sleep("w")).phase == "aborted"


@pytest.mark.parametrize("step", ["snapshot", "verify", "stop"])
async def test_a_wake_request_at_any_step_ends_awake(world, step):
    pause, sleep = await world.sleep_until(step, force=True)
    await world.controller.request_wake("w")
    pause.resume()
    await sleep
    assert (await world.state(), world.runtime.stopped) == ("awake", set())
    assert ("stop" in world.runtime.steps) == (step == "stop")


@pytest.mark.parametrize("step", ["snapshot", "verify"])
async def test_no_stop_without_a_verified_snapshot(world, step):
    world.runtime.fail(step)
    run = await world.controller.sleep("w")
    assert (run.phase, run.failure.category, run.failure.action) == ("failed", "runtime_error", step)
    assert ("stop" in world.runtime.steps, await world.state()) == (False, "awake")


async def test_a_snapshot_that_reports_success_but_does_not_exist_forbids_the_stop(world):
    pause, sleep = await world.sleep_until("verify")
    world.runtime.snapshots.clear()
    pause.resume()
    assert ((await sleep).phase, world.runtime.stopped) == ("failed", set())


@pytest.mark.parametrize(("allowed", "state"), [(False, "awake"), (True, "asleep")])
async def test_a_degraded_snapshot_forbids_the_stop_unless_policy_allows_it(world, allowed, state):
    world.configure(Policy(allow_degraded=allowed))
    world.runtime.fail("verify", Degraded())
    await world.controller.sleep("w")
    assert await world.state() == state


async def test_a_slow_snapshot_keeps_its_claim_and_a_hung_one_times_out(world):
    _, sleep = await world.sleep_until("snapshot")
    await world.clock.advance(5 * MINUTE - 1)
    with pytest.raises(SleepRefused, match="run_in_progress"):
        await world.configure().sleep("w")
    await world.clock.advance(1)
    assert (await sleep).failure.category == "timeout"


async def test_failures_back_off_and_end_in_a_flag_across_restarts(world):
    world.runtime.fail("snapshot", times=100)
    await world.sweep_after(T)
    await world.sweep_after("1s")
    assert len(world.runtime.calls) == 1
    for _ in range(20):
        world.configure()
        await world.sweep_after("1h")
    assert len(world.runtime.calls) == 9
    assert (await world.get()).attention == "sleep_failing"
    await world.controller.admin.retry("w")
    await world.controller.sweep()
    assert len(world.runtime.calls) == 10


async def test_a_runtime_that_asks_for_time_gets_it(world):
    world.runtime.fail("snapshot", RuntimeFailure(retry_after=HOUR))
    await world.sweep_after(T)
    await world.sweep_after(HOUR - 1)
    assert await world.state() == "awake"
    await world.sweep_after(1)
    assert await world.state() == "asleep"


async def test_busy_on_the_first_stop_returns_to_awake_and_costs_no_attempt(world):
    world.runtime.fail("stop", Busy(), times=20)
    for _ in range(20):
        await world.sweep_after(T)
        assert await world.state() == "awake"
    assert "wake" not in world.runtime.steps
    await world.sweep_after(T)
    assert await world.state() == "asleep"


async def test_an_unclear_stop_is_retried_forward(world):
    world.runtime.fail("stop", times=2)
    sleep = world.spawn(world.controller.sleep("w"))
    await world.clock.advance("10s")
    stops = [receipt.status for receipt in (await sleep).receipts if receipt.action == "stop"]
    assert (stops, await world.state()) == (["failed", "failed", "committed"], "asleep")


@pytest.mark.parametrize("then", [[Busy()], [RuntimeFailure()] * 3], ids=["busy", "exhausted"])
async def test_after_an_unclear_stop_only_a_wake_leads_back(world, then):
    for error in [RuntimeFailure(), *then]:
        world.runtime.fail("stop", error)
    world.spawn(world.controller.sleep("w"))
    await world.clock.advance("1m")
    assert (world.runtime.steps[-1], await world.state()) == ("wake", "awake")


async def test_work_between_two_stop_attempts_turns_the_sleep_into_a_wake(world):
    world.runtime.fail("stop", RuntimeFailure(retry_after=HOUR))
    world.spawn(world.controller.sleep("w"))
    await world.clock.settle()
    await world.observe(TurnStarted(), TurnEnded())
    await world.clock.advance("2s")
    assert world.runtime.steps == ["snapshot", "verify", "stop", "wake"]


async def test_a_stop_from_an_expired_claim_is_refused_after_a_later_wake(world):
    _, sleep = await world.sleep_until("stop")
    late = world.runtime.calls[-1][1]
    await world.kill(sleep)
    await world.controller.request_wake("w")
    await world.sweep_after("30s")
    assert await world.state() == "awake"
    with pytest.raises(Fenced):
        await world.runtime.stop(late)


async def test_fencing_tokens_grow_across_deletion(world):
    first = await world.controller.sleep("w")
    await world.controller.admin.delete("w")
    await world.add("w")
    assert (await world.controller.sleep("w")).fence > first.fence


@pytest.mark.parametrize(("step", "state"), [("snapshot", "awake"), ("verify", "awake"), ("stop", "asleep")])
async def test_a_killed_run_is_abandoned_before_stopping_and_carried_forward_after(world, step, state):
    _, sleep = await world.sleep_until(step)
    await world.kill(sleep)
    await world.sweep_after(30 * SECOND - 1)
    assert await world.state() in ("preparing", "stopping")
    await world.sweep_after(1)
    assert await world.state() == state
    *later, dead = await world.controller.runs("w")
    assert (dead.failure.category, dead.receipts[-1].status) == ("owner_lost", "abandoned")
    assert [(run.trigger, run.continues) for run in later] == [("takeover", dead.id)] * (step == "stop")


async def test_busy_after_a_takeover_leads_to_a_wake(world):
    _, sleep = await world.sleep_until("stop")
    await world.kill(sleep)
    world.runtime.fail("stop", Busy())
    await world.sweep_after("30s")
    assert (world.runtime.steps[-1], await world.state()) == ("wake", "awake")


async def test_a_run_that_lost_its_claim_cannot_record_success(world):
    pause, sleep = await world.sleep_until("verify")
    world.clock.jump("1m")
    await world.configure().sweep()
    pause.resume()
    assert (await sleep).failure.category == "owner_lost"
    assert world.runtime.stopped == set()


async def test_a_cancelled_run_hands_over_at_once(world):
    _, sleep = await world.sleep_until("stop")
    sleep.cancel()
    await world.clock.settle()
    await world.configure().sweep()
    assert await world.state() == "asleep"


async def test_a_store_that_fails_in_mid_sleep_means_no_stop(world):
    pause, sleep = await world.sleep_until("verify")
    world.link.broken = True
    pause.resume()
    with pytest.raises(StoreError):
        await sleep
    assert world.runtime.stopped == set()


async def test_failed_wakes_are_retried_until_the_provider_is_back(world):
    await world.controller.sleep("w")
    world.runtime.fail("wake", times=3)
    await world.start()
    await world.controller.request_wake("w")
    await world.clock.advance("4s")
    assert (await world.state(), (await world.get()).attention) == ("waking", "wake_failing")
    await world.clock.advance("4s")
    assert (await world.state(), (await world.get()).attention) == ("awake", None)


async def test_a_forced_sleep_ignores_the_verdict_but_not_the_snapshot(world):
    await world.observe(TurnStarted())
    world.runtime.fail("verify")
    assert (await world.controller.sleep("w", force=True)).phase == "failed"
    run = await world.controller.sleep("w", force=True)
    assert (run.phase, run.trigger, run.receipts[0].verdict.idle) == ("completed", "forced", False)


async def test_a_request_from_elsewhere_is_carried_out_by_the_owner_alone(world):
    owner = world.controller
    stranger = world.configure(owner="other")
    queued = await stranger.request_sleep("w")
    await stranger.sweep()
    with pytest.raises(Refused, match="does not own"):
        await stranger.sleep("w")
    assert (await stranger.get_run(queued.id)).phase == "scheduled"
    await owner.sweep()
    assert (await stranger.get_run(queued.id)).phase == "completed"


async def test_a_stop_made_outside_never_wakes_from_an_old_snapshot(world):
    await world.controller.sleep("w")
    await world.controller.admin.record_start("w")
    await world.controller.admin.record_stop("w")
    await world.controller.wake("w")
    assert world.runtime.calls[-1][1].snapshot is None
    kinds = [run.kind for run in await world.controller.runs("w")]
    assert kinds == ["wake", "outside_stop", "outside_start", "sleep"]


async def own_routine(world, *, between=None, stop=None):
    async with world.configure(runtimes=None).gates("w", if_due=False) as gates:
        await gates.before_sleep()
        await gates.after_snapshot("ref")
        if between:
            await between()
        await gates.at_stop()
        if stop:
            raise stop


async def test_a_hosts_own_routine_records_the_sleep(world):
    await own_routine(world)
    assert (await world.state(), (await world.get()).sleep.snapshot) == ("asleep", "ref")


async def test_a_hosts_own_routine_is_refused_by_work(world):
    with pytest.raises(SleepRefused, match="work_since_first_gate"):
        await own_routine(world, between=lambda: world.observe(Output()))
    assert await world.state() == "awake"


@pytest.mark.parametrize(("error", "state"), [(Busy(), "awake"), (OSError(), "waking")])
async def test_a_hosts_failed_stop_leaves_the_safe_state(world, error, state):
    with pytest.raises(type(error)):
        await own_routine(world, stop=error)
    assert await world.state() == state


async def test_a_hosts_routine_that_lost_its_claim_is_told(world):
    async def lose_it():
        world.clock.jump("1m")
        await world.controller.admin.retry("w")

    with pytest.raises(ClaimLost):
        await own_routine(world, between=lose_it)


async def test_no_gate_can_be_skipped(world):
    with pytest.raises(Refused, match="in that order"):
        async with world.controller.gates("w", if_due=False) as gates:
            await gates.at_stop()
    assert await world.state() == "awake"
