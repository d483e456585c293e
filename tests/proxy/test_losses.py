"""What a session keeps only in its agent's processes, and what is said when that or its work is ended."""

import os
import signal
import sys

import pytest

from idleness.decisions.losing import Lost
from idleness.losses import Loss
from tests.proxy.peers import until
from tests.proxy.test_processes import IDLES, tool_call

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows pipes")
SERVER = {"name": "my-notes", "command": "notes", "args": [], "env": []}


async def turn_with(hosted, *calls):
    prompts = len(hosted.agent.requests("session/prompt"))
    id = hosted.client.start_prompt("hang")
    await hosted.agent.expect("session/prompt", prompts + 1)
    for number, call in enumerate(calls):
        call = {"command": call} if isinstance(call, str) else call
        given = {"kind": "execute", "rawInput": {"command": call["command"]}} if "command" in call else call
        hosted.agent.update("tool_call", toolCallId=f"c{prompts}.{number}", status="pending", **given)
        status = call.get("ends", "completed")
        hosted.agent.update("tool_call_update", toolCallId=f"c{prompts}.{number}", status=status)
    hosted.agent.send(id=id, result={"stopReason": "end_turn"})
    await hosted.client.answer(id)
    return [loss for each in hosted.proxy.status().sessions.values() for loss in each.losses]


def last_prompt(agent):
    return "".join(each["text"] for each in agent.requests("session/prompt")[-1]["params"]["prompt"])


@pytest.mark.parametrize(
    ("agent", "calls", "losses"),
    [
        ("claude", ["ls", {"kind": "edit", "title": "Edit a.py"}, {"title": "TodoWrite"}], []),
        ("claude", ["cd packages/web"], [Loss.SHELL]),
        ("claude", ["cd packages/web", "cd /work"], []),
        ("claude", ["cd web", {"command": "cd .. && false", "ends": "failed"}], [Loss.SHELL]),
        ("claude", ["source .venv/bin/activate && pytest"], []),
        ("codex", ["cd web && make"], []),
        ("hermes", ["export KEY=1"], [Loss.SHELL]),
        ("stranger", ["cd web"], [Loss.SHELL]),
        ("claude", [{"title": "mcp__configured__count"}], [Loss.MCP_STATE]),
        ("gemini", [{"title": "count (configured MCP Server)"}], [Loss.MCP_STATE]),
        (
            "codex",
            [{"kind": "execute", "title": "x: y", "_meta": {"is_mcp_tool_call": True}}],
            [Loss.MCP_STATE],
        ),
        ("stranger", [{"title": "my_notes_count"}], [Loss.MCP_STATE]),
        ("stranger", [{"title": "My Notes: count"}], [Loss.MCP_STATE]),
        ("stranger", [{"title": "my-notesbook"}, "my-notes --help"], []),
    ],
)
async def test_what_calls_leave_in_the_agents_processes(hosted, agent, calls, losses):
    hosted.script.name = agent
    await hosted.start(mcpServers=[SERVER])
    assert await turn_with(hosted, *calls) == losses


async def test_the_user_and_the_model_are_each_told_once_and_a_command_or_a_failure_does_not_count(hosted):
    client = await hosted.start()
    await turn_with(hosted, "cd packages/web", {"title": "mcp__notes__add"})
    await hosted.force_sleep()

    await client.prompt("/status")
    assert last_prompt(hosted.agent) == "/status"
    id = client.start_prompt("hang")
    await hosted.agent.expect("session/prompt", 2)
    hosted.agent.send(id=id, error={"code": -32603, "message": "overloaded"})
    await client.answer(id)
    await client.prompt("rm -r build")
    heard = last_prompt(hosted.agent)
    await client.prompt("thanks")

    [told] = client.notices
    for words in told, heard:
        assert "It is in `/work`, and no longer in `/work/packages/web`" in words
        assert "MCP servers were restarted" in words
    assert (heard.startswith("rm -r build"), last_prompt(hosted.agent)) == (True, "thanks")
    assert await turn_with(hosted, "cd packages/web", "cd /work") == []


@pytest.mark.parametrize("first", [None, "hello"])
async def test_a_prompt_that_was_refused_is_not_missed_after_a_sleep(hosted, first):
    client = await hosted.start(first)
    id = client.start_prompt("hang")
    await until(lambda: hosted.agent.prompted_with[-1:] and hosted.agent.prompted_with[-1][0] == "hang")
    hosted.agent.send(id=id, error={"code": -32603, "message": "overloaded"})
    await client.answer(id)
    hosted.script.histories = {"s1": [first]} if first else {}
    hosted.script.abilities = {"loadSession": True}
    await hosted.sleep()
    await client.prompt("again")
    assert client.notices == []


