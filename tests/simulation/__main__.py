"""Runs many seeds, or tells the history of one."""

import gc
import time
from collections import Counter

import click

from tests.simulation.residents import simulate_residents
from tests.simulation.run import simulate


@click.command()
@click.option("--seeds", type=click.IntRange(1), default=10_000, show_default=True, help="How many to run.")
@click.option("--first", type=click.IntRange(0), default=0, show_default=True, help="The seed to start at.")
@click.option("--seed", type=click.IntRange(0), help="Run this one alone, and print its history.")
@click.option("--resident", is_flag=True, help="With --seed: print its life with a resident.")
def main(seeds, first, seed, resident):
    """Simulate the service under faults. The exit status is 1 if an invariant was broken."""
    if seed is not None:
        world = (simulate_residents if resident else simulate)(seed)
        click.echo("\n".join(world.history))
        raise SystemExit(bool(world.broken))

    gc.freeze()  # Each seed leaves cycles, and each collection of them would walk all that is imported.
    failed, seen, began = 0, Counter(), time.monotonic()
    for done, seed in enumerate(range(first, first + seeds), 1):
        lives = {"": simulate(seed)}
        if seed % 19 == 0:  # Each costs as much as a dozen of the others.
            lives[" --resident"] = simulate_residents(seed)
        seen.update({str(kind) for world in lives.values() for kind in world.seen})
        failed += any(world.broken for world in lives.values())
        for flag, world in lives.items():
            if world.broken:
                click.echo(f"BROKEN: {world.broken[0]}. See: tasks/simulate --seed {seed}{flag}")
        if done % 100 == 0 or done == seeds:
            spent = f"{time.monotonic() - began:.0f}s, {time.process_time():.0f}s of CPU"
            click.echo(f"{done} of {seeds} seeds, {failed} failed ({spent})")
    click.echo("\nSeeds in which each thing happened:")
    for kind, count in sorted(seen.items()):
        click.echo(f"{count:8}  {kind}")
    raise SystemExit(bool(failed))


main(prog_name="tasks/simulate")
