"""What the page is given to show is true, and agrees with itself. None of this needs a browser."""

import re

import pytest

from idleness import Policy, StillAsleep
from idleness.durations import HOUR, MINUTE
from idleness.evidence.processes import Detached
from idleness.records.local_proxy import LocalProxy
from idleness.signals import Opened, TurnEnded, TurnStarted
from idleness_adapters.fleet import local
from tests.core.engine import Inspectable
from tests.page.site import a_dev_server, flagged
from tests.service.served import Served


class Screens(Served):
    async def fleet(self, **query):
        return await self.ok("GET", "/v1/page/fleet", params=query)

    async def screen(self):
        return await self.ok("GET", "/v1/page/workspace?id=w")

    async def notes(self, row):
        return [span["note"] for span in (await self.screen())["timeline"]["spans"] if span["row"] == row]

    async def activities(self):
        """By filter, once it is checked that each count is that of its rows."""
        found = {}
        for show in "working", "idle":
            screen = await self.fleet(show=show)
            assert screen["counts"][show] == len(screen["rows"])
            found |= {row["id"]: (show, row["activity"]) for row in screen["rows"]}
        return found

    async def as_a_proxy(self):
        await self.add("w")
        proxy = LocalProxy(Detached(1, "idleness", 1), "agent", "/project")
        await self.workspaces.mirror("w", (await self.get()).sessions, proxy=proxy)


@pytest.fixture
async def world(tmp_path):
    async with Screens(tmp_path) as world:
        await world.start()
        yield world


@pytest.fixture(params=[0, local.FEW], ids=["many", "few"])
def _size(request, monkeypatch):
    monkeypatch.setattr(local, "FEW", request.param)


WORKING, IDLE = ("working", "working"), ("idle", "idle")


@pytest.mark.usefixtures("_size")
async def test_a_filter_and_its_rows_agree_once_work_has_ended_during_a_pause(world):
    await world.controller.admin.pause()
    for id in "held", "leased":
        await world.add(id)
    await world.workspaces.hold("held", "deploy", MINUTE)
    await world.observe(Opened("k", "acp_tool_call"), id="leased")
    assert await world.activities() == {"held": WORKING, "leased": WORKING}
    await world.clock.advance("2m")
    assert await world.activities() == {"held": IDLE, "leased": WORKING}
    await world.clock.advance("1h")
    assert await world.activities() == {"held": IDLE, "leased": IDLE}


@pytest.mark.usefixtures("_size")
async def test_a_filter_and_its_rows_agree_on_child_tasks(world):
    tasks = world.controller.tasks
    await world.add("w", "parent", policy=Policy(sleep_while_waiting=True))
    for child in "a", "b":
        await tasks.put(child, "in_progress", "parent")
    await world.observe(TurnStarted(), TurnEnded())
    await world.add("joined", "parent")
    await world.workspaces.close_session("w", "s")
    assert await world.activities() == {"w": IDLE, "joined": WORKING}

    await world.workspaces.close_session("joined", "s")
    await world.add("w", "parent")
    await tasks.put("a", "completed")
    assert await world.activities() == {"w": WORKING, "joined": IDLE}
    await tasks.wait("w", "s", "key", ["b"])
    assert (await world.activities())["w"] == IDLE
    await tasks.put("c", "in_progress", "parent")
    assert (await world.activities())["w"] == WORKING
    for child in "c", "b":
        await tasks.put(child, "completed")
    await world.clock.advance("1s")
    assert (await world.activities())["w"] == IDLE


@pytest.mark.usefixtures("_size")
async def test_the_counts_add_up_when_some_are_missing(world):
    await world.restart(runtimes=(engine := Inspectable()))
    for id in "abcd":
        await world.add(id)
    for id in "cd":
        await world.controller.sleep(id)
    for id in "bd":
        engine.gone.add(id)
        await world.controller.wake(id)
    screen = await world.fleet()
    counted = {name: count for name, count in screen["counts"].items() if count}
    assert counted == {"all": 4, "idle": 1, "asleep": 1, "missing": 2, "flagged": 2}
    assert screen["totals"] == "1 awake (1 idle), 1 asleep, 2 missing; 0s slept in all"
    for show, ids in ("idle", "a"), ("asleep", "c"), ("missing", "bd"):
        assert [row["id"] for row in (await world.fleet(show=show))["rows"]] == [*ids]


