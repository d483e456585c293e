"""The `Runtime`: an unreliable way from a replica to the machines."""

from idleness import Busy, RuntimeFailure
from idleness.durations import DAY, SECOND
from tests.simulation.clocks import pause
from tests.simulation.world import Fault


class Provider:
    def __init__(self, world, replica, machines):
        self._world, self._replica, self._machines = world, replica, machines
        self._slowest = world.dice.choice([2, 2, 2, 10, 10, 45]) * SECOND
        if not world.can_freeze:
            self.freeze = None

    async def snapshot(self, call):
        machine = self._machines[call.workspace]
        reference = await self._send(call, machine.snapshot, self._slowest)
        machine.snapshot_returned(reference)
        return reference

    async def verify(self, call):
        await self._send(call, self._machines[call.workspace].verify, self._slowest)

    async def stop(self, call):
        if not self._replica.dead and self._world.strikes(Fault.RUNTIME_BUSY, 0.15, call.workspace):
            raise Busy
        await self._send(call, self._machines[call.workspace].stop)

    async def freeze(self, call):
        if not self._replica.dead and self._world.strikes(Fault.RUNTIME_BUSY, 0.15, call.workspace):
            raise Busy
        await self._send(call, self._machines[call.workspace].freeze)

    async def wake(self, call):
        await self._send(call, self._machines[call.workspace].wake)

    async def notify(self, call, wait):
        await self._send(call, lambda _: self._machines[call.workspace].notify(wait))

    async def discard(self, call):
        await self._deliver(call, self._machines[call.workspace].discard, SECOND)

    async def _send(self, call, act, takes=3 * SECOND):
        machine, dice = self._machines[call.workspace], self._world.dice
        if (
            machine.running
            and not self._replica.dead
            and dice.random() < (0.4 if act in (machine.stop, machine.freeze) else 0.1)
        ):
            dice.choice(machine.agents).stir()  # Left to chance, work would seldom begin at the worst moment.
        with machine.owners.acting(self._replica, call):
            return await self._deliver(call, act, takes)

    async def _deliver(self, call, act, takes):
        world, who = self._world, call.workspace
        chance = 0.3 if act.__name__ in ("stop", "freeze") else 0.04  # Only these can harm work.
        if not await self._replica.survives(chance / 2) or world.strikes(Fault.RUNTIME_FAILS, chance, who):
            raise RuntimeFailure("refused")
        if world.strikes(Fault.RUNTIME_HANGS, chance / 3, who):
            await pause(DAY)
        if world.strikes(Fault.RUNTIME_LATE, chance, who):
            world.spawn(self._arrive(call, act, world.dice.randint(SECOND, 45 * SECOND)))
            raise RuntimeFailure("gateway time-out")
        # Once it is on its way it arrives, even if the caller dies or gives up.
        arrival = world.up_to(SECOND)
        outcome = world.spawn(self._arrive(call, act, arrival))
        await pause(arrival + world.up_to(takes))
        if not await self._replica.survives(chance / 2) or world.strikes(Fault.RUNTIME_UNCLEAR, chance, who):
            raise RuntimeFailure("connection reset")
        if isinstance(outcome.result(), RuntimeFailure):
            raise outcome.result()
        return outcome.result()

    async def _arrive(self, call, act, delay):
        await pause(delay)
        try:
            return act(call)
        except RuntimeFailure as failure:
            return failure
