"""A runtime that is an inventory."""

import pytest

from idleness import Cause, Degraded, Effort, Phase, Policy, Presence, Report, State
from idleness.controller.attachments import Heard
from idleness.durations import DAY, HOUR, MINUTE, SECOND
from idleness.evidence.reports import ReportedLease
from tests.core.engine import Engine
from tests.core.world import T, World

RELIST = 5 * MINUTE + SECOND


@pytest.fixture
async def fleet():
    """A running controller, and an engine with `w`, which has reported that it is idle."""
    engine = Engine()
    async with World(runtimes=engine) as world:
        world.runtime = engine
        engine.put("w", instance="first")
        await world.start()
        await world.add("w")
        yield world


async def after(world, id="w", duration=SECOND):
    await world.clock.advance(duration)
    return await world.get(id)


async def drifts(world):
    return [run.kind for run in reversed(await world.controller.runs("w")) if run.trigger == "drift"]


async def test_a_workspace_joins_in_its_real_state_and_is_inconclusive_until_it_reports(fleet):
    fleet.runtime.put("up", labels={"team": "a"}, policy={"idleAfter": MINUTE})
    fleet.runtime.put("down", Presence.STOPPED)
    up = await after(fleet, "up", HOUR)
    assert (up.state, up.reason, up.registration.labels) == ("awake", "prompt_turn_unknown", {"team": "a"})
    assert await fleet.state("down") is State.ASLEEP
    await fleet.add("up")
    assert (await after(fleet, "up", MINUTE + SECOND)).state is State.ASLEEP


async def test_a_listing_asks_nothing_about_each_workspace_and_writes_nothing_twice(fleet):
    fleet.runtime.facts |= {f"w{n}": fleet.runtime.facts["w"] for n in range(120)}
    fleet.runtime.stopped |= fleet.runtime.facts.keys() - {"w"}
    await fleet.clock.advance(RELIST)
    versions = {each.id: each.version for each in await fleet.workspaces.page(limit=None)}
    assert "inspect" not in fleet.runtime.steps
    del fleet.runtime.calls[:]
    await fleet.clock.advance(RELIST)
    assert {each.id: each.version for each in await fleet.workspaces.page(limit=None)} == versions
    assert (len(versions), fleet.runtime.steps) == (121, ["list"])


@pytest.mark.parametrize("down", [Presence.STOPPED, Presence.FROZEN])
async def test_a_stop_and_a_start_outside_are_recorded_once_however_many_replicas_watch(fleet, down):
    fleet.configure()
    await fleet.start()
    fleet.runtime.put("w", down)
    assert (await after(fleet)).state is State.ASLEEP
    fleet.runtime.put("w")
    assert (await after(fleet, duration=T - SECOND)).state is State.AWAKE
    assert await drifts(fleet) == ["outside_stop", "outside_start"]
    assert (await after(fleet, duration=2 * SECOND)).state is State.ASLEEP


@pytest.mark.parametrize(
    ("down", "reason"), [(Presence.STOPPED, "idle_interval_pending"), (Presence.FROZEN, "prompt_turn_active")]
)
async def test_a_stop_outside_ends_a_turn_and_a_freeze_does_not(fleet, down, reason):
    await fleet.report("prompting")
    fleet.runtime.put("w", down)
    assert (await after(fleet, duration=MINUTE)).state is State.ASLEEP
    fleet.runtime.put("w")
    assert (await after(fleet)).reason == reason


async def test_a_restart_that_was_too_quick_to_see_starts_a_full_idle_interval(fleet):
    await fleet.clock.advance(T - MINUTE)
    fleet.runtime.put("w", instance="second")
    assert ((await after(fleet, duration=T - MINUTE)).state, await drifts(fleet)) == (
        "awake",
        ["outside_start"],
    )


async def test_readiness_that_comes_and_goes_neither_ends_work_nor_keeps_it_awake(fleet):
    for presence in [Presence.STARTING, Presence.RUNNING] * 7:
        fleet.runtime.put("w", presence, instance="first")
        await fleet.clock.advance(MINUTE)
    assert ((await after(fleet, duration=2 * MINUTE)).state, await drifts(fleet)) == ("asleep", [])


async def test_a_lost_event_is_made_up_for_by_the_next_listing(fleet):
    fleet.runtime.stopped.add("w")
    assert (await after(fleet, duration=MINUTE)).state is State.AWAKE
    assert (await after(fleet, duration=RELIST)).state is State.ASLEEP


async def test_a_stale_listing_does_not_undo_a_sleep(fleet):
    stale = fleet.runtime.pause("list")
    await fleet.clock.advance(RELIST)
    await stale.reached()
    await fleet.controller.sleep("w")
    stale.resume()
    assert ((await after(fleet)).state, await drifts(fleet)) == ("asleep", [])


async def test_an_event_during_a_run_is_acted_on_after_it(fleet):
    await fleet.controller.sleep("w")
    stop = fleet.runtime.stop

    async def stop_and_be_started(call):
        await stop(call)
        fleet.runtime.put("w")
        await fleet.clock.settle()

    fleet.runtime.stop = stop_and_be_started
    await fleet.controller.wake("w")
    assert (await fleet.controller.sleep("w")).phase is Phase.COMPLETED
    assert ((await after(fleet)).state, await drifts(fleet)) == ("awake", ["outside_start"])


async def test_only_a_discovered_workspace_is_forgotten_once_it_has_been_missing_for_max_age(fleet):
    await fleet.add("registered")
    fleet.runtime.remove("w")
    assert [(await after(fleet, id)).attention for id in ("w", "registered")] == ["missing"] * 2
    fleet.clock.jump(7 * DAY - MINUTE)
    assert (await fleet.controller.gc())["workspaces"].count == 0
    fleet.clock.jump(MINUTE)
    assert (await fleet.controller.gc())["workspaces"].count == 1
    assert [each.id for each in await fleet.workspaces.page()] == ["registered"]
    assert set(fleet.runtime.steps) == {"list", "inspect"}


