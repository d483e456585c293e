"""Real agents, on the scripted model: frozen, beside awake and beside stopped.

Pages that have gone to swap stay cached until the system needs the room. For a cold figure, put a shell
command that evicts them in EMPTY_SWAP_CACHE.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import psutil

from tests.bench.rows import show, timed
from tests.live.agents import claude, codex, gemini, opencode
from tests.live.model import Model
from tests.live.rig import IDLENESS, Rig

ROOT = Path(__file__).parents[2]
ROUNDS = 3
SWAP = psutil.swap_memory().free >= 2**30


def measure():
    if sys.platform != "linux":
        return show("Agents", "skipped: it needs Linux", "", "", "", None)
    subprocess.run([ROOT / "tasks/install-agents"], check=True, stdout=sys.stderr)
    return subprocess.run([ROOT / "tests/live/isolated", sys.executable, "-m", __name__], check=True)


def swap_cache():
    """In MiB. What is here comes back without a read."""
    return int(Path("/proc/meminfo").read_text().partition("SwapCached:")[2].split()[0]) / 1024


def sleeps(agent, model, mode):
    """The medians of memory awake and asleep, the swap cache, and the seconds from a prompt to its answer."""
    with tempfile.TemporaryDirectory() as scratch, closing(Rig(Path(scratch), model)) as rig:
        rig.start(agent, options=["--sleep-mode", mode, "--idle-after", "1h"])
        rig.turn("Name a bird.", "A heron.")
        rounds, awake = [], None
        for number in range(ROUNDS):
            time.sleep(3)
            awake = awake or rig.agent_mib()  # After a thaw, some of it stays in swap.
            rig.run(IDLENESS, "sleep", "live", "--db", rig.db)
            time.sleep(10 if mode == "freeze" and SWAP else 1)
            asleep = rig.agent_mib()
            if mode == "freeze":
                subprocess.run(os.environ.get("EMPTY_SWAP_CACHE", ":"), shell=True, check=True)
            rounds.append(
                (awake, asleep, swap_cache(), timed(partial(rig.turn, f"Name bird {number}.", "A wren.")))
            )
    return map(statistics.median, zip(*rounds, strict=True))


def compare(agent, model):
    awake, frozen, cached, thawed = sleeps(agent, model, "freeze")
    *_, woken = sleeps(agent, model, "stop")
    name, share, ratio = agent.__name__, frozen / awake, thawed / woken
    show(
        f"Memory frozen, {name}",
        f"{frozen:.0f} MiB",
        f"{awake:.0f} MiB",
        f"{share:.0%}",
        "≤ 15%",
        share <= 0.15 if SWAP else None,
    )
    what = f"Prompt to answer, {name}, with {cached:.0f} MiB in the swap cache"
    show(what, f"{thawed:.2f} s", f"{woken:.2f} s", f"{ratio:.2f}x", "≤ 0.5x", ratio <= 0.5)


if __name__ == "__main__":
    with Model() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for each in claude, codex, gemini, opencode:
            compare(each, server)
