"""What a backend and an operator learn of a resident's turns: events, and how long a prompt waited."""

import pytest
from prometheus_client.parser import text_string_to_metric_families

from idleness import State
from tests.gateway.fleet import Fleet
from tests.proxy.peers import Agent, until


async def waits(fleet):
    """By depth: how many prompts, and their seconds in all."""
    families = text_string_to_metric_families((await fleet.call("GET", "/metrics")).text)
    found = {(each.name, each.labels.get("depth")): each.value for it in families for each in it.samples}
    return {
        depth: tuple(found[f"idleness_prompt_wait_seconds_{part}", depth] for part in ("count", "sum"))
        for depth in ("frozen", "stopped")
    }


async def events(fleet, kind):
    stream = fleet.service.controller.events
    return [each.session for each in await stream.between(0, await stream.latest()) if each.kind == kind]


async def test_a_prompts_wait_has_the_wake_and_the_restoring_but_not_the_turn(fleet):
    client = await fleet.start()
    await fleet.sleep()
    fleet.script.on["session/resume"] = lambda *_: None
    wake, turn = fleet.boxes.pause("wake"), client.start_prompt("hang")
    await until(lambda: "wake" in fleet.boxes.steps)
    await fleet.skip("10s")
    wake.resume()
    await until(lambda: len(fleet.boxes.agents) == 2)
    resume = await fleet.agent.expect("session/resume")
    await fleet.skip("20s")
    assert (await waits(fleet))["stopped"] == (0, 0)
    fleet.agent.send(id=resume["id"], result=Agent.session_resume(fleet.agent, resume["params"]))
    prompt = await fleet.agent.expect("session/prompt")
    await fleet.skip("60s")
    fleet.agent.send(id=prompt["id"], result={"stopReason": "end_turn"})
    await client.answer(turn)
    await client.prompt("while awake")
    assert await waits(fleet) == {"frozen": (0, 0), "stopped": (1, pytest.approx(35, abs=5))}


async def test_a_prompt_to_a_frozen_workspace_counts_under_its_own_depth(tmp_path):
    async with Fleet(tmp_path, sleep_mode="freeze") as fleet:
        client = await fleet.start()
        await fleet.sleep()
        await client.prompt("again")
        assert {depth: count for depth, (count, _) in (await waits(fleet)).items()} == {
            "frozen": 1,
            "stopped": 0,
        }


async def test_no_wait_is_counted_after_a_visit_or_for_a_prompt_that_was_cancelled(fleet):
    client = await fleet.start()
    await fleet.sleep()
    await fleet.ok("GET", "w/visit")
    await client.prompt("after a visit")
    await fleet.skip("5m")
    await fleet.until_state(State.ASLEEP)
    turn = client.start_prompt("never mind")
    client.send(method="session/cancel", params={"sessionId": client.session})
    await client.answer(turn)
    await client.prompt("much later")
    assert "never mind" not in fleet.prompts
    assert (await waits(fleet))["stopped"] == (0, 0)


async def test_each_turn_ends_with_an_event_however_short_and_the_first_after_a_wake_too(fleet):
    client = await fleet.start(prompt=None)
    for count in range(1, 5):
        if count == 3:
            await fleet.sleep()
        await client.prompt("quick")
        await fleet.skip("3s")
        assert await events(fleet, "turn_ended") == ["acp:agent"] * count
    await fleet.sleep()
    await fleet.come_back("load")
    await fleet.skip("3s")
    assert len(await events(fleet, "turn_ended")) == 4


async def test_a_question_gives_an_event_and_its_turn_another_at_its_end(fleet):
    client = await fleet.start(prompt=None)
    turn = client.start_prompt("hang")
    prompt = await fleet.agent.expect("session/prompt")
    asks = {"sessionId": "s1", "toolCall": {"toolCallId": "t"}, "options": []}
    fleet.agent.send(id="q", method="session/request_permission", params=asks)
    question = await client.expect("session/request_permission")
    await fleet.skip("3s")
    assert (await events(fleet, "question"), await events(fleet, "turn_ended")) == (["acp:agent"], [])
    client.send(id=question["id"], result={"outcome": {"outcome": "cancelled"}})
    await fleet.agent.answer("q")
    fleet.agent.send(id=prompt["id"], result={"stopReason": "end_turn"})
    await client.answer(turn)
    await fleet.skip("3s")
    assert (await events(fleet, "question"), await events(fleet, "turn_ended")) == (["acp:agent"],) * 2
