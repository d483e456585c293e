"""`idleness term`: beside a bare pty relay, and with real agents on the scripted model."""

import contextlib
import os
import pty
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from functools import partial
from pathlib import Path

import psutil

from tests.bench.rows import in_turns, show, timed
from tests.live.agents import claude, codex, gemini, opencode
from tests.live.model import Model
from tests.live.pane import Pane
from tests.live.rig import IDLENESS, MIB, Rig

ROOT = Path(__file__).parents[2]
ROUNDS = 3
BULK = 4 * MIB
PROGRAM = f"""
import os, sys, tty
tty.setraw(0)
lines = {{b"p": b"plain text " * 7 + b"\\r\\n"}}
lines[b"c"] = b"\\x1b[38;5;33mcoloured\\x1b[m a[0]? " * 5 + b"\\r\\n"
bulk = {{key: line * ({BULK} // len(line)) for key, line in lines.items()}}
os.write(1, b"!")
while key := os.read(0, 1):
    sys.stdout.buffer.write(bulk.get(key, b"") + b"!")
    sys.stdout.buffer.flush()
"""


@contextlib.contextmanager
def behind(*wrapper):
    """Yield a function that presses a key, and returns the seconds until all of the answer has come."""
    pid, terminal = pty.fork()
    if not pid:
        os.execv(wrapper[0], [*map(str, wrapper), sys.executable, "-c", PROGRAM])

    def answer(key=b""):
        os.write(terminal, key)
        while not os.read(terminal, 2**16).endswith(b"!"):
            pass

    answer()
    try:
        yield lambda key: timed(partial(answer, key))
    finally:
        os.kill(pid, signal.SIGTERM)
        os.waitpid(pid, 0)
        os.close(terminal)


def relaying(folder):
    def echo(press):
        time.sleep(0.02)  # Faster than anybody types.
        return press(b"k")

    bare = sys.executable, Path(__file__).with_name("pty_relay.py")
    with behind(IDLENESS, "term", "--db", folder / "term.db", "--") as ours, behind(*bare) as theirs:
        time.sleep(3)
        we, they = in_turns(300, partial(echo, ours), partial(echo, theirs))
        show(
            "A key's echo",
            f"{we * 1e6:.0f} µs",
            f"{they * 1e6:.0f} µs",
            f"{we / they:.2f}x",
            "≤ 2x",
            we <= 2 * they,
        )
        for kind, key in ("plain", b"p"), ("coloured", b"c"):
            we, they = (BULK / MIB / each for each in in_turns(21, partial(ours, key), partial(theirs, key)))
            figures = f"{we:.0f} MiB/s", f"{they:.0f} MiB/s", f"{we / they:.2f}x"
            show(f"Bulk output, {kind}", *figures, "≥ 0.8x", we >= 0.8 * they)


def agents():
    if sys.platform != "linux":
        return show("Agents in terminals", "skipped: it needs Linux", "", "", "", None)
    subprocess.run([ROOT / "tasks/install-agents"], check=True, stdout=sys.stderr)
    return subprocess.run([ROOT / "tests/live/isolated", sys.executable, "-m", __name__], check=True)


def memory(pane):
    """In MiB, of the program with all that it has started, and of the wrapper with its helpers."""
    wrapper, sizes = pane.wrapper(), {True: 0, False: 0}
    for process in wrapper, *wrapper.children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            is_ours = process == wrapper or any(
                each in " ".join(process.cmdline()) for each in ("leader.py", "-guard")
            )
            sizes[is_ours] += process.memory_full_info().pss / MIB
    return sizes[False], sizes[True]


def sleep_and_wake(pane):
    """How deeply it slept, its memory then, and the seconds from a key to its echo."""
    pane.until(lambda: pane.depth() or not ask_for_a_sleep(pane.rig), "a sleep")
    depth = pane.falls_asleep()
    time.sleep(10 if psutil.swap_memory().free and depth == "frozen" else 1)
    asleep, before, began = memory(pane)[0], pane.screen().count("%"), time.perf_counter()
    pane.type("%")
    pane.until(lambda: pane.screen().count("%") > before, "the echo", every=0.005)
    return depth, asleep, time.perf_counter() - began


def ask_for_a_sleep(rig):
    return subprocess.run([IDLENESS, "sleep", "live", "--db", rig.db], capture_output=True).returncode


def measure(agent, model):
    with tempfile.TemporaryDirectory() as scratch, contextlib.closing(Rig(Path(scratch), model)) as rig:
        pane = Pane(rig, agent, options=["--idle-after", "1h"]).start()
        pane.prompt(f"Name a bird, {agent.__name__}", "A heron.")
        pane.shows("A heron")
        time.sleep(3)
        (awake, ours), rounds = memory(pane), {"stopped": [], "frozen": []}
        while len(rounds["frozen"]) < ROUNDS:
            depth, *figures = sleep_and_wake(pane)
            rounds[depth].append(figures)
            if depth == "stopped" and len(rounds[depth]) < ROUNDS:
                pane.press("BSpace")  # With a draft, the next sleep is a freeze.
    show(f"Memory of the wrapper, {agent.__name__}", f"{ours:.0f} MiB", "", "", "", None)
    for depth, figures in rounds.items():
        if figures:
            asleep, echo = map(statistics.median, zip(*figures, strict=True))
            name = f"{agent.__name__}, {depth}"
            show(f"Memory, {name}", f"{asleep:.0f} MiB", f"{awake:.0f} MiB awake", "", "", None)
            show(f"A key to its echo, {name}", f"{echo:.2f} s", "", "", "", None)


if __name__ == "__main__":
    with Model() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for each in claude, codex, gemini, opencode:
            measure(each, server)
