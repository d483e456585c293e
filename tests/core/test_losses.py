"""What a stop would lose decides how a workspace sleeps, or whether it does."""

import pytest
from pydantic import ValidationError

from idleness import Depth, Policy, Reason, State
from idleness.decisions.depth import DepthReason, choose_depth
from idleness.decisions.losing import Lost
from idleness.durations import DAY, HOUR, MINUTE, SECOND
from idleness.evidence.ledger import MAX_LEASES
from idleness.evidence.locks import HeldLock, is_in_the_way
from idleness.losses import NAMED, Loss
from idleness.signals import Named, Opened, Released, Renewed, TurnStarted, WorkKind
from idleness.testing import FakeRuntime
from tests.core.world import T, World

LONG_LEASES = {"lease": "30d"}
"""So that no story needs heartbeats."""


class NoFreeze(FakeRuntime):
    freeze = None


@pytest.fixture
async def world(request):
    async with World() as world:
        world.runtime = getattr(request, "param", FakeRuntime)()
        world.configure(Policy(**LONG_LEASES))
        await world.add("w")
        await world.start()
        yield world


cannot_freeze = pytest.mark.parametrize("world", [NoFreeze], indirect=True)


@pytest.mark.parametrize(
    ("settings", "losses", "how", "depth", "ground"),
    [
        ({}, [], {}, "stopped", "no_known_loss"),
        *(({}, [loss], {}, "frozen", "known_loss") for loss in (*NAMED, Loss.TIMER, Loss.CONVERSATION)),
        ({"may_lose": "shell"}, [Loss.SHELL], {}, "stopped", "may_lose"),
        ({"may_lose": "shell"}, [Loss.SHELL, Loss.JOB], {}, "frozen", "known_loss"),
        ({"sleep_mode": "stop"}, [Loss.TIMER, Loss.JOB], {}, "stopped", "sleep_mode"),
        ({"sleep_mode": "freeze"}, [], {}, "frozen", "sleep_mode"),
        ({"sleep_mode": "freeze"}, [Loss.JOB], {"forced": True}, "frozen", "sleep_mode"),
        ({}, [Loss.UNSEEN], {"forced": True}, "stopped", "runtime_cannot_freeze"),
        ({}, [Loss.JOB], {"forced": True}, "stopped", "forced"),
        ({}, [Loss.TIMER], {"forced": True}, "frozen", "known_loss"),
        ({}, [Loss.TIMER], {"forced": True, "stop_for": DepthReason.MAX_AWAKE}, "stopped", "max_awake"),
        ({}, [Loss.SHELL], {"stop_for": DepthReason.MAX_AWAKE}, "frozen", "known_loss"),
        ({}, [Loss.SHELL], {"stop_for": DepthReason.OPEN_TURN}, "frozen", "known_loss"),
        ({}, [Loss.SHELL], {"stop_for": DepthReason.MAX_FROZEN}, "stopped", "max_frozen"),
        ({}, [Loss.QUESTION], {"stop_for": DepthReason.MAX_FROZEN}, "frozen", "known_loss"),
    ],
)
def test_the_rule(settings, losses, how, depth, ground):
    choice = choose_depth(Policy(**settings), True, losses, **how)
    assert (choice.depth, choice.ground, {*choice.losses}) == (depth, ground, {*losses})


@pytest.mark.parametrize("given", ["shell,job", " job, shell ", ["job", "shell", "job"]])
def test_may_lose_is_a_list_or_text(given):
    assert Policy().overridden(Policy(may_lose=given).overrides()).may_lose == (Loss.SHELL, Loss.JOB)


@pytest.mark.parametrize("given", ["timer", ["conversation"], [["job"]], 3, "jobs"])
def test_may_lose_takes_only_the_five_names(given):
    with pytest.raises(ValidationError, match="permission, mcp_state, shell, server, job"):
        Policy(may_lose=given)


async def test_a_loss_is_frozen_until_max_frozen_and_then_has_a_receipt_and_is_counted(world):
    await world.report(losses=["mcp_state"])
    await world.clock.advance(T + DAY - SECOND)
    assert world.runtime.steps == ["freeze"]
    await world.clock.advance(2 * SECOND)
    stop, _, freeze = await world.controller.runs("w")
    assert (stop.lost, freeze.lost, (await world.get()).totals.losses) == ((Lost("mcp_state"),), (), 1)


@cannot_freeze
async def test_where_nothing_can_freeze_it_stays_awake_for_as_long_and_says_why(world):
    await world.report(losses=["shell", "permission"])
    await world.clock.advance(T + DAY - SECOND)
    [blocker] = (await world.controller.verdict("w")).blockers
    assert (blocker.reason, blocker.source) == (Reason.STOP_WOULD_LOSE, "shell")
    assert (blocker.limit, world.runtime.steps) == (world.clock.now() + SECOND, [])
    await world.clock.advance(2 * SECOND)
    assert (await world.controller.runs("w"))[0].choice.losses == (Loss.PERMISSION, Loss.SHELL)


