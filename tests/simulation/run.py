"""One simulation: a storm of work and faults, then a calm in which everything must come to rest."""

import asyncio
import logging
from contextlib import contextmanager, suppress

from idleness import NotFound, State
from idleness.durations import MINUTE, SECOND
from idleness.records.schedule import Attention
from tests.simulation.clocks import VirtualLoop, pause
from tests.simulation.host import Host
from tests.simulation.machines import Machine
from tests.simulation.replicas import Cluster
from tests.simulation.world import Promise, World

CALM = 12 * MINUTE
"""Time for the last work to end or lapse and for a sleep to follow."""


def simulate(seed, *, faults=None, crash_at=None, engine=None):
    """The world at its end: see its `broken` and its `history`. By default, odd seeds have an engine."""
    with asyncio.Runner(loop_factory=VirtualLoop) as runner:
        return runner.run(_simulate(seed, faults, crash_at, engine))


async def _simulate(seed, faults, crash_at, engine):
    world = World(seed, faults, engine)
    world.note("world", f"idle_after {world.policy.idle_after / SECOND:g}s; faults: {' '.join(world.faults)}")
    cluster = Cluster(world, crash_at)
    for number in range(world.dice.choice([2, 2, 3] if world.group else [1, 1, 1, 1, 2])):
        cluster.machines[f"w{number}"] = Machine(world, cluster, f"w{number}")
    hosts = [Host(world, cluster, machine) for machine in cluster.machines.values()]
    with surprises_noted(world):
        lives = [world.spawn(host.run()) for host in hosts]
        world.spawn(cluster.weather())
        if world.has_engine:
            lives.append(world.spawn(cluster.engine.weather()))
        await pause(world.storm)
        world.note("world", "the faults cease")

        def at_rest():
            errands = (errand for host in hosts for errand in host.errands)
            return all(task.done() for task in (*lives, *errands)) and all(
                not (machine.running or machine.frozen or machine.owed or machine.alarms)
                and cluster.state_of(id) is State.ASLEEP
                for id, machine in cluster.machines.items()
            )

        while not at_rest() and world.now < world.storm + CALM:
            await pause(10 * SECOND)
            for id in cluster.machines:
                _attend_to_flag(world, cluster, id)
        _judge(world, cluster)
        await cluster.end()
    return world


def _attend_to_flag(world, cluster, id):
    """After `max_attempts` failed sleeps a workspace waits for a person, by design."""
    workspace = cluster.store.peek(id)
    if workspace and workspace.attention is Attention.SLEEP_FAILING:
        world.note(id, "is flagged, and an operator has it retried", "flag")
        world.spawn(_retry(cluster, id))


async def _retry(cluster, id):
    with suppress(NotFound):  # Its host may delete it while a frozen replica keeps the operator waiting.
        await cluster.insist(lambda it: it.admin.retry(id))


def _judge(world, cluster):
    for id, machine in cluster.machines.items():
        state = cluster.state_of(id)
        world.check(not machine.owed, Promise.WAKE_UP_IS_DELIVERED, id, ", ".join(machine.owed))
        world.check(not machine.alarms, Promise.ALARM_RINGS, id, ", ".join(sorted(machine.alarms)))
        world.check(not machine.frozen, Promise.IDLE_SLEEPS, id, "it is frozen beyond max_frozen")
        world.check(not machine.running, Promise.IDLE_SLEEPS, id, f"it runs, and is recorded as {state}")
        world.check(machine.running or state is State.ASLEEP, Promise.RECORDS_ARE_TRUE, id, f"it is {state}")


@contextmanager
def surprises_noted(world):
    """The controller outlives an exception that it did not expect, and logs it with a traceback."""

    def note(record):
        if record.exc_info:
            world.check(False, Promise.NO_SURPRISE, "log", repr(record.exc_info[1]))
        return False

    logging.getLogger("idleness").addFilter(note)
    try:
        yield
    finally:
        logging.getLogger("idleness").removeFilter(note)
