"""The agent outlives the connection."""

import itertools

import pytest

from idleness import Reason, State
from idleness_adapters.fleet.local import LocalFleet
from idleness_adapters.proxy.links.channel import REPLACED
from idleness_adapters.service.gateway import gateway
from idleness_adapters.service.page.screens import workspace_screen
from tests.proxy.peers import until

QUESTION = {"sessionId": "s1", "toolCall": {"toolCallId": "t"}, "options": []}


async def at_work(fleet, **options):
    """A client whose second turn is open, and that prompt's id."""
    client = await fleet.start(**options)
    id = client.start_prompt("hang")
    await until(lambda: "hang" in fleet.prompts)
    return client, id


async def gone(fleet, client):
    async def connected():
        return (await fleet.get()).attachments["agent"].connected

    await client.leave()
    await fleet.until(connected, False)


async def test_the_page_says_whether_a_client_is_connected(fleet):
    async def remarks():
        screen = await workspace_screen(LocalFleet(fleet.service.controller, fleet.home), "w")
        return screen["remarks"][-1]

    client, _ = await at_work(fleet)
    await fleet.until(remarks, "The gateway on here has 'agent': it is running, and a client is connected.")
    await gone(fleet, client)
    assert (await remarks()).endswith("it is running, and no client is connected.")


async def test_a_turn_finishes_after_its_client_has_gone_and_only_then_does_it_sleep(fleet):
    client, id = await at_work(fleet)
    await gone(fleet, client)
    await fleet.skip("10m")
    assert (await fleet.reason(), len(fleet.boxes.running)) == (Reason.TURN_ACTIVE, 1)
    fleet.agent.send(id=id, result={"stopReason": "end_turn"})
    await fleet.skip("3m")
    assert (await fleet.state(), fleet.boxes.running) == (State.ASLEEP, [])


async def test_a_client_that_resumes_finds_the_same_agent_and_what_it_missed(fleet):
    client, _id = await at_work(fleet)
    await client.set_option("model", "large")
    await gone(fleet, client)
    fleet.agent.say("meanwhile")
    back = await fleet.come_back()
    fleet.agent.say("afterwards")
    await until(lambda: back.told == ["meanwhile", "afterwards"])
    assert back.welcome == client.welcome
    assert back.reopened["configOptions"] == fleet.agent.listed("s1")
    assert (len(fleet.boxes.agents), fleet.agent.methods.count("initialize")) == (1, 1)
    assert "session/resume" not in fleet.agent.methods


async def test_a_load_in_mid_turn_gets_the_history_without_troubling_the_agent(fleet):
    await gone(fleet, (await at_work(fleet))[0])
    fleet.agent.say("meanwhile")
    back = await fleet.come_back("load")
    assert back.told == ["hello", "heard hello", "hang", "meanwhile"]
    assert "session/load" not in fleet.agent.methods


@pytest.mark.parametrize("asleep", [False, True])
async def test_a_load_of_an_idle_session_is_the_agents_to_answer(fleet, asleep):
    await gone(fleet, await fleet.start())
    if asleep:
        await fleet.sleep()
    back = await fleet.come_back("load")
    await back.prompt("again")
    assert back.told == ["hello", "heard hello", "heard again"]


async def test_a_resume_does_not_wake_a_sleeping_workspace(fleet):
    await gone(fleet, await fleet.start())
    await fleet.sleep()
    back = await fleet.come_back()
    assert await fleet.state() is State.ASLEEP
    assert "result" in await back.prompt("again")


async def test_the_last_clients_answer_does_not_reach_the_next_under_the_same_id(fleet):
    client, id = await at_work(fleet)
    await gone(fleet, client)
    back = await fleet.come_back()
    back.ids = itertools.count(id)
    back.start_prompt("hang")
    await until(lambda: fleet.prompts.count("hang") == 2)
    fleet.agent.send(id=id, result={"stopReason": "cancelled"})
    fleet.agent.send(id=fleet.agent.requests("session/prompt")[-1]["id"], result={"stopReason": "end_turn"})
    await back.call("_ping")
    assert [each["result"] for each in back.answers(id)] == [{"stopReason": "end_turn"}]


@pytest.mark.parametrize("asked", ["before", "after"])
async def test_an_open_question_is_asked_again(fleet, asked):
    client, _ = await at_work(fleet)
    if asked == "after":
        await gone(fleet, client)
    fleet.agent.send(id="q", method="session/request_permission", params=QUESTION)
    if asked == "before":
        await client.expect("session/request_permission")
        await gone(fleet, client)
    back = await fleet.come_back()
    question = await back.expect("session/request_permission")
    back.send(id=question["id"], result={"outcome": "yes"})
    assert (await fleet.agent.answer("q"))["result"] == {"outcome": "yes"}
    assert (question["params"], len(back.requests("session/request_permission"))) == (QUESTION, 1)


async def test_the_files_of_a_client_that_has_gone_are_not_waited_for(fleet):
    client, _ = await at_work(fleet)
    fleet.agent.send(id="before", method="fs/write_text_file", params={"sessionId": "s1"})
    await client.expect("fs/write_text_file")
    await gone(fleet, client)
    fleet.agent.send(id="after", method="fs/read_text_file", params={"sessionId": "s1"})
    for id in "before", "after":
        assert (await fleet.agent.answer(id))["error"]["message"] == "idleness: the client has gone"


async def test_what_is_kept_for_an_absent_client_is_bounded_and_the_gap_is_told(fleet):
    client, id = await at_work(fleet)
    await gone(fleet, client)
    for number in range(40):
        fleet.agent.say(str(number).ljust(100_000))
    back = await fleet.come_back("load")
    assert [int(each) for each in back.told] == [*range(30, 40)]
    fleet.agent.send(id=id, result={"stopReason": "end_turn"})
    await back.prompt("again")
    assert "only its latest part" in back.notices[0]


async def test_the_newest_connection_takes_over(fleet):
    client, _ = await at_work(fleet)
    newer = await fleet.come_back()
    assert (await client.closed())[0] == REPLACED
    fleet.agent.say("to the newer")
    await until(lambda: newer.told == ["to the newer"])


async def test_an_agent_that_nobody_uses_is_ended_in_a_workspace_that_stays_awake(fleet):
    await fleet.ok("PUT", "w/holds/build", {"for": "1h"})
    await gone(fleet, await fleet.start())
    await fleet.skip("3m")
    assert (await fleet.state(), fleet.boxes.running) == (State.AWAKE, [])
    back = await fleet.come_back()
    assert "result" in await back.prompt("again")


async def test_a_full_replica_forgets_a_sleeping_conversation_or_refuses(fleet, monkeypatch):
    monkeypatch.setattr(gateway, "MAX_HOSTS", 1)
    await fleet.register("other")
    client = await fleet.start()
    with pytest.raises(Exception, match="503"):
        await fleet.open("/v1/workspaces/other/acp")
    await gone(fleet, client)
    await fleet.sleep()
    await fleet.start(path="/v1/workspaces/other/acp")


async def test_a_workspace_has_a_limited_number_of_agents(fleet):
    for number in range(16):
        await fleet.greeted(path=f"/v1/workspaces/w/acp?agent=a{number}")
    with pytest.raises(Exception, match="409"):
        await fleet.open()
