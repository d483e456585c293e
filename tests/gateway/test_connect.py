"""`idleness connect`, whose connection drops and whose service restarts."""

import asyncio
import contextlib
import os
import random

import httpx
import pytest

from tests.gateway.fleet import ADMIN
from tests.gateway.test_returning import QUESTION
from tests.proxy.peers import Client, until
from tests.proxy.rig import IDLENESS


async def started(fleet, url=None):
    return await fleet.start(client=await fleet.editor(url))


async def command(fleet, *arguments, token=ADMIN):
    env = {**os.environ, "IDLENESS_SERVER": fleet.service.url, "IDLENESS_TOKEN": token}
    return await asyncio.create_subprocess_exec(
        *IDLENESS, "connect", *arguments, env=env, stdin=-1, stdout=-1, stderr=-1
    )


async def test_the_command_carries_a_conversation_with_the_named_agent_across_a_sleep(fleet):
    process = await command(fleet, "w", "--agent", "reviewer")
    client = await fleet.start(client=Client(process.stdout, process.stdin))
    assert (await fleet.sleep())["phase"] == "completed"
    await client.prompt("again")
    process.stdin.close()

    assert (await process.wait(), client.told) == (0, ["heard hello", "heard again"])
    assert [agent.name for agent in fleet.boxes.agents] == ["reviewer"] * 2


async def test_the_command_says_why_it_is_turned_away(fleet):
    process = await command(fleet, "w", token="wrong")
    out, error = await process.communicate()
    assert (process.returncode, out) == (1, b"")
    assert b"this token is not valid" in error


async def test_a_drop_in_mid_turn_loses_nothing_and_repeats_nothing(fleet):
    service, chance = fleet.service, random.Random(1)
    client = await started(fleet, service.url)
    id = client.start_prompt("hang")
    await until(lambda: "hang" in fleet.prompts)
    for number in range(200):
        fleet.agent.say(str(number))
        client.send(method="_count", params={"number": number})
        await fleet.clock.settle()
        if chance.random() < 0.05:
            chance.choice([service.drop_connections, fleet.boxes.cut_execs])()
            await fleet.skip("200ms")
    fleet.agent.send(id="q", method="session/request_permission", params=QUESTION)
    client.send(id=(await client.expect("session/request_permission"))["id"], result={})
    await fleet.agent.answer("q")
    fleet.agent.send(id=id, result={"stopReason": "end_turn"})

    assert "result" in await client.answer(id)
    assert client.told == ["heard hello", *map(str, range(200))]
    assert [each["params"]["number"] for each in fleet.agent.requests("_count")] == [*range(200)]
    assert (fleet.prompts, len(fleet.boxes.agents)) == (["hello", "hang"], 1)


async def test_a_turn_outlives_the_service(fleet):
    client = await started(fleet)
    id = client.start_prompt("hang")
    await until(lambda: "hang" in fleet.prompts)
    await (service := fleet.service).kill()
    fleet.agent.say("meanwhile")
    fleet.agent.send(id=id, result={"stopReason": "end_turn"})
    await fleet.skip("3s")
    await fleet.serve(httpx.URL(service.url).port)
    assert (await client.answer(id))["result"] == {"stopReason": "end_turn"}
    assert (client.told, fleet.prompts) == (["heard hello", "meanwhile"], ["hello", "hang"])


async def test_a_client_that_was_away_for_the_turns_end_and_the_stop_gets_that_end_and_wakes_nothing(fleet):
    client = await started(fleet)
    id = client.start_prompt("hang")
    await until(lambda: "hang" in fleet.prompts)
    await (service := fleet.service).kill()
    fleet.agent.say("a private answer")
    fleet.agent.send(id=id, result={"stopReason": "end_turn"})
    await fleet.serve()
    await fleet.sleep()
    await fleet.serve(httpx.URL(service.url).port)
    assert (await client.answer(id))["result"] == {"stopReason": "end_turn"}
    assert (await fleet.state(), "private" in (await fleet.get()).to_json()) == ("asleep", False)
    await client.prompt("again")
    assert ["is not shown" in each for each in client.notices] == [True]


