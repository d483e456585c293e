"""Nothing that a peer or a newer service says ends a resident, or makes it lose or widen anything."""

from idleness.records.attachments import SURROUNDINGS
from idleness.values import replace
from idleness_adapters.resident import log, tenant
from tests.proxy.peers import Agent, until

HALF_AN_EMOJI = "fix \ud83d"


async def test_a_setting_that_the_resident_does_not_know_leaves_the_others_in_force(fleet):
    client, gateway = await fleet.start(), fleet.service.gateway
    terms = gateway.terms

    async def from_a_newer_service(*arguments):
        known = await terms(*arguments)
        return replace(known, policy={**known.policy, "new": "1m", "may_lose": ["new"], "ceiling": "7m"})

    gateway.terms = from_a_newer_service
    await gateway.look(await fleet.get())
    assert fleet.tenants[0].conversation.monitor.policy.ceiling == 7 * 60_000
    assert ("result" in await client.prompt("again"), len(fleet.boxes.agents)) == (True, 1)


async def test_a_fault_in_a_look_is_named_and_ends_no_agent(fleet, monkeypatch, caplog):
    client = await fleet.start()
    with monkeypatch.context() as patch:
        patch.setattr(fleet.tenants[0].proxy, "look", lambda: {}["a secret"])
        assert (await fleet.call("POST", "/v1/workspaces/w/sleep", {})).json()["error"] == "sleep_failed"
    assert ("KeyError in <lambda>" in caplog.text, "a secret" in caplog.text) == (True, False)
    assert ("result" in await client.prompt("again"), len(fleet.boxes.agents)) == (True, 1)


async def test_a_fault_in_one_agents_proxy_is_a_crash_of_that_agent_alone(fleet, monkeypatch):
    first, second = await fleet.start(), await fleet.start(path="/v1/workspaces/w/acp?agent=b")
    turn, tidy = first.start_prompt("hang"), tenant.Hub.tidy
    await until(lambda: "hang" in fleet.prompts)
    broken = fleet.tenants[0].hub
    monkeypatch.setattr(
        tenant.Hub, "tidy", lambda hub: 1 / 0 if hub is broken and hub.seats.present else tidy(hub)
    )
    assert "error" in await first.answer(turn)
    for client in first, second:
        assert "result" in await client.prompt("again")
    assert [each.name for each in fleet.boxes.agents] == ["agent", "b", "agent"]


async def test_half_an_emoji_crosses_a_sleep(fleet):
    fleet.script.on["session/list"] = lambda *_: {"sessions": [{"sessionId": "s1", "title": HALF_AN_EMOJI}]}
    client = await fleet.open()
    await client.call("initialize", protocolVersion=1, clientInfo={"name": HALF_AN_EMOJI})
    await client.new_session(_meta={HALF_AN_EMOJI: HALF_AN_EMOJI})
    await client.prompt(HALF_AN_EMOJI)
    await client.call("session/list")
    assert (await fleet.sleep())["phase"] == "completed"
    assert ("result" in await client.prompt("again"), client.notices) == (True, [])


async def test_long_lists_of_options_do_not_crowd_out_a_mode(fleet, monkeypatch):
    listed, models = Agent.listed, [{"value": f"model-{n}", "name": "A long name " * 5} for n in range(500)]
    monkeypatch.setattr(
        Agent, "listed", lambda *given: [each | {"options": models} for each in listed(*given)]
    )
    client = await fleet.start()
    await client.set_option("mode", "read-only")
    for _ in range(7):
        await client.new_session()
        await client.prompt("hello")
    await fleet.sleep()
    await (await fleet.come_back()).prompt("again")
    assert fleet.agent.prompted_with[-1][1]["mode"] == "read-only"


async def test_a_large_prompt_does_not_shut_out_its_cancel(fleet):
    client = await fleet.start(client=await fleet.editor())
    blocks = [{"type": "text", "text": "hang"}, {"type": "image", "data": "A" * 2**21}]
    client.ask("session/prompt", sessionId="s1", prompt=blocks)
    await until(lambda: "hang" in fleet.prompts)
    client.send(method="document/didFocus", params={"sessionId": "s1"})
    client.send(method="session/cancel", params={"sessionId": "s1"})
    await fleet.agent.expect("session/cancel")
    assert fleet.agent.methods[-2] == "document/didFocus"


async def test_large_answers_and_settled_requests_do_not_outlast_the_log(fleet):
    client, large = await fleet.start(), "x" * 2**19
    fleet.script.on["_export"] = lambda *_: {"text": large}
    for number in range(1, 13):
        await client.call("_export")
        fleet.agent.send(id=number, method="fs/write_text_file", params={"sessionId": "s1", "content": large})
        client.send(id=(await client.expect("fs/write_text_file", number))["id"], result={})
        await fleet.agent.answer(number)
    assert sum(len(each.frame) for each in fleet.tenants[0].hub.log.since(0)) < 1.1 * log.MOST_BYTES


def test_a_flood_of_tool_calls_evicts_no_open_question():
    kept = log.Log()
    question = kept.add(log.Entry(b"?", asks=True, end=b"?"))
    for _ in range(3000):
        kept.add(log.Entry(b"x" * 4096, end=b"ended", is_minor=True))
    kept.trim(kept.last)
    assert next(kept.since(0)) is question


async def test_an_agent_that_refuses_its_greeting_keeps_nothing_awake(fleet):
    fleet.script.on["initialize"] = lambda agent, _: None
    client = await fleet.open()
    asked = client.ask("initialize", protocolVersion=99)
    await until(lambda: fleet.boxes.agents)
    fleet.agent.send(id=(await fleet.agent.expect("initialize"))["id"], error={"code": 1, "message": "no"})
    await client.answer(asked)
    assert (await fleet.sleep())["phase"] == "completed"


async def test_a_look_by_a_second_service_does_not_outrank_the_firsts_seal(fleet):
    client, workspace = await fleet.start(), await fleet.get()
    await fleet.service.gateway.look(replace(workspace, created_at=workspace.created_at + 1, version=999))
    assert (await fleet.sleep())["phase"] == "completed"
    assert "result" in await client.prompt("again")


async def test_a_resident_that_follows_one_which_another_service_started_is_believed(fleet):
    gateway, workspace = fleet.service.gateway, await fleet.get()
    await fleet.boxes._connect("w", True)
    await gateway.look(replace(workspace, created_at=workspace.created_at + 1, version=999))
    fleet.boxes.kill_resident()
    await fleet.boxes._connect("w", True)
    await gateway.look(await fleet.get())
    assert (await fleet.get()).attachments[SURROUNDINGS].resident < 999
