"""The gateway, in a real service, beside a bare WebSocket relay and beside doing its work by hand."""

import itertools
import json
import resource
import sqlite3
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial

import psutil
from websockets.sync.client import connect

from tests.bench.proxy import AGENT, HERE, talking_to
from tests.bench.rows import in_turns, show, timed
from tests.service.processes import Service

CLIENTS = 1000
CONFIG = f"""
db = "idleness.db"
[runtimes.box]
kind = "command"
snapshot = ["echo", "nothing"]
verify = ["true"]
stop = ["true"]
wake = ["true"]
attach = {json.dumps([*map(str, AGENT)])}
"""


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
        answer = [self._socket.recv() for _ in range(frames + 1)][-1]
        assert '"result"' in answer, answer

    def prompt(self):
        self.call("session/prompt", 1, sessionId="s", prompt=[{"type": "text", "text": "1"}])


def measure(folder):
    (folder := folder / "gateway").mkdir()
    (folder / "fleet.toml").write_text(CONFIG)
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    with Service(folder) as service, ExitStack() as stack:
        service.start(config="fleet.toml")
        client = attach(service, stack, "w")
        round_trip(client, stack)
        wake(service, client)
        sleeping_clients(service, stack)


def attach(service, stack, id):
    service.ok("PUT", f"workspaces/{id}", {"runtime": "box"})
    return Client(stack, f"ws{service.url[4:]}/v1/workspaces/{id}/acp", service.token)


def round_trip(client, stack):
    def median(client, prompts, pause):
        return 1e6 * statistics.median(time.sleep(pause) or timed(client.prompt) for _ in range(prompts))

    relay = stack.enter_context(
        subprocess.Popen([sys.executable, HERE / "socket_relay.py", *AGENT], stdin=-1, stdout=-1)
    )
    bare = Client(stack, f"ws://127.0.0.1:{int(relay.stdout.readline())}")
    for what, *pace in (
        ("Round trip through the gateway", 300, 0),
        ("The same, for a prompt after a pause", 3, 0.6),
    ):
        ours, theirs = in_turns(11, partial(median, client, *pace), partial(median, bare, *pace))
        ratio = ours / theirs
        show(what, f"{ours:,.0f} µs", f"{theirs:,.0f} µs", f"{ratio:.2f}x", "≤ 2x", ratio <= 2)


def wake(service, client):
    def by_prompt():
        service.ok("POST", "workspaces/w/sleep")
        return 1e3 * timed(client.prompt)

    def by_hand():
        def answer():
            subprocess.run(["true"], check=True)
            agents.enter_context(talking_to(AGENT, "session/resume", sessionId="s")).prompt(1)

        with ExitStack() as agents:
            return 1e3 * timed(answer)

    ours, hand = in_turns(15, by_prompt, by_hand)
    met = ours <= 1.2 * hand + 100
    show(
        "Wake by a prompt",
        f"{ours:.0f} ms",
        f"{hand:.0f} ms",
        f"{ours - hand:+.0f} ms",
        "≤ 1.2x + 100 ms",
        met,
    )


def sleeping_clients(service, stack):
    process = psutil.Process(service.process.pid)

    def add(number):
        attach(service, stack, f"sleeper-{number}")
        service.ok("POST", f"workspaces/sleeper-{number}/sleep")

    def at_rest(numbers):
        """The service's memory, its share of a core, and how many times its records were written."""
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(add, numbers))
        time.sleep(2)
        cpu, written = sum(process.cpu_times()[:2]), versions()
        time.sleep(20)
        return (
            process.memory_info().rss / 1024,
            5 * (sum(process.cpu_times()[:2]) - cpu),
            versions() - written,
        )

    def versions():
        with closing(sqlite3.connect(service.folder / "idleness.db")) as db:
            return db.execute("SELECT sum(version) FROM workspace_records").fetchone()[0]

    service.ok("POST", "workspaces/w/sleep")
    few, few_cpu, _ = at_rest(range(20))
    many, cpu, writes = at_rest(range(20, 20 + CLIENTS))
    each = (many - few) / CLIENTS
    sizes = f"{many / 1024:.0f} MiB", f"{few / 1024:.0f} MiB"
    show(
        f"Memory for {CLIENTS:,} clients of sleeping workspaces",
        *sizes,
        f"{each:.0f} KiB each",
        "≤ 200 KiB",
        each <= 200,
    )
    show(
        "The service's CPU meanwhile",
        f"{cpu:.1f}%",
        f"{few_cpu:.1f}%",
        f"{writes} writes",
        "no polling: no writes, and < +2% of a core",
        not writes and cpu < few_cpu + 2,
    )