async def test_secrets_are_stored_nowhere_and_come_back_with_their_client(fleet, caplog):
    caplog.set_level("DEBUG", "idleness")
    client, servers = await fleet.greeted(await fleet.editor()), [{"name": "m", "env": [{"value": "SECRET"}]}]
    await client.call("authenticate", methodId="api-key", _meta={"key": "SECRET"})
    await client.new_session(mcpServers=servers)
    await client.set_option("mode", "read-only")
    await client.prompt("hello")
    await fleet.sleep()
    await fleet.redeploy()

    stranger = await fleet.greeted()
    assert "load or resume" in (await stranger.prompt("no", "s1"))["error"]["message"]
    await client.prompt("again")
    assert fleet.agent.methods[:3] == ["initialize", "authenticate", "session/resume"]
    assert fleet.agent.requests("session/resume")[0]["params"]["mcpServers"] == servers
    assert fleet.agent.prompted_with == [("again", {"model": "small", "effort": "low", "mode": "read-only"})]
    assert "SECRET" not in (await fleet.get()).to_json() + caplog.text


@pytest.mark.parametrize("what", ["its resident", "its workspace"])
async def test_a_kill_is_a_crash_with_an_error_a_receipt_a_notice_and_no_more_rights(fleet, what):
    client = await started(fleet)
    await client.set_option("mode", "read-only")
    id = client.start_prompt("hang")
    await fleet.until(fleet.reason, "prompt_turn_active")
    await fleet.skip("2s")
    if what == "its resident":
        fleet.boxes.kill_resident()
    else:
        fleet.boxes.stop_outright("w")
        await fleet.ok("POST", "w/stopped")
    assert "was restarted" in (await client.answer(id))["error"]["message"]
    await client.prompt("again")
    assert (fleet.prompts, fleet.agent.prompted_with[0][1]["mode"]) == (
        ["hello", "hang", "again"],
        "read-only",
    )
    assert ["which ended a turn" in each for each in client.notices] == [True]
    assert [each.what for run in await fleet.service.controller.runs("w") for each in run.lost] == ["turn"]


async def test_a_client_that_was_let_in_comes_back_after_its_ticket_has_expired(fleet):
    ticket = (await fleet.ok("POST", "w/tickets", {"for": "10s"}))["ticket"]
    client = await fleet.start(client=await fleet.editor(token=ticket))
    await fleet.redeploy(after="11s")
    assert "result" in await client.prompt("again")


@pytest.mark.parametrize("seed", range(int(os.environ.get("IDLENESS_TEST_SOAKS", 2))))
async def test_no_prompt_is_lost_doubled_or_unanswered_whatever_is_killed_or_cut(fleet, seed):
    chance, client = random.Random(seed), await started(fleet)

    async def trouble():
        while True:
            for _ in range(
                chance.randrange(40)
            ):  # By the loop's turns, so that a slow machine meets no more.
                await asyncio.sleep(0.001)
            what = chance.choice(["drop", "cut", "redeploy", "sleep", "sleep"])
            if what == "redeploy":
                await fleet.redeploy()
                if (await fleet.get()).custody.claim:
                    await fleet.skip("31s")  # Until the killed replica's claim has expired.
            elif what == "sleep":
                with contextlib.suppress(httpx.TransportError):  # Its own connection may have been dropped.
                    await fleet.call("POST", "/v1/workspaces/w/sleep")
            else:
                fleet.service.drop_connections() if what == "drop" else fleet.boxes.cut_execs()

    troubles, prompts = fleet.spawn(trouble()), [*map(str, range(100))]
    for each in prompts:
        assert (await client.prompt(each)).get("result") == {"stopReason": "end_turn"}
        await asyncio.sleep(chance.random() ** 4 / 20)
    assert not troubles.done(), troubles.exception()
    assert fleet.prompts == ["hello", *prompts]
    told = [each for each in client.told if each not in client.notices]
    assert told == [each for each in ("heard hello", *(f"heard {each}" for each in prompts)) if each in told]
    assert len(told) + len(client.notices) >= 101