@on_linux
@pytest.mark.parametrize(
    ("ending", "trigger"),
    [
        ("the editor quits", "exit"),
        (signal.SIGTERM, "exit"),
        (signal.SIGKILL, "killed"),
        ("a crash", "crash"),
    ],
)
async def test_work_that_ends_with_its_agent_has_a_receipt_and_is_named_when_its_thread_is_opened(
    rig, ending, trigger
):
    client = await rig.start()
    async with tool_call(rig):
        await rig.child(IDLES)
    await rig.reaches(lambda view: [each.source for each in view.verdict.blockers] == ["job"])
    await until(lambda: any(b"a job" in each.read_bytes() for each in rig.folder.glob("*.d/notices/*")))
    if ending == "a crash":
        os.kill(rig.agent.pid, signal.SIGKILL)
        await rig.state_becomes("asleep")
    if isinstance(ending, str):
        client.writer.close()
    else:
        rig.proxy.send_signal(ending)
    await rig.proxy.wait()

    said = (await rig.idleness("why", "w"))[1]
    [run] = await rig.fleet.runs("w")
    assert (run.trigger, run.phase, [each.what for each in run.lost]) == (trigger, "completed", ["job"])
    assert ("Its latest loss" in said, (await rig.view()).losses) == (True, 1)
    assert [path for path in rig.folder.rglob("*") if path.is_file() and b"SECRET" in path.read_bytes()] == []

    client = await rig.spawn()
    await client.call("initialize", protocolVersion=1)
    await client.call("session/load", sessionId="s1", cwd="/work")
    assert "which ended a job (`python" in await until(lambda: "".join(client.notices))
    await client.prompt("go on", "s1")
    assert (len(client.notices), "which ended a job" in last_prompt(rig.agent)) == (1, True)
    await until(lambda: not list(rig.folder.glob("*.d/notices/*")))


async def test_a_turn_that_the_editor_leaves_is_a_loss_and_one_that_ends_in_time_is_not(rig):
    client = await rig.start()
    await rig.state_becomes("awake")
    client.start_prompt("quick")
    client.writer.close()
    await rig.proxy.wait()
    assert await rig.fleet.runs("w") == []

    client = await rig.start()
    client.start_prompt("hang")
    await rig.agent.expect("session/prompt", 2)
    rig.proxy.terminate()
    await rig.proxy.wait()
    assert [run.lost for run in await rig.fleet.runs("w")] == [(Lost("turn"),)]


async def test_a_wake_is_completed_though_the_client_leaves_with_its_answer(rig):
    client = await rig.start()
    await rig.sleep()
    await client.prompt("again")
    client.writer.close()
    await rig.proxy.wait()
    runs = await rig.fleet.runs("w")
    assert [(run.kind, run.phase) for run in runs] == [("wake", "completed"), ("sleep", "completed")]


@on_linux
async def test_a_finished_command_whose_call_stays_open_is_not_said_to_have_been_ended(rig):
    client = await rig.start("--ceiling", "1500ms")
    rig.agent.update(
        "tool_call", toolCallId="c", status="pending", kind="execute", rawInput={"command": "ls"}
    )
    await rig.reaches(lambda view: view.verdict.lapsed and not view.verdict.reason.holds)
    assert (await rig.sleep()).lost == ()
    await client.prompt("again")
    assert client.notices == []


@on_linux
@pytest.mark.parametrize("wrapped", [False, True])
async def test_an_agent_behind_docker_is_left_awake_and_the_user_is_told_what_to_do(rig, wrapped):
    docker = rig.folder / "docker"
    docker.symlink_to(os.path.realpath(sys.executable))
    command = [docker, *rig.puppet[1:]]
    client = await rig.start("--sleep-mode", "auto", agent=["sh", "-c", '"$@"; :', "sh"] * wrapped + command)
    assert (await rig.try_to_sleep()).reason == "stop_would_lose"
    await client.prompt("again")
    assert (await rig.try_to_sleep()).reason == "stop_would_lose"  # And so the turn's end is in the record.
    await rig.reaches(lambda view: view.verdict.reason == "stop_would_lose")
    assert all("`docker` only leads to the agent" in each for each in (rig.stderr, *client.notices))
    assert (len(client.notices), 'sleep_mode = "stop"' in (await rig.idleness("why", "w"))[1]) == (1, True)
