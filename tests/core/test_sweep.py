"""When workspaces come due, and what a sweep records."""

import pytest

from idleness import Busy, Limits, Policy, Selection, SleepRefused, StoreError
from idleness.durations import HOUR, MINUTE
from idleness.signals import Opened, Output, Progressed, Prompted, Released, Renewed, TurnEnded, TurnStarted
from idleness.testing import FakeRuntime
from tests.core.world import T


async def minutes(world, count, *signals):
    """Let time pass, with a live observer that sends `signals` each minute. Stop once asleep."""
    for minute in range(1, count + 1):
        await world.sweep_after("1m")
        if await world.state() == "asleep":
            return minute
        await world.observe(Renewed(), *signals)
    return None


async def sweeps(world):
    return [run for run in await world.controller.runs(limit=None) if run.kind == "sweep"]


async def test_a_command_that_outlives_its_turn_holds_and_is_named(world):
    await world.observe(TurnStarted(), Opened("k", "acp_tool_call"), TurnEnded())
    assert await minutes(world, 60, Progressed("k")) is None
    assert [blocker.source for blocker in (await world.controller.verdict("w")).blockers] == ["acp_tool_call"]
    await world.observe(Released("k"))
    assert await minutes(world, 60) == 15, "long work is followed by a full interval"


async def test_a_tool_that_is_silent_inside_its_turn_holds_past_its_ceiling(world):
    await world.observe(TurnStarted(), Opened("k", "acp_tool_call"))
    assert await minutes(world, 130) == 120
    assert (await world.controller.runs("w"))[0].reason == "prompt_turn_stale"


async def test_a_dev_server_that_logs_is_released_at_the_ceiling_and_named(world):
    await world.observe(TurnStarted(), Opened("k", "acp_tool_call"), TurnEnded())
    assert await minutes(world, 60, Output("k")) == 30
    (lapse,) = (await world.controller.runs("w"))[0].lapsed
    assert (lapse.source, lapse.bound) == ("acp_tool_call", "ceiling")


async def test_the_lease_of_a_dead_holder_expires_and_that_is_recorded(world):
    await world.observe(Opened("k", "test"))
    await world.sweep_after(T)
    assert [lapse.bound for lapse in (await world.controller.runs("w"))[0].lapsed] == ["expiry"]


async def test_repeated_reports_and_reads_do_not_put_off_the_sleep(world):
    for _ in range(15):
        await world.report("idle")
        await world.controller.verdict("w")
        await world.sweep_after("1m")
    assert await world.state() == "asleep"


async def test_a_workspace_that_never_reported_is_inconclusive_and_in_time_flagged(world):
    await world.workspaces.register("silent", ["s"])
    await world.workspaces.register("empty")
    for _ in range(25):
        await world.sweep_after("1h")
    for id in "silent", "empty":
        assert (await world.state(id), await world.reason(id)) == ("awake", "prompt_turn_unknown")
    assert {each.id for each in await world.workspaces.page(Selection(flagged=True))} == {"silent", "empty"}


async def test_a_workspace_sleeps_when_all_its_sessions_are_idle_or_closed(world):
    await world.workspaces.observe("w", "other", TurnStarted())
    await world.sweep_after(2 * T)
    assert [blocker.session for blocker in (await world.controller.verdict("w")).blockers] == ["other"]
    await world.workspaces.close_session("w", "other")
    await world.workspaces.close_session("w", "s")
    await world.sweep_after(T)
    assert await world.state() == "asleep"


@pytest.mark.parametrize("work", [Opened("k", "test"), TurnStarted()], ids=["lease", "turn"])
@pytest.mark.parametrize("gap", ["suspend", "restart", "outage"])
async def test_after_a_gap_silence_permits_no_sleep_for_one_lease(world, gap, work):
    await world.observe(work)
    if gap != "restart":
        await world.start()
    if gap == "outage":
        world.link.broken = True
        await world.clock.advance("3h")
        world.link.broken = False
    else:
        world.clock.jump("8h")
        if gap == "restart":
            await world.start()
    assert not (await world.controller.verdict("w")).idle
    await world.clock.advance(5 * MINUTE - 1)
    assert await world.state() == "awake"
    await world.clock.advance("6m")
    assert await world.state() == "asleep"


async def test_workspaces_that_always_fail_or_are_busy_starve_nobody(world):
    world.configure(limits=Limits(concurrent_sleeps=1))
    for number in range(5):
        await world.clock.advance(1)
        await world.add(f"w{number}")
    world.runtime.fail("snapshot", times=2)
    world.runtime.fail("stop", Busy(), times=2)
    await world.sweep_after(T)
    assert world.runtime.stopped == {"w3", "w4"}


async def test_a_slow_runtime_delays_no_other(world):
    quick = FakeRuntime()
    world.configure(runtimes={"default": world.runtime, "quick": quick}, limits=Limits(concurrent_sleeps=1))
    await world.add("queued")
    await world.add("q", runtime="quick")
    world.runtime.pause("snapshot")
    await world.clock.advance(T)
    await world.start()
    await world.clock.advance("1s")
    assert (quick.stopped, world.runtime.steps) == ({"q"}, ["snapshot"])


async def test_stops_per_minute_are_capped(world):
    world.configure(limits=Limits(stops_per_minute=2))
    for number in range(4):
        await world.add(f"w{number}")
    await world.clock.advance(T)
    await world.start()
    for stopped in 2, 4, 5:
        await world.clock.advance("58s")
        assert len(world.runtime.stopped) == stopped
        await world.clock.advance("3s")


