"""A wake brings back the conversation that the user was in, or says that it has not."""

import asyncio
from datetime import UTC, datetime

import pytest

from tests.proxy.peers import Agent, refuse


def answers_locally(result=None):
    """Commands get an answer, and no place in the stored history."""

    def prompt(agent, params):
        if not params["prompt"][0]["text"].startswith("/"):
            return agent.session_prompt(params)
        agent.say("all is well", params["sessionId"])
        return {"stopReason": "end_turn", **(result or {})}

    return prompt


def clears(announce=lambda agent, session, chat: None):
    """`/clear` moves the history to a new id, while the process goes on answering to the old one."""
    moved = {}

    def prompt(agent, params):
        session, text, histories = params["sessionId"], params["prompt"][0]["text"], agent.script.histories
        if text == "/clear":
            moved[agent, session] = chat = f"chat{len(histories)}"
            histories[chat] = []
        else:
            chat = moved.get((agent, session), session)
            histories.setdefault(chat, []).append(text)
            agent.say(f"knows {histories[chat]}", session)
        announce(agent, session, chat)
        return {"stopReason": "end_turn"}

    return prompt


def as_claude(agent, session, chat):
    for message in (
        {"type": "conversation_reset", "new_conversation_id": "not-resumable", "session_id": "nor-this"},
        {"type": "system", "subtype": "session_state_changed", "state": "idle", "session_id": chat},
    ):
        agent.send(method="_claude/sdkMessage", params={"sessionId": session, "message": message})


async def test_claudes_clear_holds_across_sleeps_and_a_restart_of_the_editor(hosted):
    hosted.script.name, hosted.script.on["session/prompt"] = "claude", clears(as_claude)
    client = await hosted.start("A")
    for text in "/clear", "B", "sleep", "C", "/clear", "sleep", "D", "sleep", "E":
        await (hosted.sleep() if text == "sleep" else client.prompt(text))
    assert client.told == [f"knows {[*each]}" for each in ("A", "B", "BC", "D", "DE")]
    assert {each["params"]["sessionId"] for each in client.requests("session/update")} == {"s1"}

    hosted.script.on["session/list"] = lambda *_: {
        "sessions": [{"sessionId": id, "title": id} for id in ("s1", "chat2")]
    }
    assert (await client.call("session/list"))["sessions"] == [{"sessionId": "s1", "title": "chat2"}]

    client = await hosted.spawn()
    await client.call("initialize", protocolVersion=1)
    await client.call("session/resume", sessionId="s1", cwd="/work")
    await client.prompt("F", "s1")
    assert client.told == ["knows ['D', 'E', 'F']"]


@pytest.mark.parametrize("made_meanwhile", [[], ["chat1"], ["chat1", "somebody-elses"]])
async def test_qwens_new_chat_is_found_only_if_it_is_the_one_made_during_its_clear(hosted, made_meanwhile):
    listed = [{"sessionId": "s1", "_meta": {"createdAt": "2020-01-01T00:00:00.000Z"}}]

    def note_time(agent, session, chat):
        now = datetime.fromtimestamp(hosted.clock.now() / 1000, UTC).isoformat()
        if chat != "s1" and len(listed) == 1:
            listed.extend({"sessionId": id, "_meta": {"createdAt": now}} for id in made_meanwhile)

    hosted.script.name = "qwen-code"
    hosted.script.on = {"session/prompt": clears(note_time), "session/list": lambda *_: {"sessions": listed}}
    client = await hosted.start("A")
    await client.prompt("/clear")
    await client.prompt("B")
    if made_meanwhile == ["chat1"]:
        await hosted.sleep()
    else:
        assert await hosted.stays_awake() == "cannot_reopen"
    await client.prompt("C")
    assert client.told[-1] == "knows ['B', 'C']"


async def test_any_agent_that_lists_clear_may_sleep_after_it_until_there_is_something_to_lose(hosted):
    hosted.script.on["session/prompt"] = clears()
    client = await hosted.start("A")
    for text in "B", "C":
        hosted.agent.update("available_commands_update", availableCommands=[{"name": "clear"}])
        await hosted.in_step()
        await client.prompt("/clear")
        if text == "B":
            await hosted.sleep()
        await client.prompt(text)
    assert client.told == ["knows ['A']", "knows ['B']", "knows ['C']"]
    assert await hosted.stays_awake() == "cannot_reopen"

    hosted.agent.writer.leave()
    await client.prompt("D")
    assert "lost all that was said since the conversation was cleared" in client.told[-2]
    assert client.told[-1] == "knows ['D']"


@pytest.mark.parametrize(
    ("result", "notices"), [({"usage": None}, 0), ({"usage": {"totalTokens": 0}}, 0), ({}, 1)]
)
async def test_a_session_that_had_only_a_local_command_is_made_anew(hosted, result, notices):
    hosted.script.on["session/prompt"] = answers_locally(result)
    client = await hosted.start("/status")
    for text in "one", "two":
        await hosted.sleep()
        assert "result" in await client.prompt(text)
    assert (list(hosted.script.histories.values()), len(client.notices)) == ([["one", "two"]], notices)


async def test_a_first_prompt_that_failed_does_not_block_the_thread(hosted):
    hosted.script.on["session/prompt"] = refuse("the model is down")
    client = await hosted.start()
    hosted.script.on.clear()
    await hosted.sleep()
    assert "result" in await client.prompt("again")
    assert client.told == ["heard again"]


