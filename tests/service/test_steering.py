"""Registering, sleeping, waking, holding and deleting through the API, and what an operator can do."""

import asyncio

from prometheus_client.parser import text_string_to_metric_families

from idleness import Busy, Limits, Policy, Run, RuntimeFailure, SleepController, Workspace
from idleness.durations import HOUR, MINUTE
from idleness.records.queries import Query
from idleness.testing import FakeRuntime
from idleness_adapters.fleet.housekeeping import proxy_owner
from idleness_adapters.fleet.local import LocalFleet
from idleness_adapters.service.http.app import create_app
from tests.core.world import T
from tests.service.served import W


async def test_a_requested_sleep_does_not_wait_for_the_interval_unless_asked_to(api):
    refused = await api.call("POST", f"{W}/sleep", {"ifDue": True})
    assert (refused.status_code, refused.json()["verdict"]["reason"]) == (409, "idle_interval_pending")
    run = await api.ok("POST", f"{W}/sleep")
    assert (run["phase"], run["checkpoint"]) == ("completed", "stop")
    assert (await api.ok("GET", f"/v1/runs/{run['id']}"))["receipts"] == run["receipts"]


async def test_every_sleep_that_does_not_happen_is_a_409_with_the_verdict(api):
    async def refusal():
        response = await api.call("POST", f"{W}/sleep")
        assert response.status_code == 409
        problem = response.json()
        return problem["error"], problem.get("reason"), problem["state"], problem["verdict"]["conclusive"]

    await api.tell("prompting")
    assert await refusal() == ("sleep_refused", "prompt_turn_active", "awake", True)
    await api.tell("idle")
    api.runtime.fail("stop", Busy())
    assert await refusal() == ("sleep_refused", "runtime_busy", "awake", True)
    api.runtime.fail("verify")
    assert await refusal() == ("sleep_failed", None, "awake", True)
    await api.ok("POST", f"{W}/sleep")
    assert await refusal() == ("sleep_refused", "not_awake", "asleep", True)


async def test_a_forced_sleep_ignores_the_verdict_but_not_a_bad_snapshot(api):
    await api.tell("prompting")
    api.runtime.fail("verify")
    assert (await api.call("POST", f"{W}/sleep", {"force": True})).status_code == 409
    assert (await api.ok("POST", f"{W}/sleep", {"force": True}))["trigger"] == "forced"
    assert api.runtime.steps == ["snapshot", "verify", "snapshot", "verify", "stop"]


async def test_other_reapers_are_told_that_asleep_or_in_mid_sleep_is_not_dead(api):
    assert (await api.view())["dormant"] is False
    pause = api.runtime.pause("snapshot")
    await api.clock.advance(T)
    assert [(await api.view())[name] for name in ("state", "dormant")] == ["preparing", True]
    assert (await api.call("DELETE", W)).status_code == 409
    pause.resume()
    await api.clock.settle()
    assert [(await api.view())[name] for name in ("state", "dormant")] == ["asleep", True]


async def test_a_wake_after_a_long_sleep_answers_200_and_starts_a_full_interval(api):
    await api.clock.advance(T + HOUR)
    woken = await api.wake()
    assert (woken.status_code, woken.json()["state"]) == (200, "awake")
    assert woken.json()["verdict"]["retryAt"] == woken.json()["stateSince"] + T


async def test_a_slow_wake_answers_202_with_a_run_to_poll(api):
    await api.clock.advance(T + HOUR)
    pause = api.runtime.pause("wake")
    slow = await api.wake()
    assert (slow.status_code, slow.json()["state"], slow.json()["run"]["kind"]) == (202, "waking", "wake")
    pause.resume()
    await api.clock.settle()
    assert (await api.ok("GET", slow.headers["Location"]))["phase"] == "completed"


