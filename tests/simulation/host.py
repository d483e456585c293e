"""The platform that uses the service: it registers, wakes, holds, delegates, deletes and collects garbage."""

from contextlib import suppress
from math import inf

from idleness import Invalid, NotFound, Refused, Retention, State, StoreError
from idleness.durations import SECOND
from tests.simulation.clocks import pause
from tests.simulation.world import SKEW


class KeepingTheMissing(Retention):
    def forgets(self, missing, now):
        return False  # A record that is forgotten takes with it all that was promised to its machine.


class Host:
    """Looks after one machine."""

    def __init__(self, world, cluster, machine):
        self._world, self._cluster, self._machine, self._id = world, cluster, machine, machine.id
        self.errands = []

    async def run(self):
        world = self._world
        if world.has_engine:
            self._machine.start()
            await pause(world.up_to(10 * SECOND))  # So that it may be discovered first.
        await self._register(State.AWAKE)
        if not world.has_engine:
            self._machine.start()
        errands = [self._wake] * 5 + [self._sleep] * 4 + [self._delegate, self._hold, self._gc]
        errands += [self._alarm] * 3 * world.freezes
        while True:
            await pause(world.up_to(60 * SECOND))
            if not world.stormy:
                return
            if world.dice.random() < 0.05:
                await self._replace()
            else:
                self.errands.append(world.spawn(self._try(world.dice.choice(errands))))

    async def _try(self, errand):
        with suppress(StoreError, Refused, NotFound):
            await errand()

    async def _register(self, state):
        sessions = {agent.session: self._task() for agent in self._machine.agents}
        await self._cluster.insist(
            lambda it: it.workspaces.register(self._id, sessions, state=state, group=self._world.group)
        )
        self._note(f"registers it {state}")

    async def _replace(self):
        try:
            with suppress(NotFound):  # An attempt that got no answer had worked.
                await self._cluster.insist(lambda it: it.admin.delete(self._id))
        except Refused:
            return
        self._note("deletes it", "delete")
        self._machine.destroy()
        await pause(self._world.up_to(10 * SECOND))
        # A stop of its predecessor may still be on its way. Only a wake shows the runtime a newer token.
        self._machine.label(True)
        await self._register(State.ASLEEP)
        await self._cluster.insist(lambda it: it.request_wake(self._id))

    async def _wake(self):
        method, request = self._world.dice.choice(["wake", "request_wake"]), self._world.tick()
        self._note(f"calls {method}")
        asleep = [each for each in self._machine.others if self._cluster.state_of(each.id) is State.ASLEEP]
        for machine in self._machine, *asleep:
            machine.wanted.add(request)
        try:
            await self._cluster.ask(lambda it: getattr(it, method)(self._id))
        except (StoreError, NotFound):
            for machine in self._machine, *asleep:
                machine.wanted.discard(request)

    async def _sleep(self):
        method = self._world.dice.choice(["sleep", "request_sleep"])
        self._note(f"calls {method}")
        await self._cluster.ask(lambda it: getattr(it, method)(self._id))

    async def _alarm(self):
        key, at = f"alarm{self._world.tick()}", self._world.wall + self._world.up_to(120 * SECOND)
        await self._cluster.ask(lambda it: it.alarms.set(self._id, key, at))
        self._note(f"sets {key}")

    async def _hold(self):
        world, life = self._world, self._machine.life
        key, duration, asked = f"hold{world.tick()}", world.up_to(40 * SECOND), world.aged
        workspace = await self._cluster.ask(lambda it: it.workspaces.hold(self._id, key, duration))
        self._note(f"takes {key} for {duration / SECOND}s", "hold")
        if workspace.state.running and self._machine.life == life:
            self._machine.holding[key] = asked + duration - 2 * SKEW

    async def _delegate(self):
        world, cluster, machine = self._world, self._cluster, self._machine
        child, parent, life = f"child{world.tick()}", self._task(), machine.life
        await cluster.insist(lambda it: it.tasks.put(child, "in_progress", parent))
        self._note(f"starts {child}")
        state = cluster.state_of(self._id)
        if state and state.running and machine.life == life:
            machine.holding[child] = inf
        if world.dice.random() < 0.7:
            self.errands.append(world.spawn(self._wait(child, life)))
        await pause(world.up_to(70 * SECOND))
        machine.holding.pop(child, None)
        self._note(f"ends {child}")
        await cluster.insist(lambda it: it.tasks.put(child, "completed"))

    async def _wait(self, child, life):
        world, machine, key = self._world, self._machine, f"the wait for {child}"
        await pause(world.up_to(10 * SECOND))
        deadline = world.dice.choice([None, world.wall + 20 * SECOND])
        if world.policy.sleep_while_waiting:
            machine.holding.pop(child, None)
        with suppress(NotFound, Invalid):  # The workspace was deleted, or the child has been pruned.
            await self._cluster.insist(
                lambda it: it.tasks.wait(self._id, "s0", key, [child], "all", deadline)
            )
            self._note(f"begins {key}")
            if machine.life == life:
                machine.waits.add(key)

    async def _gc(self):
        self._note("collects garbage")
        await self._cluster.ask(lambda it: it.gc(KeepingTheMissing(max_age=0, archive_age=0)))

    def _task(self):
        return f"{self._id}.{self._machine.life}"

    def _note(self, what, kind=None):
        self._world.note(self._id, f"host {what}", kind)
