"""Runs the benchmarks, and prints the rows of docs/performance.md."""

import os
import tempfile
from pathlib import Path

import anyio
import click

from tests.bench import (
    agents,
    engines,
    fleets,
    gateway,
    platform,
    proxy,
    regressions,
    scale,
    stress,
    terminal,
)
from tests.stores.postgres import MISSING, PostgresServer, programs

PARTS = (
    "release",
    "proxy",
    "gateway",
    "agents",
    "terminal",
    "sqlite",
    "postgres",
    "platform",
    "stress",
    "engines",
)


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
def main(parts):
    """Measure each of these beside its baseline; with none named, all. It needs a quiet machine."""
    for name in [name for name in os.environ if name.startswith("IDLENESS_")]:
        del os.environ[name]
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed release has its bytecode, so we must too.
    parts = parts or PARTS
    click.echo("| What | Measured | Baseline | Result | Target | |\n" + "| --- " * 6 + "|")
    with tempfile.TemporaryDirectory(prefix="idleness-bench-") as name:
        folder = Path(name)
        os.environ["XDG_STATE_HOME"] = os.environ["XDG_CONFIG_HOME"] = name
        if "release" in parts:
            regressions.of_the_service("SQLite", folder / "ours.db", folder / "theirs.db")
            regressions.of_the_proxy(folder)
        if "proxy" in parts:
            for measure in proxy.ROWS:
                measure(folder)
        if "agents" in parts:
            agents.measure()
        if "terminal" in parts:
            terminal.relaying(folder)
            terminal.agents()
        if "sqlite" in parts:
            service("SQLite", *(str(folder / f"{each}.db") for each in ("large", "small")))
        if "postgres" in parts:
            if not programs():
                raise click.ClickException(MISSING)
            with PostgresServer() as server:
                regressions.of_the_service("PostgreSQL", server.new_database(), server.new_database())
                service("PostgreSQL", server.new_database(), server.new_database())
        if "platform" in parts:
            platform.measure("SQLite", *(str(folder / f"used-{each}.db") for each in ("large", "small")))
            if not programs():
                raise click.ClickException(MISSING)
            with PostgresServer() as server:
                platform.measure("PostgreSQL", large := server.new_database(), server.new_database())
                platform.replicas(large)
        if "stress" in parts:
            stress.measure(folder)
        if "gateway" in parts:
            gateway.measure(Path(tempfile.mkdtemp(dir=folder)))  # A proxy above has left a loss to be told.
        if "engines" in parts:
            engines.measure()


def service(kind, large, small):
    click.echo(f"Writing fleets to {kind} ...", err=True)
    anyio.run(fleets.fill, large, scale.LARGE)
    anyio.run(fleets.fill, small, scale.SMALL)
    anyio.run(scale.costs, kind, large, small)
    anyio.run(scale.lateness, kind, large)
    anyio.run(scale.searches, kind, large, small)


main(prog_name="tasks/bench")