@cannot_freeze
@pytest.mark.parametrize(("loss", "settings"), [("permission", {}), ("shell", {"may_lose": ["shell"]})])
async def test_a_permission_or_an_accepted_loss_does_not_keep_it_awake(world, loss, settings):
    await world.workspaces.register("w", policy=Policy(**settings))
    await world.report(losses=[loss])
    await world.clock.advance(T + SECOND)
    assert world.runtime.stopped == {"w"}


@cannot_freeze
async def test_a_reporter_that_has_died_keeps_nothing_awake(world):
    await world.workspaces.register("w", policy=Policy(lease="20m"))
    await world.report(losses=["unseen"])
    await world.clock.advance(20 * MINUTE - SECOND)
    assert await world.reason() is Reason.STOP_WOULD_LOSE
    await world.clock.advance(2 * SECOND)
    assert await world.state() is State.ASLEEP


@cannot_freeze
async def test_a_lapsed_job_is_kept_for_max_frozen_from_its_lapse(world):
    await world.observe(Opened("k", "job", kind=WorkKind.JOB), Named("k", "make"))
    await world.clock.advance(8 * HOUR + DAY - SECOND)
    assert world.runtime.steps == []
    await world.clock.advance(2 * SECOND)
    assert (await world.controller.runs("w"))[0].lost == (Lost("job", "make"),)


@cannot_freeze
async def test_a_timer_beyond_max_work_keeps_it_awake_until_it_has_fired(world):
    at = world.clock.now() + 3 * DAY
    await world.observe(Opened("k", "claude_timer", until=at, rings_at=at, kind=WorkKind.TIMER))
    await world.clock.advance(3 * DAY - SECOND)
    assert world.runtime.steps == []
    await world.clock.advance(T + MINUTE)
    assert (await world.controller.runs("w"))[0].lost == ()


async def test_an_open_question_is_frozen_after_the_ceiling_for_as_long_as_it_takes(world):
    await world.observe(TurnStarted(), Opened("q", "acp_permission", patient=True, kind=WorkKind.QUESTION))
    await world.clock.advance(30 * MINUTE - SECOND)
    assert world.runtime.steps == []
    await world.clock.advance(2 * DAY)  # Beyond `max_frozen`.
    [run] = await world.controller.runs("w")
    assert (run.depth, run.choice.losses, run.lapsed) == (Depth.FROZEN, (Loss.QUESTION,), ())
    await world.observe(Released("q"))
    await world.clock.advance(T + SECOND)
    assert await world.reason() is Reason.TURN_ACTIVE


async def test_a_flood_of_calls_in_many_sessions_hides_no_job(world):
    flood = [Opened(str(n), "acp_tool_call") for n in range(MAX_LEASES + 9)]
    for session in "abc":
        await world.workspaces.observe(
            "w", session, *flood, *[Opened("k", "job", kind=WorkKind.JOB)] * (session == "c")
        )
    await world.workspaces.observe("w", "c", Renewed())
    await world.clock.advance(8 * HOUR - SECOND)
    assert world.runtime.steps == []
    await world.clock.advance(2 * SECOND)
    assert world.runtime.steps == ["freeze"]


async def test_a_forced_sleep_and_a_stop_from_outside_each_record_the_work_that_they_end(world):
    work = TurnStarted(), Opened("k", "job", kind=WorkKind.JOB), Named("k", "make")
    await world.observe(*work)
    forced = await world.controller.sleep("w", force=True)
    await world.controller.wake("w")
    await world.observe(*work)
    outside = await world.controller.admin.record_stop("w")
    again = await world.controller.admin.record_stop("w")
    assert forced.lost == outside.lost == (Lost("turn"), Lost("job", "make"))
    assert (again.lost, (await world.get()).totals.losses) == ((), 2)


@pytest.mark.parametrize(
    ("pid", "whole", "exclusive", "start", "has_log", "in_the_way"),
    [
        (1, False, True, 120, True, True),
        (1, False, False, 0x40000002, False, True),
        (1, False, False, 0x40000002, True, False),
        (1, False, False, 128, True, False),
        (1, True, True, 0, False, False),
        (2, True, True, 0, False, True),
    ],
)
def test_a_freeze_must_not_catch_a_lock_that_others_could_want(
    pid, whole, exclusive, start, has_log, in_the_way
):
    lock = HeldLock(pid, "/a.db", "08:01:7", whole, exclusive, start)
    assert is_in_the_way(lock, own={1}, open_paths=["/a.db-wal"] * has_log) is in_the_way
