"""What holds on Docker, Podman and Kubernetes alike."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from idleness import Call, Fenced, SleepController, SystemClock
from idleness.testing import MemoryStore
from tests.engines.fleets import Fleet
from tests.service.processes import eventually

pytestmark = pytest.mark.engines

SLOW_TO_STOP = 'echo started >> /data/starts; trap "echo stopping; sleep 4; exit 0" TERM; sleep inf & wait'


def test_a_label_is_enough_to_be_discovered_to_sleep_and_to_wake_with_the_same_files(fleet, engine, name):
    engine.create(name, settings={"idle-after": "2s", "lease": "90 s"})
    fleet.shows(name, state="awake")
    fleet.report(name, "prompting")
    engine.sh(name, "echo kept > /data/notes")
    policy = fleet.view(name)["policy"]
    assert (policy["idleAfter"], policy["lease"]) == (2000, 90_000)

    refused = fleet.sleep(name)
    assert (refused["error"], refused["reason"], engine.runs(name)) == (
        "sleep_refused",
        "prompt_turn_active",
        True,
    )

    fleet.report(name, "idle")
    fleet.shows(name, state="asleep")
    assert not engine.runs(name)

    fleet.ok("PUT", f"workspaces/{name}/holds/reader", {"for": "1h"})
    fleet.shows(name, state="awake")
    assert engine.sh(name, "cat /data/notes") == "kept"
    assert fleet.runs(name)[-3:] == ["sleep aborted", "sleep completed", "wake completed"]


def test_each_row_of_the_drift_table(fleet, engine, name):
    engine.create(name, running=False)
    fleet.shows(name, state="asleep")

    engine.start(name)
    fleet.shows(name, state="awake")
    engine.stop(name)
    fleet.shows(name, state="asleep")
    assert fleet.runs(name) == ["outside_start completed", "outside_stop completed"]

    engine.remove(name)
    fleet.shows(name, attention="missing")
    code, said = fleet.idleness("wake", name)
    assert (code, "(missing)" in said, engine.read(name)) == (1, True, None)
    assert fleet.idleness("why", name)[1].startswith(f"{name} is missing. It was last known to be asleep.")

    fleet.ok("POST", "gc", {})
    assert fleet.view(name)
    fleet.ok("POST", "gc", {"retention": {"maxAge": 0}})
    assert fleet.view(name) is None


def test_a_kill_is_recorded_and_a_wake_brings_it_back(fleet, engine, name):
    fleet.add(name)
    engine.sh(name, "echo kept > /data/notes")
    before = len(fleet.runs(name))
    engine.kill(name)
    eventually(lambda: any(run.startswith("outside_") for run in fleet.runs(name)[before:]))
    fleet.wake(name)
    assert engine.sh(name, "cat /data/notes") == "kept"


async def test_a_wake_checks_the_truth_even_if_nothing_is_watching(runtime, engine, name):
    engine.create(name)
    controller = SleepController(MemoryStore(), runtime)
    await controller.workspaces.register(name)
    engine.stop(name)
    assert (await controller.wake(name)).woken
    assert engine.sh(name, "echo up") == "up"
    assert {run.kind for run in await controller.runs(name)} == {"outside_stop", "wake"}


async def test_a_stale_fence_is_refused(runtime, engine, name):
    engine.create(name)
    await runtime.wake(Call(name, "newer", 8, None, {}))
    with pytest.raises(Fenced):
        await runtime.stop(Call(name, "older", 7, None, {}))
    assert engine.sh(name, "echo up") == "up"
    await runtime.stop(Call(name, "newest", 9, None, {}))
    with pytest.raises(Fenced):
        await runtime.wake(Call(name, "newer", 8, None, {}))
    assert not engine.runs(name)


async def test_a_wake_does_not_take_one_that_is_still_being_stopped_for_awake(runtime, engine, name):
    engine.create(name, script=SLOW_TO_STOP)
    sent_at = SystemClock().now()
    stopping = asyncio.create_task(runtime.stop(Call(name, "abandoned", 1, None, {})))
    await asyncio.to_thread(eventually, lambda: engine.was_told_to_stop(name))
    stopping.cancel()
    await runtime.wake(Call(name, "next", 2, None, {}, sent_at))
    assert engine.sh(name, "cat /data/starts").split() == ["started"] * 2


def test_nothing_without_the_label_is_touched_even_if_it_is_registered(fleet, engine, name):
    engine.create(name, enable=None)
    engine.create(f"{name}-yes", enable="yes", running=False)
    fleet.register(name, "engine")
    fleet.shows(name, attention="missing")
    assert fleet.sleep(name, force=True)["reason"] == "missing"
    assert fleet.idleness("wake", name)[0] == 1
    eventually(lambda: fleet.logged(f"{name}-yes is left alone: its label idleness.enable must be"))
    assert (engine.runs(name), fleet.view(f"{name}-yes")) == (True, None)
    assert "idleness.fence" not in str(engine.read(name))


def test_a_bad_label_is_named_and_harms_no_other(fleet, engine, name):
    fleet.add(name, settings={"idle-after": "1s", "ceiling": "900", "max-wrok": "1h"})
    fleet.shows(name, state="asleep", attention="bad_label")
    said = fleet.idleness("why", name)[1]
    assert "The label idleness.ceiling cannot be used: '900' is not a duration" in said
    assert "did you mean 'idleness.max-work'?" in said
    assert len(fleet.logged(f"the label idleness.ceiling of {name}")) == 1


def test_at_max_awake_a_working_one_is_stopped_and_woken(fleet, engine, name):
    engine.create(name, running=False, settings={"max-awake": "4s"})
    fleet.shows(name, state="asleep")
    fleet.ok("PUT", f"workspaces/{name}/holds/job", {"for": "1h"})
    eventually(lambda: fleet.runs(name)[:3] == ["wake completed", "sleep completed", "wake completed"])
    assert fleet.ok("GET", f"workspaces/{name}/runs")["runs"][-2]["trigger"] == "max_awake"
    engine.remove(name)


def test_two_replicas_record_each_change_once(fleet, engine, name, tmp_path):
    replica = Fleet(tmp_path, engine)
    replica.env["IDLENESS_DB"] = str(fleet.folder / "idleness.db")
    with replica:
        engine.create(name, running=False)
        replica.shows(name, state="asleep")
        engine.start(name)
        replica.shows(name, state="awake")
        replica.report(name)
        assert replica.sleep(name)["phase"] == "completed"
        fleet.wake(name)
    assert fleet.runs(name) == ["outside_start completed", "sleep completed", "wake completed"]


def test_an_engine_that_crashes_in_mid_sleep_loses_nothing_and_is_watched_again(fleet, engine, name):
    bystander, sleeper = f"{name}-up", f"{name}-down"
    fleet.add(bystander)
    engine.create(sleeper, running=False)
    fleet.add(name, script=SLOW_TO_STOP)
    engine.sh(name, "echo kept > /data/notes")
    before = {id: (fleet.shows(id)["state"], fleet.runs(id)) for id in (bystander, sleeper)}

    with ThreadPoolExecutor() as pool:
        sleeping = pool.submit(fleet.sleep, name)
        eventually(lambda: engine.was_told_to_stop(name))
        with engine.down():
            eventually(lambda: fleet.logged("cannot watch engine"))
            assert fleet.view(name)["state"] != "asleep"
            assert {id: (fleet.view(id)["state"], fleet.runs(id)) for id in before} == before
            code, said = fleet.idleness("wake", bystander)
            assert (code, "(unreachable)" in said) == (1, True)
        sleeping.result()

    fleet.wake(name)
    assert engine.sh(name, "cat /data/notes") == "kept"
    fleet.shows(bystander, state="awake", wakeOwed=False, attention=None)
    engine.stop(bystander)
    fleet.shows(bystander, state="asleep")
    assert (fleet.runs(sleeper), fleet.view(name)["state"], engine.runs(name)) == (
        before[sleeper][1],
        "awake",
        True,
    )
