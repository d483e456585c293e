"""The gateway and its resident on a real Docker, beside bare ways to do the same, and beside the release.

From here on this process has no network but its own.
"""

import itertools
import json
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import anyio
import psutil
from websockets.sync.client import connect

from idleness import SystemClock
from idleness.records.attachments import MAX_ATTACHMENTS
from idleness.values import digest
from idleness_adapters.cli.runtimes import open_runtimes
from idleness_adapters.cli.settings import load
from idleness_adapters.resident.entering import enter
from idleness_adapters.resident.kit import kit
from tests.bench import released
from tests.bench.engines import running
from tests.bench.proxy import HERE, IDLENESS, proxy, talking_to
from tests.bench.rows import in_turns, show, timed
from tests.engines.docker import Docker
from tests.engines.fleets import Fleet

AGENT = [str(Path(sys.executable).resolve()), "-S", str(HERE / "agent.py")]
MOUNTS = [f"--volume={each}:{each}:ro" for each in {"/usr", "/lib", "/lib64", sys.base_prefix, HERE}]
"""For the agent. The workspaces have no `idleness` on their path, so they get the kit."""
SLEEPERS = 8
"""Workspaces, each with as many agents as it may have, and a client for each."""


class Client:
    def __init__(self, stack, url, token=""):
        headers = {"Authorization": f"Bearer {token}"}
        self._socket = stack.enter_context(
            connect(url, additional_headers=headers, compression=None, proxy=None, ping_interval=None)
        )
        self._ids = itertools.count()
        self.call("initialize", protocolVersion=1, clientCapabilities={})
        self.call("session/new", cwd="/", mcpServers=[])
        self.prompt()

    def call(self, method, frames=0, **params):
        self._socket.send(
            json.dumps({"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": params})
        )
        answer = [self._socket.recv(60) for _ in range(frames + 1)][-1]
        assert '"result"' in answer, answer

    def prompt(self, frames=1):
        self.call("session/prompt", frames, sessionId="s", prompt=[{"type": "text", "text": str(frames)}])


class Side(Fleet):
    """One release's service. Each sees the other's containers, so neither sleeps any unasked."""

    def __init__(self, folder, engine, program, stack):
        folder.mkdir()
        super().__init__(folder, engine, f"agent = {json.dumps(AGENT)}\n")
        self._program, self._stack = program, stack
        stack.enter_context(self).ok("PUT", "pause")
        self.measured = psutil.Process(self.process.pid)

    def launch(self, *command, **options):
        return subprocess.Popen([*self._program, *command], **options)

    def workspace(self, name, mode="stop"):
        """Its id."""
        id = f"{self.folder.name}-{name}"
        self.engine.create(id, "--network=none", *MOUNTS, settings={"sleep-mode": mode})
        self.shows(id, state="awake")
        return id

    def attach(self, id, agent="agent"):
        return Client(self._stack, f"ws{self.url[4:]}/v1/workspaces/{id}/acp?agent={agent}", self.token)

    def put_to_sleep(self, id, depth):
        run = self.sleep(id)
        assert (run.get("phase"), self.view(id).get("depth")) == ("completed", depth), run


def measure(folder):
    release = released.idleness()
    with running(Docker) as engine, ExitStack() as stack:
        ours, theirs = (
            Side(folder / "ours", engine, IDLENESS, stack),
            Side(folder / "old", engine, release, stack),
        )
        client = ours.attach(id := ours.workspace("paused", "freeze"))
        residents_memory(folder, id, client)
        round_trip(engine, id, client)
        from_a_pause(ours, id, client)
        pairs = [(side, id := side.workspace("stopped"), side.attach(id)) for side in (ours, theirs)]
        from_a_stop(*pairs)
        streaming(*pairs)
        anyio.run(first_copy, ours, ours.workspace("empty"))
        sleeping_clients(ours, theirs)


def show_ratio(what, unit, ours, baseline, most):
    ratio = ours / baseline
    show(what, f"{ours:,.1f} {unit}", f"{baseline:,.1f} {unit}", f"{ratio:.2f}x", f"≤ {most}x", ratio <= most)


def show_delay(what, ours, baseline, most):
    delay = ours - baseline
    show(what, f"{ours:.0f} ms", f"{baseline:.0f} ms", f"{delay:+.0f} ms", f"≤ +{most} ms", delay <= most)


