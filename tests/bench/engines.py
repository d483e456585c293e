"""The service on real engines. From here on this process has no network but its own, so these come last."""

import json
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import click

from tests.bench.rows import in_turns, show, timed
from tests.engines.docker import Docker, Podman
from tests.engines.fleets import Fleet
from tests.engines.hosts import Host, lacking
from tests.engines.kubernetes import CORE, STATEFUL_SETS, ApiServer, Kubernetes, is_ready, stateful_set
from tests.service.processes import eventually

ROUNDS = 21
IDLE_SECONDS = 30


def measure():
    for kind in Docker, Podman, Kubernetes:
        with running(kind) as engine, serving(engine) as fleet:
            wake(engine, fleet)
            if kind is Docker:
                look(engine)
    with running(ApiServer) as server:
        requests(server)
    with running(ApiServer) as server:
        execs(server)


@contextmanager
def running(kind):
    if why := lacking(*kind.needs):
        raise click.ClickException(why)
    with Host() as host:
        yield kind(host)


@contextmanager
def serving(engine, more=""):
    with tempfile.TemporaryDirectory() as folder, Fleet(Path(folder), engine, more) as fleet:
        yield fleet


def wake(engine, fleet):
    fleet.add("ours")
    engine.create("theirs", enable=None)

    def through_the_service():
        assert fleet.sleep("ours")["phase"] == "completed"
        time.sleep(1)  # For the engine to finish clearing up, here and below.
        return timed(lambda: eventually(lambda: "run" not in fleet.ok("POST", "workspaces/ours/wake")))

    def directly():
        engine.stop("theirs")
        eventually(lambda: not engine.runs("theirs"))
        time.sleep(1)
        return timed(lambda: start(engine, "theirs"))

    ours, theirs = (1000 * each for each in in_turns(ROUNDS, through_the_service, directly))
    what, result = f"Wake, on {type(engine).__name__}", f"{ours / theirs:.2f}x; {ours - theirs:+.0f} ms"
    show(what, f"{ours:.0f} ms", f"{theirs:.0f} ms", result, "<= 1.2x + 100 ms", ours <= 1.2 * theirs + 100)


def look(engine):
    """With the kit in place. A job holds the workspace, so a sleep ends after its first look."""
    script = "for _ in $(seq 200); do sleep inf & done; wait"
    with serving(engine) as fleet:
        fleet.add("crowded", script=script)
        engine.cli("exec", "--detach", "crowded", "sleep", "inf")

        def with_no_resident():
            engine.sh("crowded", "kill -9 $(ps -o pid,args | awk '/[_]adapters.resident/ {print $1}'); true")
            time.sleep(0.5)
            return timed(lambda: fleet.sleep("crowded")["verdict"])

        def an_empty_exec():
            made = engine.api.post("/containers/crowded/exec", json={"Cmd": ["true"], "AttachStdout": True})
            engine.api.post(f"/exec/{made.json()['Id']}/start", json={}).raise_for_status()

        time.sleep(3)
        fleet.sleep("crowded")
        ours, theirs = (1000 * each for each in in_turns(9, with_no_resident, lambda: timed(an_empty_exec)))
    what = "A look into 200 processes, with no resident running"
    show(
        what,
        f"{ours:.0f} ms",
        f"{theirs:.0f} ms",
        f"{ours - theirs:+.0f} ms",
        "<= +600 ms",
        ours <= theirs + 600,
    )


def start(engine, name):
    """The quickest way that the engine has, on an open connection."""
    if isinstance(engine, Docker):
        return engine.api.post(f"/containers/{name}/start").raise_for_status()
    engine.patch(f"{STATEFUL_SETS}/{name}", spec={"replicas": 1})
    only = {"watch": "true", "fieldSelector": f"metadata.name={name}-0"}
    with engine.api.stream("GET", f"{CORE}/pods", params=only) as events:
        return next(filter(is_ready, (json.loads(line)["object"] for line in events.iter_lines())))


def requests(server):
    """From the service's start, through its discovery of them all, to the end of an idle spell."""

    def made(names):
        for name in names:
            server.post(STATEFUL_SETS, stateful_set(name))
        before, count = len(server.requests()), len(server.get(STATEFUL_SETS)["items"])
        with serving(server, '[limits]\nrelist = "12s"\n') as fleet:
            eventually(lambda: fleet.ok("GET", "summary")["states"]["awake"] == count)
            time.sleep(IDLE_SECONDS)
        return server.requests()[before:]

    few, many = made(f"few-{n}" for n in range(10)), made(f"many-{n}" for n in range(990))
    for_one = sum("name" in each.get("objectRef", {}) for each in many)
    what, result = "Requests by an idle service, with 1,000 StatefulSets", f"{for_one} name a workspace"
    show(what, len(many), f"{len(few)} with 10", result, "none for each", for_one == 0 and len(many) < 100)


def execs(server):
    """An exec needs the pod's name first, so any attempt at one shows as a request that names an object."""
    for number in range(1000):
        server.post(STATEFUL_SETS, stateful_set(f"asleep-{number}", running=False))
    with serving(server, 'agent = ["agent"]\n[limits]\nrelist = "12s"\n') as fleet:
        eventually(lambda: fleet.ok("GET", "summary")["states"]["asleep"] == 1000)
        time.sleep(IDLE_SECONDS)
    named = sum("name" in each.get("objectRef", {}) for each in server.requests())
    show("Execs by an idle service, with 1,000 sleeping workspaces", named, "", "", "none", named == 0)
