"""Under any order of prompts, cancels, sleeps, crashes and slow wakes, on a fake clock."""

import asyncio
import contextlib
import random
from collections import Counter

import pytest

from idleness import Busy
from idleness.testing import FakeClock
from idleness_adapters.proxy.ports import AgentFailure
from tests.proxy.hosted import Hosted
from tests.proxy.peers import Agent, Refusal

SLOW = (
    "initialize",
    "session/new",
    "session/resume",
    "session/load",
    "session/set_config_option",
    "session/prompt",
)


class Chaos(Hosted):
    def __init__(self, seed):
        super().__init__(FakeClock(turns=12))
        self.chance, self.stalled, self.asked, self.tasks, self.calm = random.Random(seed), [], {}, [], True
        self.admits_prompts = self.chance.random() < 0.3
        if self.chance.random() < 0.3:
            self.script.abilities = {"loadSession": True}
        self.script.on = {method: self.sometimes_slow(method) for method in SLOW}

    def sometimes_slow(self, method):
        def handler(agent, params):
            luck = 1 if self.calm else self.chance.random()
            if luck < 0.3:
                return self.stalled.append((agent, agent.received[-1]))
            if luck < 0.35:
                raise Refusal("not now")
            return getattr(Agent, method.replace("/", "_"))(agent, params)

        return handler

    async def admit(self, session):
        await self.clock.sleep(0 if self.calm else self.chance.choice([0, 50]))
        return self.calm or self.chance.random() < 0.8

    async def agent_lost(self, last):
        await self.clock.sleep(self.chance.choice([0, 50]))
        return self.chance.random() < 0.5

    async def before_launch(self):
        if not self.calm:
            await self.clock.sleep(self.chance.choice([0, 0, 50, 30_000]))

    def ask(self, method, **params):
        self.asked[self.client.ask(method, **params)] = params

    def resume(self):
        agent, request = self.stalled.pop(self.chance.randrange(len(self.stalled)))
        try:
            usual = getattr(Agent, request["method"].replace("/", "_"))
            if not agent.writer.stopped:
                agent.send(id=request["id"], result=usual(agent, request["params"]))
        except Refusal as refusal:
            agent.send(id=request["id"], error={"code": -32603, "message": str(refusal)})

    async def quietly(self, action):
        with contextlib.suppress(Busy, AgentFailure):
            await action

    def act(self, step, sessions):
        session, client = self.chance.choice(sessions), self.client
        match self.chance.choice(
            [
                "prompt",
                "prompt",
                "prompt",
                "cancel",
                "drop",
                "sleep",
                "sleep",
                "crash",
                "wake",
                "read",
                "tell",
                "resume",
                "resume",
            ]
        ):
            case "prompt":
                self.ask("session/prompt", sessionId=session, prompt=[{"type": "text", "text": f"p{step}"}])
            case "cancel":
                client.send(method="session/cancel", params={"sessionId": session})
            case "drop" if self.asked:
                client.send(method="$/cancel_request", params={"requestId": max(self.asked)})
            case "sleep":
                stop = self.proxy.stop_unless_busy(self.proxy.monitor.work)
                self.tasks.append(asyncio.create_task(self.quietly(stop)))
            case "crash":
                self.agent.writer.leave()
            case "wake":
                self.tasks.append(asyncio.create_task(self.quietly(self.proxy.wake())))
            case "read":
                self.ask("session/list")
            case "tell":
                client.send(method="document/didFocus", params={"sessionId": session})
            case "resume" if self.stalled:
                self.resume()


@pytest.mark.parametrize("seed", range(60))
async def test_each_request_gets_one_answer_and_each_prompt_is_delivered_at_most_once_in_its_mode(seed):
    async with Chaos(seed) as chaos:
        client, sessions = await chaos.start(), ["s1"]
        await client.set_option("mode", "plan")
        sessions.append(await client.new_session())
        await client.set_option("mode", "plan")

        chaos.calm = False
        for step in range(60):
            chaos.act(step, sessions)
            for _ in range(chaos.chance.choice([0, 0, 1, 2, 5])):
                await asyncio.sleep(0)
            if chaos.chance.random() < 0.3:
                await chaos.clock.advance(chaos.chance.choice([1, 60, 1100]))
        chaos.calm = True
        for _ in range(8):
            while chaos.stalled:
                chaos.resume()
            await chaos.clock.advance("7s")
        for session in sessions:
            chaos.ask(
                "session/prompt", sessionId=session, prompt=[{"type": "text", "text": f"last in {session}"}]
            )
            for _ in range(4):
                await chaos.clock.advance("1s")
        await asyncio.gather(*chaos.tasks)

        assert {id: len(client.answers(id)) for id in chaos.asked} == dict.fromkeys(chaos.asked, 1)
        assert len([each for each in client.received if "method" not in each]) == max(chaos.asked)
        sent = Counter(
            each["params"]["prompt"][0]["text"]
            for agent in chaos.agents
            for each in agent.requests("session/prompt")
        )
        assert set(sent.values()) == {1}
        for id, params in chaos.asked.items():
            if outcome := "prompt" in params and client.answers(id)[0].get("result", {}).get("stopReason"):
                assert sent[params["prompt"][0]["text"]] == (outcome == "end_turn")
        ran_in = {
            options["mode"]
            for agent in chaos.agents
            for text, options in agent.prompted_with
            if text != "hello"
        }
        assert ran_in == {"plan"}
        assert b"not open" not in b"".join(client.lines)
        assert all(sent[f"last in {session}"] for session in sessions)
