"""What the commands that read or steer a fleet have in common."""

import json
from collections.abc import Awaitable, Callable, Sequence
from datetime import datetime
from functools import wraps
from typing import Any

import anyio
import click

from idleness import SleepController
from idleness.durations import SECOND, Instant
from idleness_adapters.acp.snapshots import PROXY_RUNTIME, Snapshots
from idleness_adapters.cli.settings import Command, Settings
from idleness_adapters.fleet import LocalFleet
from idleness_adapters.home import Home
from idleness_adapters.stores import open_store

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def on_fleet(command: Callable[..., Awaitable[int | None]]) -> Command:
    """Run an async command with a `fleet` and the `settings`. What it returns is the exit code."""

    async def connect(settings: Settings, arguments: dict[str, Any]) -> int | None:
        async with open_store(settings.db) as store:
            runtimes: dict[str, Any] = {PROXY_RUNTIME: Snapshots(Home(settings.db))}
            controller = SleepController(
                store, runtimes, settings.policy, retention=settings.retention, owner=""
            )
            return await command(LocalFleet(controller, Home(settings.db)), settings, **arguments)

    @wraps(command)
    def call(settings: Settings, **arguments: Any) -> None:
        click.get_current_context().exit(anyio.run(connect, settings, arguments) or 0)

    return call


def print_json(value: object) -> None:
    click.echo(json.dumps(value))


def plain(text: object) -> str:
    """Users' names stay text: nothing in one can move the cursor or start a line."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in str(text))


def print_table(rows: Sequence[Sequence[object]]) -> None:
    """The first row is the heading."""
    cells = [[plain(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for number, row in enumerate(cells):
        click.secho("  ".join(map(str.ljust, row, widths)).rstrip(), bold=not number or None)


def local_time(at: Instant) -> str:
    return datetime.fromtimestamp(at / SECOND).strftime("%Y-%m-%d %H:%M:%S")
