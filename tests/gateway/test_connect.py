"""`idleness connect`, whose connection drops and whose service restarts."""

import asyncio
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


@pytest.mark.parametrize("relayed", [False, True])
async def test_a_drop_in_mid_turn_loses_nothing_and_repeats_nothing(fleet, relayed):
    if relayed:
        await (await fleet.greeted()).leave()
    service, chance = await fleet.serve() if relayed else fleet.service, random.Random(1)
    client = await started(fleet, service.url)
    id = client.start_prompt("hang")
    await until(lambda: "hang" in fleet.prompts)
    for number in range(200):
        fleet.agent.say(str(number))
        client.send(method="_count", params={"number": number})
        await fleet.clock.settle()
        if chance.random() < 0.05:
            service.drop_connections()
            await fleet.skip("200ms")
    fleet.agent.send(id="q", method="session/request_permission", params=QUESTION)
    client.send(id=(await client.expect("session/request_permission"))["id"], result={})
    await fleet.agent.answer("q")
    fleet.agent.send(id=id, result={"stopReason": "end_turn"})

    assert "result" in await client.answer(id)
    assert client.told == ["heard hello", *map(str, range(200))]
    assert [each["params"]["number"] for each in fleet.agent.requests("_count")] == [*range(200)]
    assert (fleet.prompts, len(fleet.boxes.agents)) == (["hello", "hang"], 1)


@pytest.mark.parametrize("how", ["kill", "drain"])
async def test_after_a_restart_the_next_prompt_resumes_the_conversation(fleet, how):
    client, service = await started(fleet), fleet.service
    await client.set_option("mode", "read-only")
    if how == "drain":
        await service.gateway.drain(1000)
    await service.kill()
    id = client.start_prompt("again")
    await fleet.skip("3s")
    await fleet.serve(httpx.URL(service.url).port)
    assert "result" in await client.answer(id)
    assert (client.told, fleet.prompts) == (["heard hello", "heard again"], ["hello", "again"])
    assert fleet.agent.prompted_with[0][1]["mode"] == "read-only"


async def test_a_turn_that_a_killed_service_ended_is_answered_and_never_sent_again(fleet):
    client, service = await started(fleet), fleet.service
    id = client.start_prompt("hang")
    await until(lambda: "hang" in fleet.prompts)
    await service.kill()
    await fleet.serve(httpx.URL(service.url).port)
    assert "connection to the service was lost" in (await client.answer(id))["error"]["message"]
    await client.prompt("again")
    assert fleet.prompts == ["hello", "hang", "again"]


async def test_two_editors_do_not_fight_over_an_agent(fleet):
    first = await started(fleet)
    second = await fleet.come_back(client=await fleet.editor())
    await fleet.skip("1m")
    await second.prompt("second")
    await first.prompt("first")
    assert (fleet.prompts, len(fleet.boxes.agents)) == (["hello", "second", "first"], 1)
    assert first.told[-1] == "heard first"
