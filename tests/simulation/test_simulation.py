"""A quick batch. `tasks/simulate` runs many more seeds, and `--seed N` tells the history of one."""

import os
import subprocess
import sys
from pathlib import Path

from tests.simulation.run import simulate
from tests.simulation.world import Fault

WORTH_REACHING = {
    *("stop", "wake", "takeover", "refusal", "too late", "work_since_first_gate", "ceiling"),
    *("wait satisfied", "delete", "discard", "InSql"),
    *("freeze", "thaw", "max_frozen", "alarm", "group", "group_member_active"),
    *("outside_start completed", "outside_stop completed", "missing", "unreachable"),
}


def test_no_invariant_breaks_in_a_batch_that_meets_every_fault():
    unmet = {*Fault, *WORTH_REACHING}
    for seed in range(500):
        world = simulate(seed)
        assert (seed, world.broken) == (seed, [])
        unmet -= {*world.seen}
        if seed >= 79 and not unmet:
            break
    assert unmet == set()


def test_a_crash_at_any_point_of_a_life_breaks_nothing():
    lives = (simulate(seed, faults=(), engine=False) for seed in range(100))
    seed, life = next(
        (seed, life) for seed, life in enumerate(lives) if "wake" in life.seen and life.crash_points < 250
    )
    for point in range(1, life.crash_points + 1):
        world = simulate(seed, faults=(), crash_at=point, engine=False)
        assert (point, Fault.REPLICA_CRASHES in world.seen, world.broken) == (point, True, [])


def test_a_seed_gives_the_same_history_here_and_in_another_process():
    told = subprocess.run(
        [sys.executable, "-m", "tests.simulation", "--seed", "7"],
        cwd=Path(__file__).parents[2],
        env={**os.environ, "PYTHONHASHSEED": "1"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert told.stdout.splitlines() == simulate(7).history == simulate(7).history != simulate(8).history
