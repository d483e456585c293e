"""After a sleep the client finds everything as it was, or gets an error that says why not."""

import asyncio

import psutil
import pytest

from idleness.testing import FakeClock
from tests.proxy.hosted import Hosted
from tests.proxy.peers import Agent, alive, refuse, until


async def test_a_wake_repeats_the_greeting_the_login_and_the_sessions_parameters(rig):
    client = await rig.spawn()
    await client.call("initialize", protocolVersion=1, clientCapabilities={"terminal": True})
    await client.call("authenticate", methodId="key")
    await client.call("providers/set", providerId="main", baseUrl="gateway")
    await client.new_session(mcpServers=[{"name": "db"}], additionalDirectories=["/lib"])
    await client.prompt("hello")
    await rig.sleep()
    rig.script.on["initialize"] = lambda agent, params: agent.write(b"Welcome!") or agent.initialize(params)
    before = len(client.lines)

    await client.prompt("again")

    first, second = ([each["params"] for each in agent.received] for agent in rig.agents)
    assert rig.agent.methods == [
        "initialize",
        "authenticate",
        "providers/set",
        "session/resume",
        "session/prompt",
    ]
    assert second[:4] == [*first[:3], {**first[3], "sessionId": "s1"}]
    assert len(client.lines) - before == 2  # The reply and the prompt's answer.
    await rig.state_becomes("awake")
    (last,) = await rig.controller.runs("w", limit=1)
    assert (last.kind, last.phase) == ("wake", "completed")


async def test_a_logout_is_not_undone(hosted):
    client = await hosted.start()
    await client.call("authenticate", methodId="key")
    await client.call("logout")
    await hosted.sleep()
    await client.prompt("again")
    assert "authenticate" not in hosted.agent.methods


@pytest.mark.parametrize("replay", ["before the answer", "after it", "on both sides"])
async def test_the_client_sees_none_of_a_loads_replay(hosted, replay):
    def load(agent, params):
        if replay != "after it":
            agent.say("hello", kind="user_message_chunk")
            agent.say("heard hello")
            agent.say("an old subagent", "child")
        asyncio.get_running_loop().call_later(0.2, agent.replay, "s1")
        return agent.session_resume(params)

    hosted.script.abilities = {"loadSession": True}
    if replay != "before the answer":
        hosted.script.on["session/load"] = load
    client = await hosted.start()
    await client.prompt("hello")
    await hosted.sleep()

    await client.prompt("again")

    await hosted.sleep()  # A call that replays as running holds nothing.
    assert client.told == ["heard hello", "heard hello", "heard again"]
    assert len(client.updates) == 3


async def test_a_resume_that_fails_falls_back_to_a_load(hosted):
    hosted.script.on["session/resume"] = refuse("not today")
    client = await hosted.start()
    await hosted.sleep()
    assert "result" in await client.prompt("again")
    assert hosted.agent.methods[1:] == ["session/resume", "session/load", "session/prompt"]


async def test_the_clients_own_load_gets_its_replay_once(hosted):
    hosted.script.abilities = {"loadSession": True}
    client = await hosted.start()
    await hosted.sleep()
    await client.call("session/load", sessionId="s1", cwd="/work", mcpServers=[])
    assert client.told == ["heard hello", "hello", "heard hello"]
    await hosted.sleep()


async def test_choices_come_back_whoever_made_them_and_however_often_it_sleeps(hosted):
    client = await hosted.start()
    await client.set_option("model", "large")
    await client.set_option("effort", "high")
    await client.call("session/set_mode", sessionId="s1", modeId="plan")
    hosted.agent.update("current_mode_update", currentModeId="read-only")
    await hosted.in_step()

    def set_and_echo(agent, params):
        state = agent.session_set_config_option(params)
        agent.update("config_option_update", **state)
        return state

    hosted.script.on["session/set_config_option"] = set_and_echo
    for text in "one", "two":
        await hosted.sleep()
        await client.prompt(text)
        assert hosted.agent.prompted_with == [
            (text, {"model": "large", "effort": "high", "mode": "read-only"})
        ]
    assert "config_option_update" not in [each["sessionUpdate"] for each in client.updates]


