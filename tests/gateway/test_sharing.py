"""Several clients share one agent."""

import pytest

from idleness import State
from tests.gateway.test_returning import QUESTION, at_work, gone
from tests.proxy.peers import until

PERMISSION = "session/request_permission"


async def read_only(fleet):
    return (await fleet.ok("POST", "w/tickets", {"readOnly": True}))["ticket"]


@pytest.mark.parametrize("asleep", [False, True])
async def test_each_sees_the_others_prompts_and_every_turns_end(fleet, asleep):
    editor = await fleet.start(client=await fleet.editor())
    tab = await fleet.come_back(via=await fleet.serve())
    tab.received.clear()
    if asleep:
        await fleet.sleep()
    await tab.prompt("from the tab")
    await fleet.skip("21s" if asleep else "0s")
    await editor.expect("_idleness/turn_ended")
    await editor.prompt("from the editor")
    await tab.expect("_idleness/turn_ended")
    assert editor.told[1:] == ["from the tab", "heard from the tab", "heard from the editor"]
    assert tab.told == ["heard from the tab", "from the editor", "heard from the editor"]


async def test_a_question_goes_to_all_who_may_answer_and_the_first_answer_wins(fleet):
    first, _ = await at_work(fleet)
    second, watcher = await fleet.come_back(), await fleet.come_back(token=await read_only(fleet))
    fleet.agent.send(id=0, method=PERMISSION, params=QUESTION)
    id = (await first.expect(PERMISSION))["id"]
    watcher.send(id=id, result={"outcome": "the watcher's"})
    await watcher.answer(watcher.ask("_ping"))
    second.send(id=(await second.expect(PERMISSION))["id"], result={"outcome": "yes"})
    assert (await first.expect("$/cancel_request"))["params"] == {"requestId": id}
    first.send(id=id, result={"outcome": "no"})
    await first.call("_ping")
    assert [each["result"] for each in fleet.agent.answers(0)] == [{"outcome": "yes"}]
    assert watcher.requests(PERMISSION) == second.requests("$/cancel_request") == []


async def test_a_file_is_asked_of_the_client_whose_turn_it_is(fleet):
    first = await fleet.start()
    second = await fleet.come_back()
    second.start_prompt("hang")
    await until(lambda: "hang" in fleet.prompts)
    fleet.agent.send(id=0, method="fs/read_text_file", params={"sessionId": "s1"})
    second.send(id=(await second.expect("fs/read_text_file"))["id"], result={"content": "x"})
    assert ((await fleet.agent.answer(0))["result"], first.requests("fs/read_text_file")) == (
        {"content": "x"},
        [],
    )


async def test_one_clients_load_or_close_does_not_disturb_another(fleet):
    first = await fleet.start()
    second = await fleet.come_back("load")
    await second.call("session/close", sessionId="s1")
    await first.prompt("again")
    assert (first.told, second.told) == (["heard hello", "heard again"], ["hello", "heard hello"])


async def test_a_session_is_never_open_in_two_agents(fleet):
    first = await fleet.start()
    other = await fleet.come_back(path="/v1/workspaces/w/acp?agent=watcher")
    await other.prompt("mine")
    await first.expect("_idleness/turn_ended")
    assert (first.told[1:], [each.name for each in fleet.boxes.agents if each.options]) == (
        ["mine", "heard mine"],
        ["agent"],
    )


@pytest.mark.parametrize("asleep", [False, True])
async def test_a_read_only_ticket_neither_acts_nor_wakes(fleet, asleep):
    client, ticket = await fleet.start(), await read_only(fleet)
    if asleep:
        await fleet.sleep()
    watcher = await fleet.come_back("load", token=ticket)
    watcher.send(method="session/cancel", params={"sessionId": "s1"})
    for method in "session/prompt", "session/new", "session/set_mode", "session/delete", "authenticate":
        assert "readOnly" in (await watcher.answer(watcher.ask(method, sessionId="s1")))["error"]["message"]
    for route in "GET visit", "PUT holds/k":
        method, path = route.split()
        assert (await fleet.call(method, f"/v1/workspaces/w/{path}", token=ticket)).status_code == 403
    assert await fleet.state() is (State.ASLEEP if asleep else State.AWAKE)
    await client.prompt("again")
    await until(lambda: watcher.told[-2:] == ["again", "heard again"])
    assert "session/cancel" not in fleet.agent.methods


WATCHER = "/v1/workspaces/w/acp?agent=watcher"


async def test_after_a_stop_a_session_still_belongs_to_its_agent_and_keeps_its_mode(fleet):
    first = await fleet.start()
    await first.set_option("mode", "read-only")
    await fleet.sleep()
    second = await fleet.come_back(path=WATCHER)
    for client in second, first, second:
        assert "result" in await client.prompt("again")
        assert (fleet.agent.name, fleet.agent.prompted_with[-1][1]["mode"]) == ("agent", "read-only")
        await fleet.sleep()


async def test_a_client_that_has_a_session_with_one_agent_cannot_open_anothers_there(fleet):
    await fleet.start()
    second = await fleet.start(path=WATCHER)
    refusal = await second.answer(second.ask("session/resume", sessionId="s1", cwd="/work", mcpServers=[]))
    assert ("another agent" in refusal["error"]["message"], fleet.agent.requests("session/resume")) == (
        True,
        [],
    )


