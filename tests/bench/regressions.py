"""What must stay about as fast and as small as it is in the release."""

import asyncio
import operator
import subprocess
import sys
import time
from functools import partial
from statistics import median

import psutil

from tests.bench import fleets, released, reports
from tests.bench.proxy import HERE, IDLENESS, frames_a_second, proxy, talking_to
from tests.bench.rows import samples, show

SLOWEST, LARGEST = 0.9, 1.1
FLEET = 10_000


def of_the_service(kind, db, released_db):
    """Both databases are new. Each side writes its own fleet, and so in its own form."""
    ids = "\n".join(map(fleets.name, range(FLEET)))
    for python, each in (sys.executable, db), (released.python(), released_db):
        command = [python, "-P", HERE / "register.py", each, fleets.TOKEN_HASH]
        subprocess.run(command, input=ids, text=True, check=True)
    reporting(kind, db, released_db)
    sleeping(kind, db, released_db)


def of_the_proxy(folder):
    streaming(folder)
    memory(folder)


def reporting(kind, db, released_db):
    def rate(port):
        return asyncio.run(reports.load(port, FLEET))

    with reports.serving(IDLENESS, db) as one, reports.serving(released.idleness(), released_db) as other:
        _show_rates(f"Durable reports a second, {kind}", 16, rate, one, other)


def sleeping(kind, db, released_db):
    def sleeper(python, db):
        return subprocess.Popen([python, "-P", HERE / "sleeper.py", db], stdin=-1, stdout=-1, text=True)

    def rate(sleeper):
        print(file=sleeper.stdin, flush=True)
        return 1e3 / float(sleeper.stdout.readline())

    with sleeper(sys.executable, db) as one, sleeper(released.python(), released_db) as other:
        _show_rates(f"Sleeps a second, {kind}", 16, rate, one, other)


def streaming(folder):
    with talking_to(proxy(folder)) as one, talking_to(proxy(folder, program=released.idleness())) as other:
        _show_rates("Streamed frames a second", 10, frames_a_second, one, other)


def memory(folder):
    def largest(program):
        """From its first prompt, through its agent's sleep."""
        with talking_to(proxy(folder, "--idle-after", "1s", program=program)) as client:
            client.prompt(100)
            process, sizes = psutil.Process(client.process.pid), []
            for _ in range(25):
                time.sleep(0.1)
                sizes.append(process.memory_info().rss / 2**20)
            return max(sizes)

    ours, before, ratio = _compared(2, largest, IDLENESS, released.idleness())
    figures = f"{ours:.1f} MiB", f"{before:.1f} MiB", f"{ratio:.2f}x"
    show("The proxy's memory", *figures, f"≤ {LARGEST}x", ratio <= LARGEST)


def _show_rates(what, rounds, rate, one, other):
    ours, before, ratio = _compared(rounds, rate, one, other)
    show(what, f"{ours:,.0f}", f"{before:,.0f}", f"{ratio:.2f}x", f"≥ {SLOWEST}x", ratio >= SLOWEST)


def _compared(rounds, measure, one, other):
    """The median of each side, and that of the rounds' own ratios, in which a slow spell cancels."""
    ours, before = samples(rounds, partial(measure, one), partial(measure, other))
    return median(ours), median(before), median(map(operator.truediv, ours, before))
