"""What a run records about itself."""

import pytest

from idleness import Degraded, Fenced, Limits, Policy, RuntimeFailure, SleepRefused, StoreError
from idleness.durations import MINUTE
from idleness.signals import Opened
from tests.core.world import T

SLEEP = ["before_sleep", "snapshot", "after_snapshot", "verify", "at_stop", "stop"]


def receipts(run):
    return [(receipt.action, receipt.status) for receipt in run.receipts]


async def last(world, kind, id=None):
    return next(run for run in await world.controller.runs(id) if run.kind == kind)


async def test_a_run_keeps_its_id_from_scheduled_to_completed_and_only_the_end_is_success(world):
    phases, commit = [], world.store.commit

    async def watch(put, delete=()):
        await commit(put, delete)
        phases.extend((each.id, each.phase, each.finished) for each in put if hasattr(each, "phase"))

    world.store.commit = watch
    id = (await world.controller.request_sleep("w")).id
    assert (await world.state(), world.runtime.steps) == ("awake", [])
    await world.controller.sweep()
    assert list(dict.fromkeys(phases)) == [
        (id, "scheduled", False),
        (id, "admitted", False),
        (id, "started", False),
        (id, "completed", True),
    ]


async def test_a_run_has_the_digest_of_the_policy_in_force_when_it_is_admitted(world):
    queued = await world.controller.request_sleep("w")
    await world.workspaces.register("w", policy=Policy(ceiling="1h"))
    await world.controller.sweep()
    run = await world.controller.get_run(queued.id)
    assert queued.policy_digest == Policy().digest != run.policy_digest == Policy(ceiling="1h").digest


async def test_each_action_of_a_sleep_has_a_receipt_with_what_it_rested_on(world):
    run = await world.controller.sleep("w")
    assert await world.controller.get_run(run.id) == (await world.controller.runs("w"))[0]
    assert (receipts(run), run.checkpoint) == ([(action, "committed") for action in SLEEP], "stop")
    version = (await world.get()).evidence_version
    assert {each.action for each in run.receipts if each.verdict and each.evidence_version == version} == {
        *("before_sleep", "after_snapshot", "at_stop", "stop")
    }
    assert [each.action for each in run.receipts if each.snapshot_id == run.id] == SLEEP[1::2]


@pytest.mark.parametrize("step", ["snapshot", "verify", "stop"])
async def test_an_action_is_stored_as_begun_before_the_runtime_hears_of_it(world, step):
    await world.sleep_until(step)
    run = await last(world, "sleep")
    assert (receipts(run)[-1], run.checkpoint) == ((step, "begun"), SLEEP[SLEEP.index(step) - 1])


async def test_a_wake_and_a_wake_up_have_receipts_too(world):
    sleep = await world.controller.sleep("w")
    await world.controller.tasks.put("child", "completed")
    wait = await world.controller.tasks.wait("w", "s", "key", ["child"])
    await world.controller.sweep()
    (wake,), (notify,) = (await last(world, "wake")).receipts, (await last(world, "notify")).receipts
    assert (wake.action, wake.status, wake.snapshot_id) == ("wake", "committed", sleep.id)
    assert (notify.action, notify.status, notify.wait_id) == ("notify", "committed", wait.id)


async def test_an_aborted_sleep_keeps_the_verdict_that_stopped_it(world):
    pause, sleep = await world.sleep_until("snapshot")
    await world.observe(Opened("k", "acp_tool_call"))
    pause.resume()
    run = await sleep
    assert (run.phase, run.failure, run.checkpoint) == ("aborted", None, "snapshot")
    assert receipts(run)[-1] == ("after_snapshot", "abandoned")
    assert [blocker.source for blocker in run.verdict.blockers] == ["acp_tool_call"]


@pytest.mark.parametrize(
    ("step", "error", "category", "checkpoint"),
    [
        ("snapshot", RuntimeFailure(), "runtime_error", "before_sleep"),
        ("snapshot", TimeoutError(), "timeout", "before_sleep"),
        ("snapshot", ZeroDivisionError(), "unknown", "before_sleep"),
        ("verify", Degraded(), "degraded_snapshot", "after_snapshot"),
        ("verify", StoreError(), "store_unavailable", "after_snapshot"),
        ("stop", Fenced(), "fenced", "at_stop"),
    ],
)
async def test_a_failure_has_a_category_a_phase_and_a_checkpoint(world, step, error, category, checkpoint):
    world.runtime.fail(step, error)
    run = await world.controller.sleep("w")
    assert run.failure.to_dict() == {
        "category": category,
        "phase": "started",
        "action": step,
        "checkpoint": checkpoint,
    }
    assert (run.phase, receipts(run)[-1], run.receipts[-1].category) == ("failed", (step, "failed"), category)


