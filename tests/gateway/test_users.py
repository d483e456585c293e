"""Each user has a socket of its own, so a resident is found only as the user that it runs as."""

from dataclasses import replace
from functools import partial

import pytest

from idleness import Reason, RuntimeFailure, State
from tests.gateway.fleet import Boxes, Fleet
from tests.proxy.peers import until


@pytest.fixture
async def fleet(tmp_path, monkeypatch):
    attach = Boxes.attach

    async def connect(boxes, user, reach, start):
        if "w" in boxes.residents and user != boxes.started_as:
            assert not start, "a second resident would start"
            return None
        boxes.started_as = user
        return await reach(start)

    async def as_a_user(boxes, call):
        entrance = await attach(boxes, call)
        user = boxes.user if call.resident_user is None else call.resident_user
        reach = partial(connect, boxes, user, entrance.connect)
        return replace(entrance, connect=reach, user=user, refusal=boxes.refusal)

    for name, value in ("attach", as_a_user), ("user", "ann"), ("refusal", None):
        monkeypatch.setattr(Boxes, name, value, raising=False)
    async with Fleet(tmp_path, idle_after="2m") as fleet:
        yield fleet


async def test_a_change_of_user_hides_no_work_and_applies_after_the_next_stop(fleet):
    client = await fleet.start()
    turn = client.start_prompt("hang")
    await until(lambda: "hang" in fleet.prompts)
    fleet.boxes.user = "bob"
    fleet.boxes.cut_execs()
    await fleet.service.gateway.look(await fleet.get())
    assert await fleet.reason() is Reason.TURN_ACTIVE
    fleet.agent.send(id=fleet.agent.requests("session/prompt")[-1]["id"], result={"stopReason": "end_turn"})
    assert "result" in await client.answer(turn)
    assert fleet.boxes.started_as == "ann"
    await fleet.skip("3m")
    await fleet.until_state(State.ASLEEP)
    assert "result" in await client.prompt("again")
    assert (await fleet.get()).resident_user == "bob"


async def test_a_replica_that_asked_as_another_user_cannot_say_that_no_agent_runs(fleet):
    await fleet.start()
    with pytest.raises(RuntimeFailure, match="another user"):
        await fleet.service.gateway.record("w", user="bob", whole=True)
    assert (await fleet.get()).resident_user == "ann"


async def test_a_wrong_label_starts_no_agent_but_leaves_the_one_that_runs(fleet):
    client = await fleet.start()
    fleet.boxes.refusal = "its label is wrong"
    fleet.boxes.cut_execs()
    assert "result" in await client.prompt("still there")
    other = await fleet.open("/v1/workspaces/w/acp?agent=other")
    answer = await other.answer(other.ask("initialize", protocolVersion=1))
    assert "its label is wrong" in answer["error"]["message"]
    assert len(fleet.boxes.agents) == 1
