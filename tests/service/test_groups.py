"""Groups, and a visit's wait for readiness, through the API."""

import asyncio

import pytest

from idleness import Cause, Presence, RuntimeFailure, Sighting, Workspace
from idleness.durations import MINUTE, SECOND
from idleness_adapters.text.explaining import explain, in_brief
from idleness_adapters.text.views import WorkspaceView
from tests.core.engine import Engine
from tests.service.served import Served


@pytest.fixture
async def shop(tmp_path):
    engine = Engine()
    async with Served(tmp_path, runtimes=engine) as api:
        api.runtime = engine
        await api.start()
        for id in "app", "db":
            engine.put(id)
            await api.clock.advance(SECOND)
            await api.register(id, group="shop")
        yield api


async def view(api, id):
    return WorkspaceView.from_json((await api.call("GET", f"/v1/workspaces/{id}")).text)


async def visit(api, id="app"):
    """It has begun, and has had a few seconds."""
    request = api.spawn(api.call("GET", f"/v1/workspaces/{id}/visit"))
    await api.clock.advance(5 * SECOND)
    return request


def break_wakes_of(engine, id):
    wake = engine.wake

    async def broken(call):
        if call.workspace == id:
            raise RuntimeFailure(cause=Cause.CRASHING)
        await wake(call)

    engine.wake = broken


async def test_why_names_the_member_that_holds_it(shop):
    await shop.tell("prompting", "app")
    db = await view(shop, "db")
    said = explain(db, [])
    assert in_brief(db) == "app, of its group, is not idle: a turn is open" == said.blockers[0]
    assert "It sleeps and wakes with the group shop: app (awake)." in said.remarks
    refusal = (await shop.call("POST", "/v1/workspaces/db/sleep")).json()
    assert (refusal["reason"], refusal["verdict"]["blockers"][0]["id"]) == ("group_member_active", "app")
    found = await shop.ok("GET", "/v1/workspaces?q=shop")
    assert [(each["id"], each["group"]) for each in found["workspaces"]] == [("app", "shop"), ("db", "shop")]


async def test_a_member_whose_record_cannot_be_read_is_not_taken_for_idle(shop):
    record = shop.store._records[Workspace]["app"]
    record.registration.policy["idleAfter"] = "nonsense"
    assert in_brief(await view(shop, "db")) == "app, of its group, cannot be seen into"


async def test_a_wake_answers_once_they_are_all_awake(shop):
    await shop.clock.advance("16m")
    wake, held = shop.runtime.wake, asyncio.Event()

    async def slow(call):
        if call.workspace == "db":
            await held.wait()
        await wake(call)

    shop.runtime.wake = slow
    first = await shop.wake("app")
    assert (first.status_code, first.json()["run"]["workspaceId"]) == (202, "db")
    held.set()
    second = await shop.wake("app")
    assert (second.status_code, shop.runtime.stopped) == (200, set())


async def test_a_member_that_cannot_wake_is_named_and_shuts_nobody_out(shop):
    await shop.clock.advance("16m")
    break_wakes_of(shop.runtime, "db")
    answer = await shop.wake("app")
    named = {"id": "db", "state": "waking", "cannotWake": True, "cause": "crashing"}
    assert (answer.status_code, answer.json()["members"]) == (200, [named])
    [trouble] = explain(await view(shop, "app"), []).troubles
    assert trouble.startswith("db, of its group, cannot wake. In the way: its container is crashing")
    assert (await visit(shop)).result().status_code == 204


@pytest.mark.parametrize("slow", ["app", "db"])
async def test_a_visit_waits_until_the_whole_group_is_healthy(shop, slow):
    await shop.clock.advance("16m")
    shop.runtime.facts[slow] = Sighting(Presence.RUNNING, healthy=False)
    first, second = await visit(shop), await visit(shop)
    assert (first.done(), second.done(), shop.runtime.stopped) == (False, False, set())
    shop.runtime.put(slow)
    await shop.clock.advance(SECOND)
    assert [each.result().status_code for each in (first, second)] == [204, 204]


@pytest.mark.parametrize(("sick", "status"), [("app", 503), ("db", 204)])
async def test_the_wait_for_health_has_a_limit_and_it_stays_awake_meanwhile(shop, sick, status):
    await shop.register("app", policy={"idleAfter": "4s"})
    await shop.register("db", policy={"idleAfter": "4s"})
    shop.runtime.put(sick, healthy=False)
    request = await visit(shop)
    await shop.clock.advance(MINUTE + 45 * SECOND)
    assert (request.done(), "stop" in shop.runtime.steps) == (False, False)
    await shop.clock.advance(11 * SECOND)
    assert request.result().status_code == status


async def test_many_visits_ask_the_engine_once_and_pass_while_it_is_down(shop):
    shop.runtime.calls.clear()
    await asyncio.gather(*(shop.ok("GET", "/v1/workspaces/app/visit") for _ in range(20)))
    assert sorted(call.workspace for _, call in shop.runtime.calls) == ["app", "db"]
    await shop.clock.advance(2 * MINUTE)
    shop.runtime.down = True
    await shop.ok("GET", "/v1/workspaces/app/visit")


async def test_a_visit_brings_back_one_that_has_stopped_unnoticed(shop):
    shop.runtime.stopped.add("app")
    assert ((await visit(shop)).result().status_code, shop.runtime.stopped) == (204, set())