def residents_memory(folder, id, client):
    def after_a_turn(client, process):
        client.prompt(100)
        time.sleep(1)  # So that the proxy has opened its store.
        return process.memory_info().rss / 2**20

    def is_resident(words):
        return "idleness_adapters.resident" in words and words[-1].endswith(digest(id))

    time.sleep(3)  # For one that has lost the race to start to end.
    found = (each for each in psutil.process_iter(["cmdline"]) if is_resident(each.info["cmdline"] or []))
    resident = max(found, key=lambda each: len(each.children()))
    with talking_to(proxy(folder)) as local:
        sizes = after_a_turn(client, resident), after_a_turn(local, psutil.Process(local.process.pid))
    show_ratio("The resident's memory, beside the local proxy's", "MiB", *sizes, 1)


def round_trip(engine, id, client):
    def median(client):
        return 1e6 * statistics.median(timed(client.prompt) for _ in range(200))

    command = [sys.executable, "-P", HERE / "socket_relay.py", engine.env["DOCKER_HOST"], id, *AGENT]
    with subprocess.Popen(command, stdin=-1, stdout=-1) as relay, ExitStack() as stack:
        bare = Client(stack, f"ws://127.0.0.1:{int(relay.stdout.readline())}")
        times = in_turns(11, partial(median, client), partial(median, bare))
    show_ratio("Round trip, beside a bare relay to the same exec", "µs", *times, 2)


def answer_after(depth, side, id, client):
    if depth:
        side.put_to_sleep(id, depth)
    time.sleep(0.3)  # For the engine to finish clearing up.
    return 1e3 * timed(client.prompt)


def from_a_pause(*ours):
    times = in_turns(9, partial(answer_after, "frozen", *ours), partial(answer_after, None, *ours))
    show_delay("An answer from a paused container, beside an awake one", *times, 150)


def from_a_stop(*pairs):
    times = in_turns(7, *(partial(answer_after, "stopped", *each) for each in pairs))
    show_delay("An answer from a stop, beside the release", *times, 500)


def streaming(*pairs):
    def cpu(side, _, client):
        before = sum(side.measured.cpu_times()[:2])
        for _ in range(10):
            client.prompt(1000)
        return 1e6 * (sum(side.measured.cpu_times()[:2]) - before) / 10_000

    times = in_turns(5, *(partial(cpu, *each) for each in pairs))
    show_ratio("The service's CPU for a streamed frame, beside the release", "µs", *times, 1)


async def first_copy(side, id):
    """Ours is what it adds to a look that finds no resident. Neither counts the start of the exec."""
    content = b"".join(each for _, each in kit().contents())

    async def look():
        began = time.perf_counter()
        await enter(shell, id, False)
        return time.perf_counter() - began

    async def ours():
        side.engine.sh(id, "rm -rf ~/.cache /data/*")
        return await look() - await look()

    async def plain():
        execution = await shell()
        await execution.write(f"echo; head -c {len(content)} >/data/copy; echo\n".encode())
        await execution.read()
        began = time.perf_counter()
        for at in range(0, len(content), 2**18):
            await execution.write(content[at : at + 2**18])
        assert await execution.read()
        took = time.perf_counter() - began
        await execution.close()
        return took

    await anyio.sleep(3)  # For the service's own first look, which copies it too.
    async with open_runtimes(
        load(side.folder / "fleet.toml", None, {}), SystemClock(), check=True
    ) as runtimes:
        shell = partial(runtimes["engine"].execute, id, ["sh"])
        rounds = [(await ours(), await plain()) for _ in range(5)]
    times = (1e3 * statistics.median(each) for each in zip(*rounds, strict=True))
    show_ratio(
        f"The first copy of the kit, {len(content) / 2**20:.0f} MiB, beside a plain one", "ms", *times, 2
    )


def sleeping_clients(*sides):
    def memory_with(side, numbers):
        for number in numbers:
            id = side.workspace(number)
            for agent in range(MAX_ATTACHMENTS):
                side.attach(id, f"a{agent}")
            side.put_to_sleep(id, "stopped")
        time.sleep(1)
        return side.measured.memory_info().rss / 1024

    def for_each(side):
        few = memory_with(side, [0])
        return (memory_with(side, range(1, 1 + SLEEPERS)) - few) / (SLEEPERS * MAX_ATTACHMENTS)

    show_ratio(
        "The service's memory for a sleeping client, beside the release", "KiB", *map(for_each, sides), 1
    )
