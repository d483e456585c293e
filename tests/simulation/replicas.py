"""Replicas of the real controller, which share one store.

A replica touches the world only through the store and the runtime. So a crash just before or just
after each of those calls stands for a crash at any await.
"""

import itertools

from idleness import Limits, SleepController, StoreError
from idleness.durations import SECOND
from tests.simulation.clocks import SkewedClock, pause
from tests.simulation.engine import Engine, EngineProvider
from tests.simulation.provider import Provider
from tests.simulation.stores import InMemory, InSql, Link
from tests.simulation.world import SKEW, Fault, Promise


class Replica:
    """One process, from its start to its death."""

    provider = Provider

    def __init__(self, cluster, name):
        self.name, self.dead = name, False
        self._cluster, self._world, self._frozen_until = cluster, cluster.world, 0
        world, store = cluster.world, Link(self, cluster)
        clock = SkewedClock(world, world.dice.randint(-SKEW, SKEW))
        limits = Limits(poll="30s", relist="45s", concurrent_sleeps=world.dice.choice([1, 32]))
        way = world, self, cluster.machines
        runtime = EngineProvider(*way, cluster.engine) if world.has_engine else self.provider(*way)
        self.controller = SleepController(store, runtime, world.policy, clock=clock, limits=limits)
        self.controller.on_run(self._ended)
        self._task = world.spawn(self.controller.run())
        world.note(name, "starts")

    async def survives(self, chance=0.002):
        """A point at which the process can die, or stand still for longer than a claim lasts."""
        world = self._world
        if self.dead:
            return False
        world.crash_points += 1
        if world.crash_points == self._cluster.crash_at:
            world.note(self.name, "crashes", Fault.REPLICA_CRASHES)
            self._die()
        elif world.strikes(Fault.REPLICA_CRASHES, chance, self.name):
            self._die()
        elif world.strikes(Fault.REPLICA_FREEZES, chance, self.name):
            duration = world.up_to(80 * SECOND)
            self._frozen_until = max(self._frozen_until, world.now + duration)
            world.trouble(duration)
        while not self.dead and world.now < self._frozen_until:
            await pause(self._frozen_until - world.now)
        return not self.dead

    async def shut_down(self):
        self._task.cancel()
        self._world.trouble(2 * SECOND)
        await pause(2 * SECOND)
        self._die()

    def _die(self):
        if not self.dead:
            self.dead = True
            self._task.cancel()
            self._world.spawn(self._cluster.replace(self))

    def _ended(self, run):
        if run.trigger == "drift":
            machine = self._cluster.machines[run.workspace_id]
            self._world.check(machine.meddled, Promise.CORRECTION_IS_CURRENT, machine.id, run.kind)
        if run.workspace_id:
            why = run.failure.category if run.failure else run.reason
            what = f"{run.kind} #{run.fence} of {run.workspace_id} {run.phase} ({run.trigger}, {why})"
            self._world.note(self.name, what, f"{run.kind} {run.phase}")
            self._world.seen.update(
                filter(None, (why, run.reason, run.trigger, *(lapse.bound for lapse in run.lapsed)))
            )


class Cluster:
    """The service, as its clients see it. With `crash_at`, a replica dies at the point of that number."""

    replica = Replica

    def __init__(self, world, crash_at=None):
        self.world, self.crash_at = world, crash_at
        # The SQL store doubles the cost of a seed, and the contract suite holds the two to one behaviour.
        self.store = InSql() if world.dice.random() < 0.15 else InMemory()
        world.note("store", type(self.store).__name__, type(self.store).__name__)
        self.down_until, self.machines = 0, {}
        self.engine = Engine(world, self.machines)
        self.latency = world.dice.choice([5, 50, 500])
        self._names = (f"replica{number}" for number in itertools.count())
        self.replicas = [
            self.replica(self, next(self._names)) for _ in range(world.dice.choice([1, 2, 2, 2, 3]))
        ]

    async def replace(self, replica):
        await pause(self.world.up_to(20 * SECOND))
        self.replicas[self.replicas.index(replica)] = self.replica(self, next(self._names))

    async def ask(self, request):
        """Give `request` the controller of any replica. `StoreError` stands for every lack of an answer."""
        replica = self.world.dice.choice(self.replicas)
        try:
            return await request(replica.controller)
        finally:
            if replica.dead:
                raise StoreError("no answer")

    async def insist(self, request):
        while True:
            try:
                return await self.ask(request)
            except StoreError:
                await pause(5 * SECOND)

    async def end(self):
        for replica in self.replicas:
            replica.dead = True
        await self.world.end()
        await self.store.close()

    def state_of(self, id):
        """What the store says at this instant."""
        workspace = self.store.peek(id)
        return workspace and workspace.state

    async def weather(self):
        """The faults that come from outside, and not in answer to a call."""
        world = self.world
        while world.stormy:
            await pause(11 * SECOND + world.up_to(40 * SECOND))
            if world.strikes(Fault.STORE_DOWN, 0.25, "store"):
                duration = world.up_to(90 * SECOND)
                self.down_until = max(self.down_until, world.now + duration)
                world.trouble(duration)
            if world.strikes(Fault.CLOCK_JUMPS, 0.3, "clock"):
                way = world.dice.choice(["forward", "back"])
                seconds = 40 + world.up_to(1200 if way == "forward" else 120)
                setattr(world, way, getattr(world, way) + seconds * SECOND)
                world.note("clock", f"goes {way} {seconds}s")
                world.trouble()
            replica = world.dice.choice(self.replicas)
            if world.strikes(Fault.REPLICA_RESTARTS, 0.4, replica.name):
                await replica.shut_down()