async def test_loads_and_a_prompt_take_turns_so_that_each_client_gets_its_own_updates(fleet):
    first, tabs = await fleet.start(), [await fleet.greeted() for _ in range(2)]
    fleet.script.on["session/load"] = lambda *_: None
    hub = fleet.tenants[0].hub
    loads = [each.ask("session/load", sessionId="s1", cwd="/work", mcpServers=[]) for each in tabs]
    await until(lambda: len(hub._held) == 1)
    turn = first.start_prompt("live")
    await until(lambda: len(hub._held) == 2)
    for count in 1, 2:
        load = await fleet.agent.expect("session/load", count)
        fleet.agent.replay("s1")
        fleet.agent.send(id=load["id"], result={})
    await first.answer(turn)
    assert first.told == ["heard hello", "heard live"]
    for tab, load in zip(tabs, loads, strict=True):
        await tab.answer(load)
        await tab.expect("_idleness/turn_ended")
        assert tab.told == ["hello", "heard hello", "live", "heard live"]


async def test_no_reconnect_undoes_a_logout(fleet):
    first = await fleet.greeted()
    await first.call("authenticate", methodId="api-key", _meta={"key": "K"})
    await first.new_session()
    await first.prompt("hello")
    await (await fleet.greeted()).call("logout")
    fleet.boxes.cut_execs()
    await first.prompt("after a cut")
    await fleet.sleep()
    await first.prompt("after a stop")
    second = await fleet.greeted()
    await second.call("authenticate", methodId="api-key", _meta={"key": "the new one"})
    await second.leave()
    await fleet.sleep()
    await first.prompt("after another's login")
    assert [each.methods.count("authenticate") for each in fleet.boxes.agents] == [1, 1, 0]


async def test_each_of_an_editors_folders_has_its_own_paths(fleet):
    client, folders = await fleet.greeted(), ["/Users/a/app", "/Users/a/app/web", "/Users/a/other"]
    for folder in folders:
        await client.new_session(cwd=folder)
    opened = [each["params"]["cwd"] for each in fleet.agent.requests("session/new")]
    assert opened == ["/work", "/work/web", "/work"]
    for number, (ours, theirs) in enumerate(zip(opened, folders, strict=True), 1):
        params = {"sessionId": f"s{number}", "path": f"{ours}/README.md"}
        fleet.agent.send(id=number, method="fs/read_text_file", params=params)
        assert (await client.expect("fs/read_text_file", number))["params"]["path"] == f"{theirs}/README.md"


async def test_a_subfolders_session_stays_there_when_it_is_the_first_to_be_reopened(fleet):
    fleet.boxes.folders.add("/work/web")
    first = await fleet.greeted()
    for folder in "/Users/a/app", "/Users/a/app/web":
        await first.new_session(cwd=folder)
    await first.prompt("hello")
    await (await fleet.greeted()).call("session/load", sessionId="s2", cwd="/Users/a/app/web", mcpServers=[])
    assert fleet.agent.requests("session/load")[0]["params"]["cwd"] == "/work/web"


async def during_a_load(fleet):
    """A client with a session, while another's load of that is open."""
    client, tab = await fleet.start(), await fleet.greeted()
    fleet.script.on["session/load"] = lambda *_: None
    tab.ask("session/load", sessionId="s1", cwd="/work", mcpServers=[])
    return client, await fleet.agent.expect("session/load")


async def test_a_mode_that_is_lowered_during_anothers_load_stays_lowered(fleet):
    client, load = await during_a_load(fleet)
    lowering = fleet.spawn(client.set_option("mode", "read-only"))
    await until(lambda: fleet.tenants[0].hub._held)
    fleet.agent.send(id=load["id"], result={})
    await lowering
    await client.prompt("again")
    assert fleet.agent.prompted_with[-1][1]["mode"] == "read-only"


@pytest.mark.parametrize("end", ["a cancel", "a forced sleep", "time"])
async def test_a_prompt_that_waits_for_a_load_is_answered_and_never_sent(fleet, end):
    client, _ = await during_a_load(fleet)
    turn = client.start_prompt("waiting")
    await until(lambda: fleet.tenants[0].hub._held)
    if end == "a cancel":
        client.send(method="$/cancel_request", params={"requestId": turn})
    else:
        await (fleet.skip("122s") if end == "time" else fleet.sleep(force=True))
    answer = str(await client.answer(turn))
    assert ("cancelled" if end == "a cancel" else "this was not sent") in answer
    assert (fleet.prompts, len(fleet.boxes.agents)) == (["hello"], 1)


@pytest.mark.parametrize("watches", [False, True])
async def test_what_another_client_has_had_is_still_news_to_one_that_resumes(fleet, watches):
    first, _ = await at_work(fleet)
    other = await fleet.come_back(**{"token": await read_only(fleet)} if watches else {})
    await first.leave()
    await until(lambda: len(fleet.tenants[0].hub.seats.present) == 1)
    fleet.agent.say("missed")
    await until(lambda: "missed" in other.told)
    await other.answer(other.ask("_ping"))
    if watches:
        await gone(fleet, other)
    assert (await fleet.come_back()).told == ["missed"]
