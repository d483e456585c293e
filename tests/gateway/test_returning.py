"""The agent outlives the connection."""

import itertools

import pytest

from idleness import Reason, State
from idleness_adapters.fleet.local import LocalFleet
from idleness_adapters.resident import log
from idleness_adapters.resident.saved import Saved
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
    await client.leave()
    await until(lambda: not any(each.hub.seats.present for each in fleet.tenants))


async def test_the_page_says_whether_a_client_is_connected(fleet):
    async def remarks():
        screen = await workspace_screen(LocalFleet(fleet.service.controller, fleet.home), "w")
        return screen["remarks"][-1]

    client, _ = await at_work(fleet)
    await fleet.until(remarks, "Its agent 'agent' is running, and a client is connected.")
    await gone(fleet, client)
    await fleet.skip("61s")
    assert (await remarks()).endswith("is running, and no client is connected.")


async def test_a_turn_finishes_after_its_client_has_gone_and_only_then_does_it_sleep(fleet):
    client, id = await at_work(fleet)
    await gone(fleet, client)
    await fleet.skip("10m")
    assert (await fleet.reason(), len(fleet.boxes.running)) == (Reason.TURN_ACTIVE, 1)
    fleet.agent.send(id=id, result={"stopReason": "end_turn"})
    await fleet.skip("4m")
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


@pytest.mark.parametrize("by", ["load", "resume"])
async def test_what_is_kept_for_an_absent_client_is_bounded_and_the_gap_is_told(fleet, monkeypatch, by):
    monkeypatch.setattr(log, "MOST_BYTES", 10_000)
    client, id = await at_work(fleet)
    await gone(fleet, client)
    fleet.agent.update("tool_call", toolCallId="t", status="in_progress")
    fleet.agent.update("tool_call", toolCallId="done", status="completed", rawOutput="x" * 999)
    fleet.agent.send(id=id, result={"stopReason": "end_turn"})
    for number in range(40):
        fleet.agent.say(str(number).ljust(1000))
    await fleet.clock.settle()
    back = await fleet.come_back(by)
    *kept, notice = back.told
    assert ([int(each) for each in kept], "is not shown" in notice) == ([*range(40 - len(kept), 40)], True)
    assert back.updates[0] == {
        "sessionUpdate": "tool_call_update",
        "toolCallId": "done",
        "status": "completed",
    }
    assert back.requests("_idleness/turn_ended")[-1]["params"]["stopReason"] == "end_turn"


async def test_a_client_whose_network_dies_in_silence_gets_what_it_may_have_missed(fleet):
    client, _ = await at_work(fleet)
    client.socket.transport.pause_reading()
    fleet.agent.say("into the void")
    await fleet.skip("1s")
    assert (await fleet.come_back()).told == ["into the void"]


async def test_a_client_that_stops_reading_stalls_neither_the_agent_nor_another_client(fleet, monkeypatch):
    monkeypatch.setattr(log, "MOST_BYTES", 10_000)
    stalled, _ = await at_work(fleet)
    its_link = fleet.boxes.execs[0].link
    other, its_link.full = await fleet.come_back(), True
    for number in range(40):
        fleet.agent.say(str(number).ljust(1000))
        await fleet.clock.settle()
    await until(lambda: len(other.told) == 40)
    its_link.full = False
    await until(lambda: stalled.told[-1].startswith("39"))
    assert len(stalled.notices) == 1


@pytest.mark.parametrize("asleep", [False, True])
async def test_a_resume_brings_its_new_servers_to_the_agent_and_no_more_rights(fleet, asleep):
    client = await fleet.start()
    await client.set_option("mode", "read-only")
    await gone(fleet, client)
    if asleep:
        await fleet.sleep()
    back, servers = await fleet.greeted(), [{"name": "new"}]
    shown = await back.call("session/resume", sessionId="s1", cwd="/work", mcpServers=servers)
    await back.prompt("again", "s1")
    assert fleet.agent.requests("session/resume")[-1]["params"]["mcpServers"] == servers
    assert (shown["modes"]["currentModeId"], fleet.agent.prompted_with[-1][1]["mode"]) == ("read-only",) * 2


async def test_a_v2_resume_gives_the_state_and_marks_the_replays_end_before_it_answers(fleet):
    fleet.script.version = 2
    await gone(fleet, (await at_work(fleet))[0])
    back = await fleet.greeted()
    await back.call("session/resume", sessionId="s1", cwd="/work", replayFrom={"type": "start"})
    before = [each["params"]["update"] for each in back.received[1:-1]]
    assert before[-2:] == [
        {"sessionUpdate": "state_update", "state": "running"},
        {"sessionUpdate": "replay_complete"},
    ]


async def test_an_editor_on_another_path_has_paths_right_in_both_directions(fleet):
    client = await fleet.greeted()
    await client.new_session(cwd="/Users/zoe/my shop")
    link = {"type": "resource_link", "name": "a", "uri": "file:///Users/zoe/my%20shop/a.py"}
    client.ask("session/prompt", sessionId="s1", prompt=[{"type": "text", "text": "hang"}, link])
    prompt = await fleet.agent.expect("session/prompt")
    fleet.agent.update("tool_call", toolCallId="t", locations=[{"path": "/work/a.py"}, {"path": "/workshop"}])
    await until(lambda: client.updates)
    assert fleet.agent.requests("session/new")[0]["params"]["cwd"] == "/work"
    assert prompt["params"]["prompt"][1]["uri"] == "file:///work/a.py"
    assert client.updates[0]["locations"] == [{"path": "/Users/zoe/my shop/a.py"}, {"path": "/workshop"}]


async def test_a_browsers_subprotocol_is_echoed(fleet):
    assert (await fleet.open(subprotocols=["acp.v1"])).socket.subprotocol == "acp.v1"


async def test_a_workspace_has_a_limited_number_of_agents(fleet):
    for number in range(16):
        await fleet.greeted(path=f"/v1/workspaces/w/acp?agent=a{number}")
    client = await fleet.open()
    assert "at most 16 agents" in (await client.answer(client.ask("initialize")))["error"]["message"]


async def test_a_status_that_tells_of_a_turn_also_says_what_to_tell_if_that_is_lost(fleet):
    await at_work(fleet)
    [session] = Saved.read(fleet.tenants[0].status().saved).sessions
    assert [*session.notices] == ["The agent was ended without warning, which ended a turn."]