async def test_one_that_comes_back_gets_a_full_idle_interval(fleet):
    fleet.runtime.remove("w")
    await fleet.clock.advance(2 * T)
    fleet.runtime.put("w", instance="first")
    back = await after(fleet)
    assert (back.attention, back.reason) == (None, "idle_interval_pending")


async def test_an_outage_changes_nothing_and_uses_up_no_attempts(fleet, caplog):
    fleet.runtime.crash()
    await fleet.clock.advance(MINUTE)
    fleet.clock.jump(T)
    during = await after(fleet, duration=30 * MINUTE)
    assert (during.state, during.attention, during.cause) == ("awake", "sleep_failing", Cause.UNREACHABLE)
    fleet.runtime.down = False
    assert (await after(fleet, duration=10 * SECOND)).state is State.ASLEEP
    assert "default is being watched again" in caplog.messages


async def test_labels_come_before_the_api_and_take_their_settings_with_them_when_they_go(fleet):
    fleet.runtime.put("w", policy={"observe": True})
    await fleet.clock.advance(SECOND)
    await fleet.workspaces.register("w", policy=Policy(observe=False, lease="1m"))
    assert (await fleet.get()).registration.policy == {"observe": True, "lease": MINUTE}
    fleet.runtime.put("w")
    assert (await after(fleet)).registration.policy == {"lease": MINUTE}


async def test_a_bad_label_is_flagged_and_logged_once_and_stops_no_sleep(fleet, caplog):
    fleet.runtime.put("w", bad_labels={"idleness.lease": "not a duration"})
    workspace = await after(fleet, duration=T + RELIST)
    assert (workspace.state, workspace.attention) == ("asleep", "bad_label")
    assert caplog.messages == ["the label idleness.lease of w cannot be used: not a duration"]


async def test_it_sleeps_by_itself_once_its_hazard_is_mended(fleet):
    fleet.runtime.put("w", hazard=Cause.NO_VOLUME)
    fleet.runtime.fail("verify", Degraded(cause=Cause.NO_VOLUME), times=9)
    assert (await after(fleet, duration=T + 25 * MINUTE)).attention == "sleep_failing"
    fleet.runtime.put("w")
    assert (await after(fleet)).state is State.ASLEEP


async def test_a_new_database_issues_tokens_above_those_that_the_engine_remembers(fleet):
    fleet.runtime.put("old", Presence.STOPPED, fence=5000)
    await fleet.clock.advance(SECOND)
    await fleet.controller.wake("old")
    assert [call.fence > 5000 for step, call in fleet.runtime.calls if step == "wake"] == [True]


async def test_a_name_stays_with_the_runtime_that_had_it_first(fleet, caplog):
    other = Engine()
    other.put("w", Presence.STOPPED)
    fleet.configure(runtimes={"other": other})
    await fleet.start()
    assert ((await after(fleet)).runtime, await fleet.state()) == ("default", "awake")
    assert caplog.messages == ["w on other is left alone: a workspace on default has that name"]


async def heartbeats(world, minutes, each_minute):
    """One lease, whose reporter sees no progress."""
    opened_at = world.clock.now()
    lease = ReportedLease(key="job", source="job", opened_at=opened_at, progress_at=opened_at)
    for sequence in range(minutes):
        report = Report(activity="idle", sequence=sequence, sent_at=world.clock.now(), leases=[lease])
        await world.workspaces.report("w", "s", report)
        world.runtime.used += each_minute
        await world.clock.advance(MINUTE)


@pytest.mark.parametrize(
    ("each_minute", "state"),
    [
        (Effort(cpu_seconds=30), "awake"),
        (Effort(network_bytes=100_000), "awake"),
        (Effort(cpu_seconds=0.2, network_bytes=6000), "asleep"),
    ],
    ids=["a build", "a server in use", "only its own heartbeats"],
)
async def test_what_the_whole_workspace_uses_is_progress_for_its_leases(fleet, each_minute, state):
    await heartbeats(fleet, 35, each_minute)
    assert await fleet.state() == state


async def test_it_is_none_for_an_agent_whose_resident_measures_it(fleet):
    """Or the resident's own work, such as its answer to each gate, would keep the workspace awake."""
    opened_at = fleet.clock.now()
    lease = ReportedLease(key="job", source="job", opened_at=opened_at, progress_at=opened_at)
    for sequence in range(1, 36):
        report = Report(
            activity="idle", epoch=1, sequence=sequence, sent_at=fleet.clock.now(), leases=[lease]
        )
        await fleet.controller.attachments.record(
            "w", {"agent": Heard(report, "{}", {}, True, 0)}, "here", user=""
        )
        fleet.runtime.used += Effort(cpu_seconds=30)
        await fleet.clock.advance(MINUTE)
    assert await fleet.state() is State.ASLEEP
    assert "measure" not in fleet.runtime.steps


async def test_effort_renews_no_lease_whose_reporter_has_died_and_holds_nothing_without_one(fleet):
    await heartbeats(fleet, 9, Effort(cpu_seconds=60))
    for _ in range(21):
        fleet.runtime.used += Effort(cpu_seconds=60)
        await fleet.clock.advance(MINUTE)
    assert await fleet.state() is State.ASLEEP


async def test_short_work_is_never_measured(fleet):
    await heartbeats(fleet, 5, Effort())
    assert "measure" not in fleet.runtime.steps
