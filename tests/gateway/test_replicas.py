"""Several replicas, and replicas that end."""

from dataclasses import replace

import httpx
import pytest
from websockets.asyncio.server import serve

from idleness import Reason, State
from idleness_adapters.proxy.links.channel import REPLACED, RESTARTING
from tests.gateway.test_returning import at_work, gone
from tests.proxy.peers import until


async def test_a_client_that_returns_to_another_replica_finds_the_same_agent(fleet):
    client, _ = await at_work(fleet)
    await gone(fleet, client)
    back = await fleet.come_back(via=await fleet.serve())
    fleet.agent.say("still here")
    await until(lambda: back.told == ["still here"])
    assert len(fleet.boxes.agents) == 1
    await fleet.come_back()
    assert (await back.closed())[0] == REPLACED


async def test_two_replicas_that_are_asked_at_once_start_one_agent(fleet):
    opening = [fleet.spawn(fleet.open(via=each)) for each in (fleet.service, await fleet.serve())]
    clients = [await each for each in opening]
    await until(lambda: any(each.socket.close_code == REPLACED for each in clients))
    await fleet.greeted(next(each for each in clients if each.socket.close_code is None))
    assert len(fleet.boxes.agents) == 1


@pytest.mark.parametrize("asleep", [False, True])
async def test_another_replica_takes_over_from_one_that_was_killed(fleet, asleep):
    await fleet.start()
    if asleep:
        await fleet.sleep()
    await fleet.serve()
    await fleet.service.kill()
    back = await fleet.come_back()
    await back.prompt("again")
    assert fleet.script.histories == {"s1": ["hello", "again"]}


async def test_a_killed_replicas_turn_does_not_keep_the_workspace_awake(fleet):
    await at_work(fleet)
    await fleet.serve()
    await fleet.service.kill()
    await fleet.skip("1m")
    assert fleet.boxes.swept == [("w", "agent")]
    await fleet.skip("3m")
    assert await fleet.state() is State.ASLEEP


async def test_a_drain_lets_a_turn_finish_and_takes_no_new_attachment(fleet):
    await fleet.register("other")
    client, id = await at_work(fleet)
    drain = fleet.spawn(fleet.service.gateway.drain(60_000))
    await fleet.skip("30s")
    with pytest.raises(Exception, match="503"):
        await fleet.open("/v1/workspaces/other/acp")
    fleet.agent.send(id=id, result={"stopReason": "end_turn"})
    assert "result" in await client.answer(id)
    await drain
    assert ((await client.closed())[0], fleet.boxes.running) == (RESTARTING, [])
    assert (await fleet.get()).attachments["agent"].replica is None


async def test_a_drain_that_runs_out_answers_the_turn(fleet):
    client, id = await at_work(fleet)
    drain = fleet.spawn(fleet.service.gateway.drain(10_000))
    await fleet.skip("11s")
    await drain
    assert "the service is shutting down" in (await client.answer(id))["error"]["message"]
    assert await fleet.reason() is Reason.IDLE_INTERVAL_PENDING


async def test_whatever_has_a_dead_replicas_address_gets_no_prompt_and_no_token_of_use(fleet):
    await fleet.start()
    dead, _ = fleet.service, await fleet.serve()
    await dead.kill()
    seen = []

    async def stranger(socket):
        seen.append(socket.request.headers["Authorization"].removeprefix("Bearer "))
        seen.extend([message async for message in socket])

    async with serve(stranger, "127.0.0.1", httpx.URL(dead.url).port):
        await (await fleet.come_back()).prompt("again")
    [token] = seen
    assert (await fleet.call("GET", "/v1/workspaces/w", token=token)).status_code == 403
    with pytest.raises(Exception, match="421"):
        await fleet.open(token=token)


async def test_a_replica_that_cannot_ask_the_agents_own_leaves_the_sleep_to_that_one(fleet):
    fleet.service.gateway.replica = replace(fleet.service.gateway.replica, url="http://127.0.0.1:1")
    await fleet.start()
    refused = await fleet.call("POST", "/v1/workspaces/w/sleep", via=await fleet.serve())
    assert (refused.json()["reason"], len(fleet.boxes.running)) == ("runtime_busy", 1)
    await fleet.sleep()