async def test_a_pause_is_not_said_to_outlast_max_awake(world):
    await world.controller.admin.pause()
    await world.add("w", policy=Policy(max_awake="1h"))
    screen, until = await world.screen(), "awake until max_awake forces it to sleep in 1h, because scheduled"
    assert until in screen["why"]
    assert [until in each for each in screen["remarks"]] == [True]
    await world.clock.advance("1h")
    assert (await world.screen())["condition"] == "asleep"


async def test_it_needs_attention_after_flag_after_though_nothing_more_is_heard(world):
    await world.add("w", policy=Policy(flag_after="10m"))
    await world.workspaces.hold("w", "forgotten", HOUR)
    await world.clock.advance(10 * MINUTE - 1)
    assert (await world.fleet())["counts"]["flagged"] == 0
    await world.clock.advance(1)
    screen = await world.fleet(show="flagged")
    assert (screen["counts"]["flagged"], [row["flagged"] for row in screen["rows"]]) == (1, [True])


async def test_a_retry_through_the_api_tries_the_sleep_again(world):
    await flagged(world)
    await world.ok("POST", "/v1/workspaces/w/retry")
    await world.clock.advance("1s")
    assert world.runtime.stopped == {"w"}


async def test_a_retry_does_not_hurry_a_scheduled_sleep_that_is_no_longer_due(world):
    await world.add("w", policy=Policy(max_attempts=1))
    world.runtime.fail("snapshot")
    await world.clock.advance("16m")
    assert (await world.screen())["retries"] == "sleep"
    await world.observe(TurnStarted(), TurnEnded())
    assert (await world.screen())["retries"] is None
    await world.ok("POST", "/v1/workspaces/w/retry")
    await world.clock.advance("1m")
    assert (await world.screen())["why"] == "it sleeps in 14m"


async def test_a_proxys_failed_wakes_have_a_cause_and_a_mend_and_leave_it_one_sleep(world):
    await world.as_a_proxy()
    await world.controller.sleep("w")
    world.runtime.fail("wake", StillAsleep("no such program"), times=3)
    for _ in range(3):
        await world.clock.advance("20m")
        await world.controller.wake("w")
    screen = await world.screen()
    assert (screen["condition"], screen["flagged"]) == ("asleep", True)
    assert (screen["for"], screen["slept"]) == ("1h", "1h")
    assert "Its last 3 wakes failed." in screen["troubles"]
    assert "its agent did not start, so run the agent's command by hand" in screen["troubles"][-1]

    await world.clock.advance("1m")
    await world.ok("POST", "/v1/page/retry?id=w")
    await world.clock.settle()
    assert ((await world.screen())["troubles"], await world.state()) == ([], "awake")
    assert await world.notes("asleep") == ["asleep for 1h1m: nothing is owed"]


@pytest.mark.parametrize("in_mid_run", [False, True])
async def test_a_stalled_proxy_is_said_not_to_answer(world, in_mid_run):
    await world.as_a_proxy()
    if in_mid_run:
        await world.sleep_until("snapshot")
        await world.clock.advance("20s")
        assert (await world.screen())["troubles"] == []  # Slow is not stalled.
    for task in world.tasks:
        await world.kill(task)
    if not in_mid_run:
        await world.controller.request_sleep("w")
    await world.clock.advance("16s")
    screen = await world.screen()
    assert screen["why"].startswith("its proxy is not answering")
    assert screen["troubles"][1].startswith("What to do: resume its editor")


async def test_a_timed_hold_stays_on_the_timeline_after_the_sleep(world):
    await world.add("w")
    await world.workspaces.hold("w", "deploy", 10 * MINUTE)
    await world.clock.advance("1h")
    assert await world.state() == "asleep"
    assert await world.notes("a hold (deploy)") == ["a hold (deploy) for 10m"]