async def test_the_older_mode_and_model_requests_are_restored_as_they_were_made(hosted):
    state = {"modes": {"currentModeId": "ask"}, "models": {"currentModelId": "small"}}
    hosted.script.on["session/new"] = lambda agent, p: {
        "sessionId": agent.session_new(p)["sessionId"],
        **state,
    }
    hosted.script.on["session/resume"] = lambda agent, params: agent.session_resume(params) and {}
    client = await hosted.start()
    await client.call("session/set_model", sessionId="s1", modelId="large")
    await hosted.sleep()
    await client.prompt("again")
    assert hosted.agent.methods[2:] == ["session/set_model", "session/prompt"]
    assert hosted.agent.received[2]["params"] == {"sessionId": "s1", "modelId": "large"}


@pytest.mark.parametrize("how", ["refused", "accepted but ignored"])
async def test_a_mode_that_cannot_be_restored_refuses_the_prompt_until_it_can(hosted, how):
    client = await hosted.start()
    await client.set_option("mode", "read-only")
    await hosted.sleep()

    def all_but_the_mode(agent, params):
        if params["configId"] != "mode":
            return agent.session_set_config_option(params)
        return refuse("no")(agent, params) if how == "refused" else {"configOptions": agent.listed("s1")}

    hosted.script.on["session/set_config_option"] = all_but_the_mode
    assert "restore mode 'read-only'" in (await client.prompt("one"))["error"]["message"]
    await client.set_option("effort", "high")
    await hosted.sleep()
    assert "error" in await client.prompt("two")

    hosted.script.on.clear()
    await client.prompt("three")
    assert hosted.script.histories["s1"] == ["hello", "three"]
    assert hosted.agent.prompted_with == [
        ("three", {"model": "small", "effort": "high", "mode": "read-only"})
    ]


async def test_choosing_anew_settles_what_could_not_be_restored(hosted):
    client = await hosted.start()
    await client.set_option("model", "retired")
    await hosted.sleep()
    hosted.script.on["session/set_config_option"] = lambda agent, params: (
        refuse("gone") if params["value"] == "retired" else Agent.session_set_config_option
    )(agent, params)
    assert "error" in await client.prompt("one")
    await client.set_option("model", "large")
    assert "result" in await client.prompt("two")


async def test_each_session_is_reopened_when_it_is_needed(hosted):
    client = await hosted.start()
    second = await client.new_session()
    await client.set_option("mode", "plan")
    await client.prompt("in two")
    await hosted.sleep()

    await client.prompt("two again", second)
    assert len(hosted.agent.requests("session/resume")) == 1
    await client.prompt("one again", "s1")

    assert hosted.script.histories == {"s1": ["hello", "one again"], "s2": ["in two", "two again"]}
    assert [options["mode"] for _, options in hosted.agent.prompted_with] == ["plan", "full-access"]


async def test_sessions_that_were_never_prompted_keep_their_ids_even_if_the_agent_reuses_them(rig):
    client = await rig.start(prompt=None)
    await client.new_session()
    await rig.sleep()

    await client.prompt("in two", "s2")  # The new process calls it s1.
    third = await client.new_session()  # And this one s2.
    await client.prompt("in three", third)
    await client.prompt("in one", "s1")
    await rig.sleep()
    await client.prompt("two again", "s2")

    assert third not in ("s1", "s2")
    assert sorted(rig.script.histories.values()) == [["in one"], ["in three"], ["in two", "two again"]]
    named = [each["params"]["sessionId"] for each in client.requests("session/update")]
    assert named == ["s2", third, "s1", "s2"]

    client.writer.close()
    await rig.proxy.wait()
    client = await rig.spawn()
    await client.call("initialize", protocolVersion=1)
    await client.call("session/load", sessionId="s2", cwd="/work", mcpServers=[])
    assert client.told == ["in two", "heard in two", "two again", "heard two again"]


