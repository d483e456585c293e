"""Activity reports, from the request to the sleep that follows or does not."""

import pytest

from idleness import Policy
from idleness.durations import HOUR, MINUTE
from tests.core.world import T
from tests.service.served import ACTIVITY, W

WORKING = {"runtimeWorkState": "active", "runtimeWorkCount": 1, "runtimeWorkSource": "claude_sdk"}


async def every_minute(api, minutes, activity="idle", **fields):
    for _ in range(minutes):
        await api.clock.advance(MINUTE)
        await api.tell(activity, **fields)


async def test_repeats_health_checks_and_reads_do_not_put_off_the_sleep(api):
    for _ in range(14):
        await every_minute(api, 1)
        await api.ok("GET", "/healthz", token=None)
        assert (await api.view())["state"] == "awake"
    await api.clock.advance(MINUTE)
    assert (await api.view())["state"] == "asleep"
    assert api.runtime.steps == ["snapshot", "verify", "stop"]


async def test_work_that_outlives_its_turn_holds_and_a_full_interval_follows_it(api):
    for _ in range(30):
        await every_minute(api, 1, **WORKING, runtimeWorkProgressAt=api.clock.now())
    [blocker] = (await api.view())["verdict"]["blockers"]
    assert (blocker["reason"], blocker["source"]) == ("runtime_work_lease_active", "claude_sdk")

    await api.tell(runtimeWorkState="inactive")
    await api.clock.advance(T - 1)
    assert await api.state() == "awake"
    await api.clock.advance(1)
    assert await api.state() == "asleep"


async def test_a_repeated_report_renews_its_lease_but_not_past_the_ceiling(api):
    report = {**WORKING, "runtimeWorkProgressAt": api.clock.now()}
    await api.tell(**report)
    await every_minute(api, 29, **report)
    assert await api.state() == "awake"
    await api.clock.advance(MINUTE)
    [run] = (await api.ok("GET", f"{W}/runs"))["runs"]
    assert (run["phase"], run["lapsed"][0]["bound"]) == ("completed", "ceiling")


async def test_the_lease_of_a_dead_reporter_expires_and_the_sleep_names_it(api):
    await api.tell(**WORKING)
    await api.clock.advance(T)
    [run] = (await api.ok("GET", f"{W}/runs"))["runs"]
    assert (run["phase"], run["lapsed"][0]["bound"]) == ("completed", "expiry")


async def test_a_hung_turn_that_keeps_reporting_sleeps_once_stale(api):
    started = api.clock.now()
    for _ in range(4):
        assert (await api.tell("prompting", promptStartedAt=started)).status_code == 204
        await api.clock.advance(30 * MINUTE)
    assert await api.state() == "asleep"
    assert (await api.tell("prompting", promptStartedAt=started)).status_code == 204
    await api.clock.advance(MINUTE)
    assert await api.state() == "asleep"


@pytest.mark.parametrize(
    ("newer", "late"),
    [
        ({"promptStartedAt": 7}, {"promptStartedAt": 7}),
        ({"promptStartedAt": 8}, {"promptStartedAt": 7}),
        ({"epoch": 1, "sequence": 2}, {"epoch": 1, "sequence": 1}),
        ({"epoch": 2, "sequence": 1}, {"epoch": 1, "sequence": 9}),
    ],
    ids=["same turn", "earlier turn", "earlier report", "earlier process"],
)
async def test_a_late_prompting_report_is_ignored(api, newer, late):
    await api.tell("idle", **newer)
    assert (await api.tell("prompting", **late)).status_code == 204
    await api.clock.advance(T)
    assert await api.state() == "asleep"


@pytest.mark.parametrize("skew", [-24 * HOUR, 24 * HOUR], ids=["slow", "fast"])
async def test_a_skewed_clock_neither_shortens_a_lease_nor_pins_the_workspace(api, skew):
    await api.tell(**WORKING, runtimeWorkProgressAt=api.clock.now() + skew)
    assert (await api.view())["verdict"]["retryAt"] == api.clock.now() + 5 * MINUTE
    await api.clock.advance(T)
    assert await api.state() == "asleep"


async def test_a_workspace_that_never_reports_is_inconclusive_and_stays_awake(api):
    await api.ok("PUT", "/v1/workspaces/mute", {"runtime": "default", "sessions": [{"id": "s"}]})
    await api.clock.advance(2 * T)
    view = await api.view("mute")
    assert (view["state"], view["verdict"]["conclusive"]) == ("awake", False)
    assert await api.state("w") == "asleep"


@pytest.mark.parametrize("step", ["snapshot", "verify"])
async def test_work_that_starts_and_ends_in_preparation_aborts_the_sleep(api, step):
    pause = api.runtime.pause(step)
    await api.clock.advance(T)
    assert (await api.tell("prompting")).status_code == 204
    await api.tell("idle")
    pause.resume()
    await api.clock.settle()
    assert await api.state() == "awake"
    assert "stop" not in api.runtime.steps


async def test_a_prompt_under_a_stop_is_refused_and_the_workspace_is_woken_for_the_retry(api):
    pause = api.runtime.pause("stop")
    await api.clock.advance(T)
    assert (await api.tell("idle")).status_code == 204
    for _ in range(2):
        late = await api.tell("prompting")
        assert (late.status_code, late.json()["error"], late.json()["state"]) == (409, "too_late", "stopping")
    pause.resume()
    await api.clock.advance(1000)
    assert api.runtime.steps[-2:] == ["stop", "wake"]
    assert (await api.tell("prompting")).status_code == 204


async def test_after_an_outage_of_the_service_nothing_expires_for_one_lease(api):
    await api.register("idle")
    await api.tell(**WORKING)
    await api.kill(api.tasks.pop())
    await api.clock.advance(7 * HOUR)
    await api.start()
    await api.clock.advance(4 * MINUTE)
    assert (await api.state("w"), await api.state("idle")) == ("awake", "asleep")
    await api.clock.advance(2 * MINUTE)
    assert await api.state("w") == "asleep"


async def test_a_lost_store_gives_503_and_no_sleep_and_then_recovers(api):
    api.link.broken = True
    for response in await api.tell("prompting"), await api.call("GET", "/healthz"), await api.call("GET", W):
        assert (response.status_code, response.headers["Retry-After"]) == (503, "1")
        assert "is down" not in response.text
    await api.clock.advance(2 * T)
    assert api.runtime.steps == []
    api.link.broken = False
    assert (await api.tell()).status_code == 204
    await api.clock.advance(5 * MINUTE)
    assert await api.state() == "asleep"


async def test_the_answer_says_how_often_to_report(api):
    await api.register("brisk", policy={"lease": "9s"})
    assert (await api.tell(id="brisk")).headers["Idleness-Renew-Every"] == "3000"
    assert (await api.tell()).headers["Idleness-Renew-Every"] == str(Policy().renew_every)


async def test_a_report_for_a_deleted_workspace_or_closed_session_is_a_404(api):
    await api.ok("DELETE", f"{W}/sessions/s", token=api.tokens["w"])
    assert (await api.tell()).json()["message"] == "workspace 'w' has no session 's'"
    await api.ok("DELETE", W)
    response = await api.call("POST", ACTIVITY, {"activity": "idle"}, token=api.tokens["w"])
    assert (response.status_code, response.json()["message"]) == (404, "there is no workspace 'w'")
