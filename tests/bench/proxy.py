"""The proxy, beside a bare relay and beside the agent alone."""

import itertools
import json
import os
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import psutil

from tests.bench.rows import in_turns, show, timed

HERE = Path(__file__).parent
IDLENESS = [Path(sys.executable).with_name("idleness")]
AGENT = [sys.executable, HERE / "agent.py"]
RELAY = [sys.executable, HERE / "relay.py", *AGENT]


class Client:
    """It only counts lines, so that it takes little of the machine."""

    def __init__(self, process):
        self.process, self._ids = process, itertools.count()

    def call(self, method, frames=0, **params):
        request = {"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": params}
        os.write(self.process.stdin.fileno(), json.dumps(request).encode() + b"\n")
        left, tail = frames + 1, b""
        while left > 0:
            data = os.read(self.process.stdout.fileno(), 2**18)
            assert data, "it has exited"
            left, tail = left - data.count(b"\n"), (tail + data[-200:])[-200:]
        assert (left, b'"result"' in tail) == (0, True), tail

    def prompt(self, frames):
        self.call("session/prompt", frames, sessionId="s", prompt=[{"type": "text", "text": str(frames)}])


@contextmanager
def talking_to(command, opening="session/new", **params):
    with subprocess.Popen(command, stdin=-1, stdout=-1, stderr=subprocess.DEVNULL) as process:
        client = Client(process)
        client.call("initialize", protocolVersion=1, clientCapabilities={})
        client.call(opening, cwd="/", mcpServers=[], **params)
        yield client


def proxy(folder, *options, program=IDLENESS, name="w"):
    db = folder / ("proxy.db" if program is IDLENESS else "released.db")
    return [*program, "run", "--db", db, "--workspace", name, *options, "--", *AGENT]


def round_trip(folder):
    def median(client):
        return 1e6 * statistics.median(timed(partial(client.prompt, 1)) for _ in range(500))

    with talking_to(proxy(folder)) as one, talking_to(RELAY) as other:
        ours, relay = in_turns(15, partial(median, one), partial(median, other))
    ratio = ours / relay
    show("Round trip of a prompt", f"{ours:.0f} µs", f"{relay:.0f} µs", f"{ratio:.2f}x", "≤ 2x", ratio <= 2)


def frames_a_second(client):
    return 100_000 / timed(partial(client.prompt, 100_000))


def stream(folder):
    with talking_to(proxy(folder)) as one, talking_to(RELAY) as other:
        ours, relay = in_turns(9, partial(frames_a_second, one), partial(frames_a_second, other))
    ratio = ours / relay
    show("Streamed frames a second", f"{ours:,.0f}", f"{relay:,.0f}", f"{ratio:.2f}x", "", None)


def many_sessions(folder):
    """At the pace of a model, so that the cost of what is written behind shows."""

    def cpu(client):
        process = psutil.Process(client.process.pid)
        before = sum(process.cpu_times()[:2])
        for _ in range(150):
            client.prompt(20)
            time.sleep(0.02)
        return 1e3 * (sum(process.cpu_times()[:2]) - before)

    with talking_to(proxy(folder)) as crowded, talking_to(proxy(folder, name="alone")) as alone:
        for _ in range(1999):
            crowded.call("session/new", cwd="/", mcpServers=[])
        ours, one = in_turns(7, partial(cpu, crowded), partial(cpu, alone))
    ratio = ours / one
    show(
        "CPU to stream, with 2,000 sessions",
        f"{ours:.0f} ms",
        f"{one:.0f} ms",
        f"{ratio:.2f}x",
        "≤ 2x",
        ratio <= 2,
    )


def wake(folder):
    """Each is timed to the answer of the first prompt."""

    def woken():
        subprocess.run(
            [*IDLENESS, "sleep", "w", "--db", folder / "proxy.db"], check=True, capture_output=True
        )
        return 1e3 * timed(partial(client.prompt, 1))

    def spawned():
        def answer():
            agent = agents.enter_context(talking_to(AGENT, "session/resume", sessionId="s"))
            agent.prompt(1)

        with ExitStack() as agents:
            return 1e3 * timed(answer)

    with talking_to(proxy(folder)) as client:
        client.prompt(1)
        ours, alone = in_turns(15, woken, spawned)
    met = ours <= 1.1 * alone + 50
    show("Wake", f"{ours:.0f} ms", f"{alone:.0f} ms", f"{ours - alone:+.0f} ms", "≤ 1.1x + 50 ms", met)


def memory(folder):
    def after(frames):
        for _ in range(10):
            client.prompt(frames // 10)
            time.sleep(0.3)  # So that the proxy has opened its store, and written to it.
        return psutil.Process(client.process.pid).memory_info().rss / 2**20

    with talking_to(proxy(folder)) as client:
        start, first, second = after(10), after(1_000_000), after(1_000_000)
    growth = f"{first - start:+.1f} MiB; {second - first:+.1f} in the next million"
    met = second - first < 0.5
    show("Memory after a million frames", f"{first:.1f} MiB", f"{start:.1f} MiB", growth, "flat", met)


def measuring(folder):
    """The proxy's CPU beside an agent whose tool has left 200 processes running, and after its sleep."""

    def share_of_a_core(seconds):
        before = sum(process.cpu_times()[:2])
        time.sleep(seconds)
        return 100 * (sum(process.cpu_times()[:2]) - before) / seconds

    with talking_to(proxy(folder)) as client:
        process = psutil.Process(client.process.pid)
        client.call("session/prompt", 2, sessionId="s", prompt=[{"type": "text", "text": "-200"}])
        time.sleep(5)
        awake = share_of_a_core(45)
        command = [*IDLENESS, "sleep", "w", "--force", "--db", folder / "proxy.db"]
        subprocess.run(command, check=True, capture_output=True)
        time.sleep(1)
        asleep = share_of_a_core(15)
    show(
        "CPU with 200 processes to measure",
        f"{awake:.2f}%",
        f"{asleep:.2f}% asleep",
        "",
        "< 1% of a core",
        awake < 1,
    )


ROWS = round_trip, stream, many_sessions, wake, memory, measuring