async def test_cancelling_and_closing_wake_nothing(rig):
    client = await rig.start()
    await rig.sleep()
    client.send(method="session/cancel", params={"sessionId": "s1"})
    client.send(id="stray", result={})
    assert await client.call("session/close", sessionId="s1") == {}
    await rig.reaches(lambda view: "s1" not in [each.id for each in view.sessions])
    assert ((await rig.state_becomes("asleep")).wake_owed, len(rig.agents)) == (False, 1)


async def test_a_conversation_that_cannot_be_reopened_is_an_error_and_never_a_fresh_start(hosted):
    client = await hosted.start()
    await hosted.sleep()
    hosted.script.histories.clear()
    assert "no such session" in (await client.prompt("again"))["error"]["message"]
    assert "session/new" not in hosted.agent.methods
    assert "result" in await client.prompt("elsewhere", await client.new_session())


@pytest.mark.parametrize(
    ("method", "handler", "cause"),
    [
        ("initialize", lambda agent, _: agent.run("os._exit(3)"), "exited with code 3 during initialize"),
        ("session/resume", lambda agent, _: agent.run("os._exit(3)"), "exited with code 3"),
        ("initialize", refuse("out of licences"), "out of licences"),
    ],
)
async def test_a_failed_wake_names_its_cause_leaves_nothing_running_and_is_tried_again(
    rig, method, handler, cause
):
    client = await rig.start()
    await rig.sleep()
    rig.script.on[method] = handler

    assert cause in (await client.prompt("lost"))["error"]["message"]
    await rig.reaches(lambda view: view.state == "asleep" and not view.wake_owed and not view.run_id)
    assert [agent for agent in rig.agents if alive(agent.pid)] == []

    rig.script.on.clear()
    assert "result" in await client.prompt("again")
    assert (rig.script.histories["s1"], len(rig.agents)) == (["hello", "again"], 3)
    await rig.state_becomes("awake")


@pytest.mark.parametrize("method", ["initialize", "session/resume"])
async def test_a_wake_that_gets_no_answer_ends_its_agent_and_is_tried_again(method):
    async with Hosted(FakeClock(turns=30)) as hosted:
        client = await hosted.start()
        await hosted.sleep()
        hosted.script.on[method] = lambda *_: None
        id = client.start_prompt("lost")
        await until(lambda: len(hosted.agents) == 2 and hosted.agent.requests(method))
        await hosted.clock.advance("20s")
        assert "did not answer within 20s" in (await client.answer(id))["error"]["message"]
        await until(lambda: hosted.agent.writer.stopped)

        hosted.script.on.clear()
        assert "result" in await client.prompt("again")
        assert (hosted.script.histories["s1"], len(hosted.agents)) == (["hello", "again"], 3)


async def test_the_time_for_a_wake_can_be_set(rig):
    rig.script.on["session/resume"] = lambda *_: None
    client = await rig.start("--wake-timeout", "1s")
    await rig.sleep()
    assert "did not answer within 1s" in (await client.prompt("lost"))["error"]["message"]
    await until(lambda: not any(alive(agent.pid) for agent in rig.agents))


async def test_a_login_that_has_expired_asks_the_client_to_log_in_again(hosted):
    client = await hosted.start()
    await client.call("authenticate", methodId="old", _meta={"key": "secret"})
    await hosted.sleep()
    hosted.script.on["authenticate"] = lambda _, params: (
        {} if params["methodId"] == "new" else refuse("expired", -32000)(0, 0)
    )

    assert (await client.prompt("lost"))["error"]["code"] == -32000
    await client.call("authenticate", methodId="new")
    assert "result" in await client.prompt("again")


async def test_a_folder_that_was_made_anew_is_the_new_agents_and_one_that_is_gone_is_named(rig, monkeypatch):
    (project := rig.folder / "project").mkdir()
    monkeypatch.chdir(project)
    client = await rig.start()
    monkeypatch.chdir(rig.folder)
    await rig.sleep()
    project.rmdir()
    assert f"{project}, is gone: make it again" in (await client.prompt("lost"))["error"]["message"]

    project.mkdir()
    assert "result" in await client.prompt("again")
    assert psutil.Process(rig.agent.pid).cwd() == str(project)