async def test_a_wake_that_keeps_failing_is_flagged_and_stays_owed_across_a_restart(api):
    await api.ok("POST", f"{W}/sleep")
    api.runtime.fail("wake", times=4)
    failed = await api.wake()
    assert (failed.status_code, failed.json()["run"]["failure"]["category"]) == (202, "runtime_error")
    await api.clock.advance(4000)
    [flagged] = (await api.ok("GET", "/v1/workspaces?flagged=true"))["workspaces"]
    assert flagged["attention"] == "wake_failing"
    await api.restart()
    await api.clock.advance(MINUTE)
    assert [(await api.view())[name] for name in ("state", "attention")] == ["awake", None]


async def test_an_existing_fleet_is_brought_in_as_it_is(api):
    body = {
        "runtime": "default",
        "name": "Old one",
        "state": "asleep",
        "snapshot": "vol-7",
        "labels": {"zone": "a"},
        "policy": {"idleAfter": "1 h"},
    }
    view = await api.ok("PUT", "/v1/workspaces/old", body)
    assert (view["state"], view["name"], view["policy"]["idleAfter"]) == ("asleep", "Old one", HOUR)
    await api.wake("old")
    [(step, call)] = api.runtime.calls
    assert (step, call.snapshot, call.labels) == ("wake", "vol-7", {"zone": "a"})


async def test_a_repeated_registration_keeps_the_state_and_gives_the_same_token(api):
    await api.ok("POST", f"{W}/sleep")
    again = await api.ok("PUT", W, {"runtime": "default", "labels": {"machine": "new"}})
    assert (again["state"], again["token"], again["labels"]) == (
        "asleep",
        api.tokens["w"],
        {"machine": "new"},
    )
    assert again["sessions"][0]["taskId"] == "parent"


async def test_a_replacement_machine_takes_over_though_its_clock_is_behind(api):
    await api.tell(epoch=2000, sequence=50)
    await api.ok("POST", f"{W}/sleep")
    await api.wake()
    await api.tell("prompting", epoch=1000, sequence=1)
    await api.tell("idle", epoch=2000, sequence=51)
    [session] = (await api.view())["sessions"]
    assert (session["activity"], session["taskId"]) == ("prompting", "parent")


async def test_what_was_done_outside_is_recorded_with_a_receipt(api):
    stop = await api.ok("POST", f"{W}/stopped", {"snapshot": "by-hand"})
    assert [(await api.view())[name] for name in ("state", "snapshot")] == ["asleep", "by-hand"]
    start = await api.ok("POST", f"{W}/started")
    assert await api.state() == "awake"
    assert [run["id"] for run in (await api.ok("GET", f"{W}/runs"))["runs"]] == [start["id"], stop["id"]]
    assert (stop["kind"], start["kind"], api.runtime.steps) == ("outside_stop", "outside_start", [])


async def test_a_failing_snapshot_is_flagged_after_bounded_attempts_and_can_be_retried(api):
    await api.register("w", policy={"maxAttempts": 2})
    api.runtime.fail("snapshot", times=2)
    await api.clock.advance(T)
    await api.restart()
    await api.clock.advance(HOUR)
    assert (await api.ok("GET", "/v1/summary"))["attention"] == {"sleep_failing": 1}
    assert api.runtime.steps == ["snapshot"] * 2
    assert (await api.ok("POST", f"{W}/retry"))["kind"] == "retry"
    await api.clock.advance(1000)
    assert await api.state() == "asleep"


async def test_the_pause_switch_stops_scheduled_sleeps_until_it_is_lifted(api):
    await api.ok("PUT", "/v1/pause")
    await api.restart()
    await api.clock.advance(2 * T)
    assert (await api.state(), (await api.ok("GET", "/v1/summary"))["paused"]) == ("awake", True)
    await api.ok("DELETE", "/v1/pause")
    await api.clock.advance(5 * MINUTE)
    assert await api.state() == "asleep"


async def test_an_observing_service_stops_nothing_even_if_forced(api):
    await api.restart(Policy(observe=True))
    await api.register("w", policy={"observe": False})
    await api.clock.advance(2 * T)
    assert (await api.view())["observed"]["sleeps"] == 1
    assert (await api.call("POST", f"{W}/sleep", {"force": True})).json()["reason"] == "observing"
    assert api.runtime.steps == []


