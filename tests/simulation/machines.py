"""The truth about one workspace. A machine keeps the `Runtime` contract, and judges what is done to it."""

from dataclasses import dataclass

from idleness import Busy, Degraded, Fenced, RuntimeFailure, State
from tests.simulation.agents import Agent
from tests.simulation.owners import Owners
from tests.simulation.world import Fault, Promise


@dataclass
class Image:
    """A snapshot."""

    name: str
    taken: int
    whole: bool
    verified: bool = False
    known_old: bool = False


class Machine:
    def __init__(self, world, cluster, id):
        self.id, self.running, self.life = id, False, 0
        self.frozen, self.alarms = False, set()
        """`alarms` are those that were stored, and have not rung."""
        self.labelled, self.starts = True, 0
        """`starts` counts within one life."""
        self.meddled = False
        """Whether it was ever started, stopped or hidden by somebody else."""
        self._killed_under = None
        """The token of the run that was live when somebody else last stopped it."""
        self.owners = Owners(world)
        self._world, self._cluster = world, cluster
        self.thaws = world.dice.random() < 0.3
        """A stop only freezes its processes, and a wake lets them go on."""
        self._guards = world.dice.random() < 0.3
        """It can tell that it is working, and then answers a stop with "busy"."""
        self.agents = [Agent(world, cluster, self, f"s{n}") for n in range(world.dice.choice([1, 1, 2]))]
        self.holding = {}
        """The children and holds that were accepted, each with when it ends by `World.aged`."""
        self.wanted = set()
        """The requests for a wake since it was last both running and recorded as awake."""
        self.waits, self.told = set(), set()
        """The keys of the waits that were accepted, and of those that it has been told of."""
        self.accepted = 0
        """The tick of the last accepted work."""
        self._fence, self._images, self._stopped_with, self._preparing = 0, {}, None, None

    @property
    def owed(self):
        return ["a wake"] * bool(self.wanted) + sorted(self.waits - self.told)

    @property
    def others(self):
        """The rest of its group."""
        return [each for each in self._cluster.machines.values() if self._world.group and each is not self]

    def after_commit(self):
        record = self._cluster.store.peek(self.id)
        state = record and record.state
        if record:
            self.wanted |= self.alarms - record.reminders.alarms.keys()
            self.alarms = set(record.reminders.alarms)
        before, self._preparing = self._preparing, record.custody.fence if state is State.PREPARING else None
        # One commit can abandon a dead owner's sleep and begin a newly requested one. It is awake in between.
        between_sleeps = None not in (before, self._preparing) and before != self._preparing
        if self.running and (state is State.AWAKE or between_sleeps):
            self.wanted.clear()
        # A wake that is overtaken by a kill has been delivered, and one of a missing workspace is refused.
        if record and (record.missing or (record.woken and record.custody.fence == self._killed_under)):
            self.wanted.clear()
            self._killed_under = None

    def start(self):
        self.running, self.frozen, self.starts = True, False, self.starts + 1
        for agent in self.agents:
            agent.start()
        self._cluster.engine.announce(self.id)

    def kill(self):
        """Somebody else stops it, and takes the blame for the work that this ends."""
        record = self._cluster.store.peek(self.id)
        self.meddled, self._killed_under = True, record and record.custody.claim and record.custody.fence
        self.wanted.clear()
        self._halt(forget=not self.thaws)

    def label(self, labelled):
        self.labelled, self.meddled = labelled, True
        self._cluster.engine.announce(self.id)

    def destroy(self):
        self._halt(forget=True)
        self.label(not self._world.has_engine)
        self.starts = 0
        self.life += 1
        self._stopped_with = None
        self.holding.clear()
        self.wanted.clear()
        self.alarms.clear()
        self.waits.clear()

    def snapshot(self, call):
        world = self._world
        if not self.running:
            raise RuntimeFailure("not running")
        if not world.strikes(Fault.SNAPSHOT_MISSING, 0.1, self.id):
            whole = not world.strikes(Fault.SNAPSHOT_DEGRADED, 0.1, self.id)
            self._images[call.run] = Image(f"snapshot #{call.fence}", world.tick(), whole)
            world.note(self.id, f"takes snapshot #{call.fence}")
        return call.run

    def snapshot_returned(self, reference):
        if image := self._images.get(reference):
            image.known_old = image.taken < self.accepted

    def verify(self, call):
        image = self._images.get(call.snapshot)
        if image is None:
            raise RuntimeFailure("no such snapshot")
        self._check(not image.known_old, Promise.OLD_SNAPSHOT_IS_DROPPED, f"{image.name} is being verified")
        if not image.whole:
            raise Degraded
        image.verified = True

    def stop(self, call):
        self._check_fence(call, "stop")
        if not (self.running or self.frozen) or not self.labelled:
            return
        self._begin(call, "stop", Promise.WORK_IS_NOT_STOPPED)
        kept = [what for agent in self.agents for what in agent.kept()]
        self._check(not kept, Promise.NOTHING_IS_LOST, ", ".join(kept))
        image = self._images.get(call.snapshot)
        saved = image and image.verified and image.taken > self.accepted
        self._check(saved, Promise.WORK_IS_SAVED, f"it has {image}, and worked at tick {self.accepted}")
        self._stopped_with = call.snapshot
        self._halt(forget=not self.thaws)

    def freeze(self, call):
        self._check_fence(call, "freeze")
        if self.running and self.labelled:
            self._begin(call, "freeze", Promise.WORK_IS_NOT_FROZEN)
            self._halt(forget=False, frozen=True)

    def _begin(self, call, step, promise):
        if self._guards and any(agent.busy for agent in self.agents):
            self._world.note(self.id, f"is too busy for {step} #{call.fence}")
            raise Busy
        self._world.note(self.id, f"{step.upper()}S for #{call.fence}", step)
        live = [work for agent in self.agents for work in agent.protected()]
        live += [what for what, until in self.holding.items() if self._world.aged < until]
        self._check(not live, promise, ", ".join(live))
        # The service may be wrong about one that somebody else has had a hand in.
        known = [each for each in self.others if self._cluster.state_of(each.id) and not each.meddled]
        needing = [work for each in known for agent in each.agents for work in agent.needing(self.id)]
        self._check(not needing, Promise.GROUP_WORK_IS_SPARED, ", ".join(needing))
        state = self._cluster.state_of(self.id)
        self._check(not (state and state.running), Promise.RECORDS_ARE_TRUE, f"it is recorded as {state}")

    def wake(self, call):
        if not self.labelled:
            raise RuntimeFailure("missing")
        self._check_fence(call, "wake")
        if self.frozen:
            self._world.note(self.id, f"THAWS for #{call.fence}", "thaw")
            self._check(call.snapshot is None, Promise.WAKE_IS_FAITHFUL, "a thaw is given a snapshot")
            self.start()
        elif not self.running:
            faithful = call.snapshot == self._stopped_with and call.snapshot in (None, *self._images)
            if self._world.has_engine:
                # It keeps its disk, so it needs no snapshot. But none may take accepted work away.
                image = self._images.get(call.snapshot)
                faithful = call.snapshot is None or (image is not None and image.taken > self.accepted)
            if not faithful and (self._stopped_with is None or not self._cluster.state_of(self.id)):
                raise RuntimeFailure("that workspace was deleted")
            self._world.note(self.id, f"WAKES for #{call.fence}", "wake")
            self._check(faithful, Promise.WAKE_IS_FAITHFUL, f"it is given {self._images.get(call.snapshot)}")
            self.start()

    def notify(self, wait):
        if not self.running:
            raise RuntimeFailure("not running")
        self._world.note(self.id, f"is told of {wait.key} ({wait.outcome})", f"wait {wait.outcome}")
        self.told.add(wait.key)

    def discard(self, call):
        if image := self._images.pop(call.run, None):
            self._world.note(self.id, f"discards {image.name}", "discard")

    def _halt(self, *, forget, frozen=False):
        self.running, self.frozen = False, frozen
        for agent in self.agents:
            agent.halt(forget=forget, frozen=frozen)
        self._cluster.engine.announce(self.id)

    def _check_fence(self, call, step):
        if call.fence < self._fence:
            self._world.note(self.id, f"refuses {step} #{call.fence}, having seen #{self._fence}", "refusal")
            raise Fenced
        self._fence = call.fence

    def _check(self, holds, promise, detail):
        self._world.check(holds, promise, self.id, detail)