async def test_what_a_runtime_said_goes_to_the_log_under_the_runs_id_and_not_into_the_run(world, caplog):
    world.runtime.fail("snapshot", RuntimeFailure("quota of acme exceeded"))
    run = await world.controller.sleep("w")
    assert "acme" not in run.to_json()
    assert [run.id in line for line in caplog.messages if "acme" in line] == [True]


async def test_a_receipt_names_no_hold_session_or_task_and_stays_small(world):
    await world.workspaces.register("w", {"acme-session": "acme-task"}, name="acme", labels={"user": "acme"})
    await world.controller.tasks.put("acme-child", "queued", "acme-task")
    for number in range(100):
        await world.workspaces.hold("w", f"acme-{number}")
    run = await world.controller.sleep("w")
    assert "acme" in (await world.controller.verdict("w")).to_json()
    assert "acme" not in run.to_json()
    assert len(run.verdict.blockers) == 16


async def test_an_overlapping_run_is_refused_and_leaves_no_row(world):
    pause, sleep = await world.sleep_until("snapshot")
    for attempt in world.configure().sleep, world.controller.request_sleep:
        with pytest.raises(SleepRefused, match="run_in_progress"):
            await attempt("w")
    pause.resume()
    assert [(await sleep).id] == [run.id for run in await world.controller.runs("w")]


async def test_a_dead_runs_checkpoint_is_no_authority_for_the_next(world):
    _, sleep = await world.sleep_until("stop")
    await world.kill(sleep)
    await world.report("prompting")
    await world.sweep_after(MINUTE)
    wake, takeover, dead = await world.controller.runs("w")
    assert (dead.failure.category, dead.checkpoint, receipts(dead)[-1]) == (
        "owner_lost",
        "at_stop",
        ("stop", "abandoned"),
    )
    assert (takeover.continues, takeover.phase, wake.phase) == (dead.id, "aborted", "completed")
    assert world.runtime.steps == ["snapshot", "verify", "stop", "wake"]


async def test_a_sweep_keeps_the_queue_that_it_saw_whatever_happens_later(world):
    await world.add("parent", task="t")
    await world.controller.tasks.put("child", "queued", "t")
    await world.sweep_after(T)
    version, retry_at = (await world.get("parent")).evidence_version, (await world.get("parent")).sleep_at
    await world.controller.admin.delete("parent")
    sweep = await last(world, "sweep")
    assert (sweep.phase, set(sweep.queue), sweep.policy_digest) == (
        "completed",
        {"w", "parent"},
        Policy().digest,
    )
    assert [each.to_dict() for each in sweep.deferred] == [
        {
            "workspaceId": "parent",
            "evidenceVersion": version,
            "reason": "child_work_active",
            "retryAt": retry_at,
        }
    ]


async def test_a_sweep_out_of_time_starts_no_sleep_and_its_successor_follows_at_once(world):
    world.configure(limits=Limits(concurrent_sleeps=1, sweep_budget="10s"))
    await world.add("x")
    await world.clock.advance(T)
    pause = world.runtime.pause("snapshot")
    sweeping = world.spawn(world.controller.sweep())
    await world.clock.advance("9s")
    await world.clock.settle()
    successor, first = [run for run in await world.controller.runs() if run.kind == "sweep"]
    assert (first.phase, first.handoff, world.runtime.steps) == ("budget_continuation", ("x",), ["snapshot"])
    assert (successor.continues, successor.created_at) == (first.id, first.ended_at)
    pause.resume()
    await sweeping
    assert await world.state("x") == "asleep"


async def test_what_an_operator_does_by_hand_leaves_a_receipt(world):
    admin = world.controller.admin
    for act in admin.record_stop, admin.record_start, admin.retry:
        await act("w")
    await world.controller.sleep("w", force=True)
    assert [(run.kind, run.trigger, run.checkpoint) for run in await world.controller.runs("w")] == [
        ("sleep", "forced", "stop"),
        ("retry", "requested", "record"),
        ("outside_start", "requested", "record"),
        ("outside_stop", "requested", "record"),
    ]