async def test_a_sleep_with_a_slow_wake_has_one_length(world):
    await world.add("w")
    await world.clock.advance("25m")
    pause = world.runtime.pause("wake")
    await world.controller.request_wake("w")
    for _ in "during", "after":
        await world.clock.advance("40s")
        assert (await world.screen())["slept"] == "10m"
        assert await world.notes("asleep") == ["asleep for 10m: nothing is owed"]
        pause.resume()


async def test_where_nothing_can_freeze_it_says_what_keeps_it_awake(world):
    world.runtime.freeze = None
    await world.restart()
    await a_dev_server(world)
    screen = await world.screen()
    assert (screen["activity"], screen["kept"][0]) == (
        "held",
        "It is kept awake, because a stop would lose a server.",
    )


@pytest.mark.parametrize(
    ("find", "ids"),
    [("project  45", "cab"), ("team=pay", "ba"), ("pay", "ba"), ("cafe", "d"), ("CAFÉ", "d"), ("c", "cabd")],
)
async def test_exact_matches_come_first_and_are_counted_however_it_is_paged(world, monkeypatch, find, ids):
    await world.add("a", name="Project 145", labels={"team": "payments"})
    await world.add("b", name="Project 450", labels={"team": "pay"})
    await world.add("c", name="Project 45")
    await world.add("d", name="Café")
    for rows in 1, 2, 50:
        monkeypatch.setattr("idleness_adapters.service.page.screens.ROWS", rows)
        pages = [await world.fleet(find=find)]
        while pages[-1]["next"]:
            pages.append(await world.fleet(find=find, after=pages[-1]["next"]))
        assert [row["id"] for page in pages for row in page["rows"]] == [*ids]
        assert {page["matches"].split()[0] for page in pages} == {str(len(ids))}


async def test_a_time_in_epoch_seconds_is_refused(world):
    await world.add("w", "parent")
    seconds = world.clock.now() // 1000 + 3600
    for method, path, body in [
        ("PUT", "alarms/standup", {"at": seconds}),
        ("POST", "sessions/s/waits", {"key": "k", "tasks": ["parent"], "deadline": seconds}),
    ]:
        answer = await world.call(method, f"/v1/workspaces/w/{path}", body)
        assert answer.is_client_error
        assert "give epoch milliseconds, and not seconds" in answer.json()["message"]


async def test_the_reference_has_every_route_and_type_and_loads_nothing_from_elsewhere(world):
    answer = await world.call("GET", "/docs", token=None)
    assert "default-src 'self'" in answer.headers["Content-Security-Policy"]
    assert "<script" not in answer.text
    links = set(re.findall(r'(?:href|src)="([^"]*)"', answer.text))
    types = {f"#{name}" for name in re.findall(r'<h3 id="([^"]*)"', answer.text)}
    assert links - types == {"data:,", "page/page.css", "openapi.json"}
    for path, methods in world.app.openapi()["paths"].items():
        assert all(f"{method.upper()} {path}<" in answer.text for method in methods)
    assert "Epoch milliseconds." in answer.text


@pytest.mark.parametrize(
    ("policy", "losses", "advice"),
    [
        ({}, ["server"], 'may_lose = ["server"]'),
        ({}, ["server", "setting"], 'sleep_mode = "stop"'),
        ({"sleep_mode": "freeze"}, ["server"], 'sleep_mode = "stop"'),
    ],
)
async def test_the_setting_that_is_offered_would_really_let_it_go(world, policy, losses, advice):
    await world.add("w", policy=Policy(**policy))
    await world.report(losses=losses)
    await world.controller.sleep("w")
    assert (await world.screen())["kept"][-1] == f"With {advice} it would be stopped instead."


async def test_in_mid_turn_no_loss_is_foretold_that_staying_awake_will_prevent(world):
    world.runtime.freeze = None
    await world.add("w")
    await world.report("prompting", losses=["server"])
    remarks = (await world.screen())["remarks"]
    assert "Once idle it would be kept awake, because a stop would lose a server." in remarks
