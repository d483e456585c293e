"""A gate asks the residents of the other members too."""

import pytest

from idleness import State


@pytest.fixture
async def grouped(fleet):
    for id in "w", "db":
        await fleet.register(id, group="shop")
    return fleet


async def sleep_db(fleet):
    return (await fleet.call("POST", "/v1/workspaces/db/sleep")).json()


async def test_a_prompt_reaches_the_agent_only_once_the_whole_group_is_awake(grouped):
    client = await grouped.start()
    await grouped.skip("3m")
    assert grouped.boxes.stopped == {"w", "db"}
    first, second = grouped.boxes.pause("wake"), grouped.boxes.pause("wake")
    id = client.start_prompt("query")
    for pause in first, second:
        await pause.reached()
    wakes = [call.workspace for step, call in grouped.boxes.calls if step == "wake"]
    own, other = (first, second) if wakes[0] == "w" else (second, first)
    own.resume()
    await grouped.skip("3s")
    assert (await grouped.state(), grouped.prompts) == (State.AWAKE, ["hello"])
    other.resume()
    assert "result" in await client.answer(id)


async def test_work_that_no_client_has_relayed_still_holds_the_group(grouped):
    client = await grouped.start()
    await client.leave()
    await grouped.skip("2s")
    grouped.agent.update("tool_call", toolCallId="build", status="in_progress", title="make")
    await grouped.skip("2s")
    assert not (await grouped.get()).reason.holds
    assert ((await sleep_db(grouped))["reason"], grouped.boxes.stopped) == ("group_member_active", set())


async def test_a_member_that_does_not_answer_is_not_taken_for_idle(grouped):
    await grouped.start()
    grouped.boxes.reachable = False
    assert (await sleep_db(grouped))["reason"] == "group_member_active"
    grouped.boxes.reachable = True
    assert (await sleep_db(grouped))["phase"] == "completed"