async def test_the_cap_on_stops_applies_to_requested_sleeps(api):
    await api.restart(limits=Limits(stops_per_minute=1, poll="5m"))
    await api.register("second")
    await api.ok("POST", f"{W}/sleep")
    assert (await api.call("POST", "/v1/workspaces/second/sleep")).json()["reason"] == "throttled"
    await api.clock.advance(MINUTE)
    await api.ok("POST", "/v1/workspaces/second/sleep")


async def test_a_hung_runtime_delays_no_other(api):
    hung = FakeRuntime()
    hung.pause("snapshot")
    limits = Limits(concurrent_sleeps=1, poll="5m")
    await api.restart(runtimes={"hung": hung, "default": api.runtime}, limits=limits)
    await api.register("a", runtime="hung", policy={"idleAfter": "14m"})
    await api.clock.advance(T)
    assert (await api.state("a"), await api.state("w")) == ("preparing", "asleep")


async def test_a_providers_own_timer_is_renewed_while_busy_and_not_once_asleep(api):
    renewed = []

    async def keepalive(call):
        renewed.append(api.clock.now())

    api.runtime.keepalive = keepalive
    await api.register("w")
    await api.tell("prompting")
    await api.clock.advance(5 * MINUTE)
    assert len(renewed) == 6
    await api.tell("idle")
    await api.ok("POST", f"{W}/sleep")
    await api.clock.advance(5 * MINUTE)
    assert len(renewed) == 6


async def test_a_hold_keeps_it_awake_and_a_renewal_does_not_undo_a_release(api):
    own, hold = {"token": api.tokens["w"]}, f"{W}/holds/deploy"
    [timed] = (await api.ok("PUT", hold, {"for": "1h"}, **own))["holds"]
    assert (timed["key"], timed["until"]) == ("deploy", api.clock.now() + HOUR)
    await api.clock.advance(2 * T)
    assert (await api.view())["verdict"]["blockers"][0]["id"] == "deploy"
    await api.ok("DELETE", hold, **own)
    assert (await api.call("PUT", hold, {"renewal": True}, **own)).status_code == 404
    await api.clock.advance(T)
    assert await api.state() == "asleep"


async def test_listing_is_paged_and_filtered(api):
    for id in "abcd":
        await api.register(id)
    await api.ok("POST", "/v1/workspaces/c/sleep")
    seen, query = [], {"limit": 2}
    while query.get("after", "") is not None:
        page = await api.ok("GET", "/v1/workspaces", params=query)
        seen.append([each["id"] for each in page["workspaces"]])
        query["after"] = page["next"]
    assert seen == [["a", "b"], ["c", "d"], ["w"]]
    assert [each["id"] for each in (await api.ok("GET", "/v1/workspaces?state=asleep"))["workspaces"]] == [
        "c"
    ]


async def test_deleting_archives_the_runs_and_gc_keeps_the_archive_for_longer(api):
    await api.register("w", name="Pretty")
    await api.clock.advance(T + 1000)
    assert await api.ok("DELETE", W) == {"archivedRuns": 1}
    assert (await api.call("GET", f"{W}/runs")).status_code == 404
    assert [run["kind"] for run in (await api.ok("GET", "/v1/runs"))["runs"]] == ["sweep"]
    pruned = (await api.ok("POST", "/v1/gc", {"retention": {"maxAge": 0}}))["pruned"]
    assert (pruned["runs"]["count"], pruned["archivedRuns"]["count"]) == (1, 0)
    [run] = (await api.ok("GET", f"{W}/runs?archived=true&limit=5"))["runs"]
    assert (run["kind"], run["workspaceName"]) == ("sleep", "Pretty")


async def test_classify_answers_as_the_library_does(api):
    question = {"now": T, "state": {"activity": "idle", "activityAt": 0}}
    assert (await api.ok("POST", "/v1/classify", question))["reason"] == "child_work_unknown"
    checked = question | {"childWork": {"outcome": "not_checked"}}
    assert (await api.ok("POST", "/v1/classify", checked))["idle"] is True