@pytest.mark.parametrize("began_by", ["_session/steering", "_vendor/nudge", "itself", "a command"])
async def test_any_model_turn_is_history_however_it_began(hosted, began_by):
    hosted.script.on["session/prompt"] = answers_locally({"usage": {"totalTokens": 15}})
    client = await hosted.start(prompt=None)
    if began_by == "a command":
        await client.prompt("/review")
    elif began_by == "itself":
        hosted.agent.update("tool_call", toolCallId="c", status="completed")
    else:
        carries = {"prompt": [{"type": "text", "text": "go"}]} if "steering" in began_by else {}
        await client.call(began_by, sessionId="s1", **carries)
        hosted.agent.say("on my way")
    await hosted.sleep()

    assert "start a new thread" in (await client.prompt("again"))["error"]["message"]
    hosted.script.histories["s1"] = ["go"]
    await client.prompt("again")
    assert hosted.script.histories == {"s1": ["go", "again"]}


@pytest.mark.parametrize(
    "options", [{"persistSession": False}, {"extraArgs": {"no-session-persistence": None}}]
)
async def test_a_session_that_claude_does_not_store_keeps_it_awake_until_it_is_closed(hosted, options):
    hosted.script.name = "claude"
    client = await hosted.start(_meta={"claudeCode": {"options": options}})
    assert await hosted.stays_awake() == "cannot_reopen"
    await client.call("session/close", sessionId="s1")
    await hosted.sleep()


def opens(more=None):
    return lambda agent, params: agent._opened(params["sessionId"]) | (more or {})


def opens_another(agent, params):
    return agent._opened("other") | {"sessionId": "other"}


def opens_another_as_hermes(agent, params):
    return agent._opened("other") | {"_meta": {"hermes": {"sessionProvenance": {"acpSessionId": "other"}}}}


@pytest.mark.parametrize(
    ("name", "method", "handler"),
    [
        ("pi", "session/load", opens()),
        ("hermes", "session/resume", opens()),
        ("hermes", "session/resume", opens_another_as_hermes),
        ("puppet", "session/resume", opens_another),
    ],
)
async def test_a_reopen_that_found_nothing_is_told_once_before_the_model_answers(
    hosted, name, method, handler
):
    hosted.script.name = name
    hosted.script.abilities = {"loadSession": True} if method == "session/load" else hosted.script.abilities
    client = await hosted.start()
    await hosted.sleep()
    hosted.script.histories, hosted.script.on[method] = {}, handler

    await client.prompt("again")
    assert ("remembers none of it" in client.told[1], client.told[2]) == (True, "heard again")

    hosted.script.on = {"session/resume": Agent.session_load}
    await hosted.sleep()
    await client.prompt("once more")
    assert (list(hosted.script.histories.values()), len(client.notices)) == ([["again", "once more"]], 1)


async def test_a_replay_that_lacks_the_latest_turn_is_told(hosted):
    hosted.script.abilities = {"loadSession": True}
    client = await hosted.start()
    await client.prompt("saved too late")
    await hosted.sleep()
    hosted.script.histories["s1"].pop()
    await client.prompt("again")
    assert "lack the latest part" in client.told[-2]


async def test_a_thread_that_the_client_loaded_is_checked_too(hosted):
    hosted.script.abilities, hosted.script.histories = {"loadSession": True}, {"s1": ["yesterday"]}
    client = await hosted.spawn()
    await client.call("initialize", protocolVersion=1)
    await client.call("session/load", sessionId="s1", cwd="/work")
    await hosted.sleep()
    hosted.script.histories["s1"].clear()
    await client.prompt("today", "s1")
    assert "remembers none of it" in client.told[-2]


async def test_a_new_version_of_the_agent_is_reopened_by_what_it_offers_now(hosted):
    client = await hosted.start()
    await hosted.sleep()
    hosted.script.abilities = {"loadSession": True}
    await client.prompt("again")
    assert hosted.agent.methods == ["initialize", "session/load", "session/prompt"]

    await hosted.sleep()
    hosted.script.abilities = {}
    assert "no longer offers" in (await client.prompt("lost"))["error"]["message"]
    hosted.script.version = 2
    assert "now speaks ACP v2" in (await client.prompt("lost"))["error"]["message"]
    assert hosted.script.histories == {"s1": ["hello", "again"]}


@pytest.mark.parametrize("when", ["before its answer", "just after", "in the next turn", "after that turn"])
async def test_a_resumes_replay_is_hidden_whenever_it_comes_and_the_live_turn_is_not(hosted, when):
    def replay(agent):
        agent.say("hello", kind="user_message_chunk")
        agent.update("tool_call", toolCallId="old", status="in_progress")
        agent.say("heard hello")

    def resume(agent, params):
        if when == "before its answer":
            replay(agent)
        elif when == "just after":
            asyncio.get_running_loop().call_soon(replay, agent)
        return agent.session_resume(params)

    def prompt(agent, params):
        if when == "in the next turn":
            replay(agent)
        return agent.session_prompt(params)

    client = await hosted.start(prompt=None)
    hosted.agent.update("tool_call", toolCallId="old", status="completed")
    await client.prompt("hello")
    await hosted.sleep()
    hosted.script.on = {"session/resume": resume, "session/prompt": prompt}
    await client.prompt("again")
    if when == "after that turn":
        replay(hosted.agent)
    await client.prompt("hello") if when == "before its answer" else None

    await hosted.sleep()
    assert client.told[:2] == ["heard hello", "heard again"]
    assert len(client.updates) == 3 + (when == "before its answer")