async def test_a_sweep_out_of_budget_hands_off_and_the_next_rereads(world):
    world.configure(limits=Limits(concurrent_sleeps=1, sweep_budget="10s"))
    await world.clock.advance(1)
    await world.add("x")
    pause = world.runtime.pause("snapshot")
    await world.clock.advance(T)
    await world.start()
    await world.clock.advance("8s")
    await world.report("prompting", id="x")
    await world.clock.advance("1s")
    second, first = sorted(await sweeps(world), key=lambda run: run.id, reverse=True)
    assert (first.phase, first.queue, first.handoff) == ("budget_continuation", ("w", "x"), ("x",))
    assert (second.continues, second.created_at, second.queue) == (first.id, first.ended_at, ())
    pause.resume()
    await world.clock.advance("1s")
    assert world.runtime.stopped == {"w"}


async def test_ticks_with_nothing_due_leave_no_rows(world):
    world.configure(limits=Limits(poll="10s"))
    await world.start()
    await world.clock.advance("5m")
    assert await world.controller.runs() == []


async def test_a_sweep_records_whom_it_deferred_and_why(world):
    await world.add("parent", task="p")
    await world.controller.tasks.put("child", "in_progress", "p")
    await world.sweep_after(T)
    (sweep,) = await sweeps(world)
    (deferred,) = sweep.deferred
    assert (sweep.phase, set(sweep.queue)) == ("completed", {"w", "parent"})
    assert (deferred.workspace_id, deferred.reason) == ("parent", "child_work_active")
    assert (
        deferred.retry_at == world.clock.now() + T // 10
    )  # A tenth of the time for which the child has held it.
    assert deferred.evidence_version == (await world.get("parent")).evidence_version


async def test_a_sweep_that_could_not_build_its_queue_is_not_an_empty_one(world, monkeypatch):
    async def fail(*_):
        raise StoreError("no")

    monkeypatch.setattr(world.store, "take_due", fail)
    with pytest.raises(StoreError):
        await world.sweep_after(T)
    (sweep,) = await sweeps(world)
    assert (sweep.queue, sweep.failure.category, sweep.failure.phase) == (
        None,
        "store_unavailable",
        "admitted",
    )


async def test_a_killed_sweep_is_settled_by_the_next(world):
    world.configure(limits=Limits(concurrent_sleeps=1))
    await world.add("x")
    world.runtime.pause("snapshot")
    await world.clock.advance(T)
    await world.kill(await world.start())
    await world.sweep_after("1m")
    await world.sweep_after("1m")
    assert [run.failure.category for run in await sweeps(world) if run.failure] == ["owner_lost"]
    assert world.runtime.stopped == {"w", "x"}


async def test_a_pause_holds_every_replica_and_even_a_sleep_in_preparation(world):
    await world.clock.advance(T)
    pause, sleep = await world.sleep_until("verify", if_due=True)
    await world.configure().admin.pause()
    pause.resume()
    assert (await sleep).reason == "paused"
    await world.sweep_after(T)
    assert await world.state() == "awake"
    await world.controller.admin.pause(False)
    await world.controller.sweep()
    assert await world.state() == "asleep"


async def test_observing_stops_nothing_and_counts_unprompted_work(world):
    world.configure(Policy(observe=True))
    await world.workspaces.register("w", policy=Policy(observe=False))
    for ending in [Prompted(), TurnStarted(), TurnEnded()], [Output()]:
        await world.sweep_after(T)
        await world.sweep_after("1h")
        await world.observe(*ending)
    observed = (await world.get()).totals.observed
    assert (observed.sleeps, observed.unprompted, observed.slept_for) == (2, 1, 2 * HOUR)
    with pytest.raises(SleepRefused, match="observing"):
        await world.controller.sleep("w", force=True)
    assert world.runtime.calls == []


async def test_a_providers_timer_is_renewed_until_the_sleep(world):
    renewals = []

    async def keepalive(call):
        renewals.append(call.workspace)

    world.runtime.keepalive = keepalive
    await world.workspaces.register("w")
    await world.observe(TurnStarted())
    await world.start()
    await world.clock.advance("10m")
    assert renewals == ["w"] * 11
    await world.controller.sleep("w", force=True)
    await world.clock.advance("10m")
    assert len(renewals) == 11


async def test_a_timed_hold_ends_by_itself_and_a_full_interval_follows(world):
    await world.workspaces.hold("w", "deploy", 2 * HOUR)
    assert await minutes(world, 200) == 135
    assert (await world.controller.runs("w"))[0].lapsed == ()


async def test_a_hold_wakes_a_sleeping_workspace_and_expires_unless_repeated(world):
    await world.controller.sleep("w")
    for _ in range(60):
        await world.workspaces.hold("w", "make")
        await world.sweep_after("1m")
        assert await world.state() == "awake"
    assert await minutes(world, 60) == 14
    assert [lapse.source for lapse in (await world.controller.runs("w"))[0].lapsed] == ["hold"]


async def test_the_summary_counts_states_and_time_asleep(world):
    await world.add("x")
    await world.controller.sleep("w")
    await world.clock.advance("10m")
    summary = await world.controller.summary()
    assert (summary.states["asleep"], summary.states["awake"], summary.slept_for) == (1, 1, 10 * MINUTE)
