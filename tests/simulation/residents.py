"""A simulation of the seal. The gates, the gateway, the resident and each client's tether are the real ones.

Played here are the agent, the people who prompt it, and every connection in between.
"""

import asyncio
import json
from contextlib import suppress
from enum import StrEnum, auto
from functools import partial
from types import SimpleNamespace

import anyio

from idleness import Fenced, RuntimeFailure, State
from idleness.durations import SECOND
from idleness.records.schedule import Attention
from idleness_adapters.fleet.local import LocalFleet
from idleness_adapters.proxy.ports import Launcher
from idleness_adapters.resident.doorway import Connection
from idleness_adapters.resident.entering import Entrance
from idleness_adapters.resident.resident import Resident
from idleness_adapters.resident.tether import Tether
from idleness_adapters.service.gateway.gateway import Gateway
from idleness_adapters.service.gateway.relay import Relay
from tests.gateway.fleet import deserted
from tests.proxy.hosted import MemoryLink
from tests.proxy.peers import Agent, Script
from tests.simulation.clocks import SkewedClock, VirtualLoop, pause
from tests.simulation.owners import Owners
from tests.simulation.provider import Provider
from tests.simulation.replicas import Cluster, Replica
from tests.simulation.run import CALM, surprises_noted
from tests.simulation.world import SKEW, Fault, Promise, World

_NO_PROXIES = SimpleNamespace(dead_proxies=list)
"""A home with no files."""


class WireFault(StrEnum):
    EXEC_CUT = auto()
    EXEC_STALLS = auto()
    WORKSPACE_UNREACHABLE = auto()
    CLIENT_DROPPED = auto()


def simulate_residents(seed, *, faults=None):
    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        return runner.run(_simulate(seed, faults))


async def _simulate(seed, faults):
    world = World(seed, faults, engine=False)
    if faults is None:
        # After a jump of the clock a turn is stale, and may be stopped.
        world.faults = [each for each in world.faults if each is not Fault.CLOCK_JUMPS]
        world.faults += [each for each in WireFault if world.dice.random() < 0.5]
    world.note("world", f"idle_after {world.policy.idle_after / SECOND:g}s; faults: {' '.join(world.faults)}")
    cluster = GatewayCluster(world)
    box = cluster.machines["w"] = Box(world, cluster)
    with surprises_noted(world):
        await cluster.insist(lambda it: it.workspaces.register("w", {}))
        for life in cluster.weather(), *(each.run() for each in box.agents):
            world.spawn(life)
        await pause(world.storm)
        world.note("world", "the faults cease")

        def is_asleep():
            return not (box.running or box.frozen) and cluster.state_of("w") is State.ASLEEP

        def unanswered():
            return [each.asking for each in box.agents if each.asking]

        while (unanswered() or not is_asleep()) and world.now < world.storm + CALM:
            await pause(10 * SECOND)
            if cluster.store.peek("w").attention is Attention.SLEEP_FAILING:
                world.spawn(cluster.insist(lambda it: it.admin.retry("w")))
        world.check(not unanswered(), Promise.PROMPT_ARRIVES_ONCE, "w", f"no answer to {unanswered()}")
        world.check(is_asleep(), Promise.IDLE_SLEEPS, "w", f"it is recorded as {cluster.state_of('w')}")
        box.halt()
        await cluster.end()
    return world


class ExecProvider(Provider):
    async def attach(self, call):
        return Entrance(partial(self._machines[call.workspace].connect, self._replica), ("agent",))


class GatewayReplica(Replica):
    provider = ExecProvider

    def __init__(self, cluster, name):
        super().__init__(cluster, name)
        self.gateway, self.relays = Gateway(LocalFleet(self.controller, _NO_PROXIES), name), []

    def _die(self):
        super()._die()
        for each in self.relays:
            each.cancel()


class GatewayCluster(Cluster):
    replica = GatewayReplica