async def test_metrics_count_states_blockers_aborts_lapses_and_wakes(api):
    await api.register("busy")
    await api.tell("prompting", id="busy")
    await api.call("POST", "/v1/workspaces/busy/sleep")
    await api.tell(runtimeWorkState="active")
    await api.clock.advance(T + MINUTE)
    await api.wake()
    samples = {
        (sample.name.removeprefix("idleness_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families((await api.call("GET", "/metrics")).text)
        for sample in family.samples
    }
    expected = {
        ("workspaces", "awake"): 2,
        ("workspaces", "asleep"): 0,
        ("blocked_workspaces", "prompt_turn_active"): 1,
        ("sleep_aborts_total", "before_sleep", "prompt_turn_active"): 1,
        ("lapsed_leases_total", "expiry"): 1,
        ("wake_seconds_count",): 1,
        ("slept_seconds",): 60,
    }
    assert {name: samples[name] for name in expected} == expected


async def test_a_marker_in_inputs_and_errors_reaches_the_log_but_no_answer_and_no_record(api, caplog):
    marker = "s3cret-marker"
    await api.tell(prompt=marker, title=marker)
    await api.tell(marker)
    await api.tell(promptStartedAt=marker)
    await api.call("GET", W, token=marker)
    await api.call("PUT", W, content=f'{{"runtime": {marker}')
    for step, error in (
        ("snapshot", RuntimeFailure(marker)),
        ("verify", KeyError(marker)),
        ("stop", Busy(marker)),
    ):
        api.runtime.fail(step, error)
        assert (await api.call("POST", f"{W}/sleep")).status_code == 409
    await api.ok("POST", f"{W}/sleep")
    api.runtime.fail("wake", OSError(marker))
    await api.wake()
    for path in W, f"{W}/runs", "/v1/runs", "/v1/workspaces", "/metrics":
        assert (await api.call("GET", path)).status_code == 200

    stored = "".join(
        [each.to_json() for kind in (Workspace, Run) for each in await api.store.find(Query(kind))]
    )
    assert "runtime_error" in stored
    assert marker not in stored + "".join(api.answers)
    assert api.tokens["w"] not in stored + "".join(api.answers[1:])
    assert marker in caplog.text


async def test_over_proxies_workspaces_a_sleep_is_a_request_that_the_owner_carries_out(api):
    name = "my project/é"
    proxy = SleepController(api.store, api.runtime, clock=api.clock, owner=proxy_owner(name))
    await proxy.workspaces.register(name)
    await proxy.workspaces.observe(name, "s")
    onlooker = SleepController(api.store, clock=api.clock, owner="")
    api.transport.app = create_app(LocalFleet(onlooker, api.home), api.admin, service=False)
    path = "/v1/workspaces/my%20project%2F%C3%A9"

    asking = asyncio.ensure_future(api.ok("POST", f"{path}/sleep"))
    await api.clock.advance(1000)
    assert await api.state(name) == "awake"
    api.spawn(proxy.run())
    assert (await api.while_time_passes(asking))["phase"] == "completed"
    assert (await api.call("PUT", W, {"runtime": "default"})).status_code == 405


async def test_every_counter_starts_at_zero_so_that_the_first_failure_is_an_increase(api):
    async def counts():
        families = text_string_to_metric_families((await api.call("GET", "/metrics")).text)
        samples = (each for family in families for each in family.samples if each.name.endswith("_total"))
        return {(each.name, *each.labels.values()): each.value for each in samples}

    before = await counts()
    await api.tell(runtimeWorkState="active")
    await api.controller.sleep("w")
    await api.clock.advance("5m")
    for step, error in ("snapshot", None), ("stop", Busy()):
        api.runtime.fail(step, error)
        await api.controller.sleep("w")
    await api.controller.sleep("w")
    after = await counts()
    assert (set(before.values()), after.keys()) == ({0}, before.keys())
    assert len({name for (name, *_), count in after.items() if count}) == 5
