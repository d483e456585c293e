"""An engine, which knows what its machines are really doing, and the people who use it behind our back."""

from idleness import Cause, Presence, RuntimeFailure, Sighting
from idleness.durations import SECOND
from tests.simulation.clocks import pause
from tests.simulation.provider import Provider
from tests.simulation.world import Fault


class Engine:
    def __init__(self, world, machines):
        self._world, self._machines = world, machines
        self.down_until, self.listeners = 0, []

    def sighting(self, id):
        machine = self._machines[id]
        if not machine.labelled:
            return Sighting(Presence.GONE)
        down = Presence.FROZEN if machine.frozen or machine.thaws else Presence.STOPPED
        return Sighting(
            Presence.RUNNING if machine.running else down, str(machine.starts), group=self._world.group
        )

    def announce(self, id):
        for listener in self.listeners:
            if not self._world.strikes(Fault.EVENT_LOST, 0.4, id):
                listener(id)

    async def weather(self):
        world = self._world
        while world.stormy:
            await pause(world.up_to(40 * SECOND))
            machine = world.dice.choice(list(self._machines.values()))
            if world.strikes(Fault.ENGINE_DOWN, 0.15, "engine"):
                self.down_until = max(self.down_until, world.now + world.up_to(90 * SECOND))
            if not machine.labelled or not machine.starts:
                continue
            if (machine.running or machine.frozen) and world.strikes(Fault.STOPPED_OUTSIDE, 0.4, machine.id):
                machine.kill()
                await pause(world.up_to(20 * SECOND))
            if (
                machine.labelled
                and not machine.running
                and world.strikes(Fault.STARTED_OUTSIDE, 0.6, machine.id)
            ):
                machine.meddled = True
                machine.start()
            if machine.labelled and world.strikes(Fault.LABEL_REMOVED, 0.15, machine.id):
                machine.label(False)
                await pause(world.up_to(40 * SECOND))
                machine.label(True)


class EngineProvider(Provider):
    """The `Inventory`."""

    def __init__(self, world, replica, machines, engine):
        super().__init__(world, replica, machines)
        self._engine = engine

    async def inspect(self, call):
        def look(call):
            return self._engine.sighting(call.workspace)

        sighting = await self._deliver(call, look, SECOND)
        await self._maybe_late(Fault.ANSWER_STALE, call.workspace)
        return sighting

    async def watch(self, listed, changed):
        self._must_be_up()
        events = []
        self._engine.listeners.append(listener := lambda id: events.append(id))
        try:
            listing = {id: self._engine.sighting(id) for id, each in self._machines.items() if each.labelled}
            await self._maybe_late(Fault.LISTING_STALE, self._replica.name)
            await listed(listing)
            while True:
                while events:
                    changed(events.pop(0))
                await pause(2 * SECOND)
                self._must_be_up()
        finally:
            self._engine.listeners.remove(listener)

    async def _maybe_late(self, fault, who):
        if self._world.strikes(fault, 0.4, who):
            await pause(self._world.dice.randint(SECOND, 35 * SECOND))

    async def _deliver(self, call, act, takes):
        self._must_be_up()
        return await super()._deliver(call, act, takes)

    def _must_be_up(self):
        if self._world.now < self._engine.down_until or self._replica.dead:
            raise RuntimeFailure("no connection", cause=Cause.UNREACHABLE)