class Box(Launcher):
    """The truth about the workspace. Its `agents` are people, whom a provider stirs at the worst moments."""

    id = "w"

    def __init__(self, world, cluster):
        self._world, self._cluster, self.owners = world, cluster, Owners(world)
        self.running, self.frozen = True, False
        self.agents = [Person(world, cluster, self, f"p{n}") for n in range(world.dice.choice([1, 1, 2]))]
        self.prompts, self._turns, self._execs = set(), {}, []
        self._resident = self._life = None
        self._fence = self._unreachable_until = 0
        self._under_the_stop = None
        """While it is recorded as stopping: the frames that have been delivered since."""
        self._script = Script()
        self._script.on["session/prompt"] = self._begin_turn

    def after_commit(self):
        is_stopping = self._cluster.state_of(self.id) is State.STOPPING
        self._under_the_stop = (self._under_the_stop or []) if is_stopping else None

    # The runtime's steps

    def snapshot(self, call):
        return call.run

    def snapshot_returned(self, reference): ...

    def verify(self, call): ...

    def discard(self, call): ...

    def stop(self, call):
        self._go_down(call, "stop")
        self.halt()

    def freeze(self, call):
        was_there = self.running or self.frozen
        self._go_down(call, "freeze")
        self.frozen = was_there

    def wake(self, call):
        self._check_fence(call)
        self._world.note(self.id, f"WAKES for #{call.fence}", "thaw" if self.frozen else "wake")
        self.running, self.frozen = True, False

    def halt(self):
        self._cut_execs()
        for each in filter(None, (self._life, *self._turns.values())):
            each.cancel()
        self._resident, self._turns, self.frozen = None, {}, False

    def _go_down(self, call, step):
        self._check_fence(call)
        if self.running:
            self._world.note(self.id, f"{step.upper()}S for #{call.fence}", f"{step} of a resident")
            late = self._under_the_stop
            self._world.check(not late, Promise.SEAL_HOLDS, self.id, f"its agent was sent {late}")
            self.check_no_turn()
        self.running = False

    def _check_fence(self, call):
        if call.fence < self._fence:
            raise Fenced
        self._fence = call.fence

    # The way in

    async def connect(self, replica, start):
        world = self._world
        await pause(world.up_to(SECOND // 2))
        self._maybe_lose_sight(0.03)
        if not await replica.survives() or not self.running or world.now < self._unreachable_until:
            raise RuntimeFailure("no connection")
        if start and not self._resident:
            clock = SkewedClock(world, world.dice.randint(-SKEW, SKEW))
            self._resident = Resident(clock, lambda _: self, lambda *_: None, deserted(clock))
            self._life = world.spawn(self._resident.run())
        if self._resident:
            self._execs.append(execution := Exec(world, replica, self, self._resident))
            return execution

    def _maybe_lose_sight(self, chance):
        if self._world.strikes(WireFault.WORKSPACE_UNREACHABLE, chance, self.id):
            self._unreachable_until = self._world.now + self._world.up_to(120 * SECOND)
            asyncio.get_running_loop().call_soon(self._cut_execs)

    def _cut_execs(self):
        while self._execs:
            self._execs.pop().cut()

    # The agent

    async def launch(self):
        link = AgentLink(self)
        Agent(link.reader, link, None, self._script)
        return link

    def delivered(self, frame):
        if self._under_the_stop is not None:
            self._under_the_stop.append(json.loads(frame).get("method"))
            self._world.seen.add("a frame races the seal")

    def check_no_turn(self):
        self._world.check(not self._turns, Promise.TURN_IS_NOT_CUT, self.id, ", ".join(self._turns))

    def _begin_turn(self, agent, params):
        world, session, text = self._world, params["sessionId"], params["prompt"][0]["text"]
        world.note(self.id, f"its agent has {text}")
        world.check(text not in self.prompts, Promise.PROMPT_ARRIVES_ONCE, self.id, f"{text} came twice")
        self.prompts.add(text)
        self._script.histories.setdefault(session, [])
        self._turns[text] = world.spawn(self._turn(agent, agent.received[-1]["id"], session, text))
        self._maybe_lose_sight(0.3)  # Before anybody has heard of the turn.

    async def _turn(self, agent, id, session, text):
        await pause(self._world.up_to(self._world.dice.choice([20, 5 * SECOND, 60 * SECOND])))
        del self._turns[text]
        self._world.note(self.id, f"its agent ends {text}")
        agent.say("done", session)
        agent.send(id=id, result={"stopReason": "end_turn"})


class AgentLink(MemoryLink):
    def __init__(self, box):
        super().__init__()
        self._box = box

    def send(self, frames):
        for each in frames:
            self._box.delivered(each)
        super().send(frames)

    async def stop(self):
        if self._box.running:  # The seal ends it, ahead of the stop.
            self._box.check_no_turn()
        await super().stop()


class Exec:
    """What is written arrives in order, but may do so late, and after the writer has given up."""

    stderr = b""

    def __init__(self, world, replica, box, resident):
        self._world, self._replica, self._box = world, replica, box
        self._link, self._written, self._is_cut = MemoryLink(), asyncio.Queue(), False
        Connection(self._link, resident.asked, partial(self._link.reader.feed_eof))
        self._carrying = world.spawn(self._carry())

    async def read(self):
        data = await self._link.reader.read(2**16)
        await self._on_the_way()
        if not await self._replica.survives() or self._is_cut:
            raise RuntimeFailure("the exec was cut")
        return data

    async def write(self, data):
        if self._is_cut or self._replica.dead:
            raise RuntimeFailure("the exec was cut")
        self._written.put_nowait(data)

    async def close(self):
        self._written.put_nowait(b"")

    def cut(self):
        self._is_cut = True
        self._link.close()
        self._link.leave()
        self._link.reader.feed_eof()

    async def _carry(self):
        while data := await self._written.get():
            await self._on_the_way()
            self._link.write(data)
        await pause(SECOND)
        self.cut()

    async def _on_the_way(self):
        world = self._world
        stalls = world.strikes(WireFault.EXEC_STALLS, 0.05, self._replica.name)
        await pause(world.up_to(60 * SECOND if stalls else SECOND // 5))
        while self._box.frozen:  # A paused container closes no connection.
            await pause(SECOND)
        if world.strikes(WireFault.EXEC_CUT, 0.05, self._replica.name):
            self.cut()


class Person:
    """With `idleness connect`, and a session of their own. They ask one thing at a time."""

    def __init__(self, world, cluster, box, name):
        self._world, self._cluster, self._box, self._name = world, cluster, box, name
        self._tether, self._lines, self._relay = Tether(returns=True), [], None
        self._to_send, self._stirred = asyncio.Event(), asyncio.Event()
        self.asking = self._id = self._answer = None

    def stir(self):
        self._stirred.set()

    async def run(self):
        world = self._world
        world.spawn(self._stay_connected())
        while "error" in await self._ask("initialize", protocolVersion=1, clientCapabilities={}):
            await pause(SECOND)
        while "error" in (opened := await self._ask("session/new", cwd="/work", mcpServers=[])):
            await pause(SECOND)
        while world.stormy:
            text, session = f"{self._name}.{world.tick()}", opened["result"]["sessionId"]
            answer = await self._ask(
                "session/prompt", sessionId=session, prompt=[{"type": "text", "text": text}]
            )
            is_true = ("result" in answer) == (text in self._box.prompts)
            world.check(is_true, Promise.PROMPT_ARRIVES_ONCE, self._name, f"{text} got {answer}")
            self._stirred.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(world.dice.randint(1, 30)):
                    await self._stirred.wait()

    async def _ask(self, method, **params):
        self.asking, self._id, self._answer = method, self._world.tick(), asyncio.Future()
        self._world.note(self._name, f"sends {method}")
        self._tether.from_client(json.dumps({"id": self._id, "method": method, "params": params}).encode())
        self._to_send.set()
        answer = await self._answer
        self._world.note(self._name, f"gets {answer.get('error', 'its answer')}")
        self.asking = None
        return answer

    async def _stay_connected(self):
        world = self._world
        while True:
            replica = world.dice.choice(self._cluster.replicas)
            if not replica.dead:
                self._tether.reconnect()
                self._lines = []
                relay = Relay(replica.gateway, "w", "agent", self, lambda _: None, read_only=False)
                with anyio.CancelScope() as self._relay:
                    replica.relays.append(self._relay)
                    await relay.run()
            await pause(world.up_to(5 * SECOND))

    # As a relay's client

    async def read(self):
        while not self._lines:
            self._to_send.clear()
            self._lines += self._tether.outgoing()
            if not self._lines:
                await self._to_send.wait()
        await self._maybe_drop()
        return self._lines.pop(0)

    async def write(self, lines):
        await self._maybe_drop()
        for message in map(json.loads, filter(None, map(self._tether.to_client, lines))):
            if "method" not in message:
                is_awaited = message["id"] == self._id and not self._answer.done()
                self._world.check(is_awaited, Promise.PROMPT_ARRIVES_ONCE, self._name, f"again {message}")
                if is_awaited:
                    self._answer.set_result(message)
        self._to_send.set()

    async def _maybe_drop(self):
        if self._world.strikes(WireFault.CLIENT_DROPPED, 0.05, self._name):
            self._relay.cancel()
            await asyncio.Future()
