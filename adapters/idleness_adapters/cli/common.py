"""What the commands that read or steer a fleet have in common."""

import json
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from datetime import datetime
from functools import wraps
from typing import Any

import anyio
import click

from idleness import SleepController
from idleness.controller.pauses import NOBODY
from idleness.durations import SECOND, Instant
from idleness_adapters.cli.settings import Command, Settings, chosen_server, is_typed
from idleness_adapters.files.home import Home
from idleness_adapters.files.snapshots import PROXY_RUNTIME, Snapshots
from idleness_adapters.fleet.local import LocalFleet
from idleness_adapters.fleet.ports import Fleet
from idleness_adapters.stores import open_store

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
_server_option = click.option(
    "--server",
    envvar="IDLENESS_SERVER",
    metavar="URL",
    help="Ask this service, with the token in IDLENESS_TOKEN, and not a database.",
)


def on_fleet(command: Callable[..., Awaitable[int | None]], *, runtimes: bool = False) -> Command:
    """Run an async command with a `fleet` and the `settings`. What it returns is the exit code."""

    async def connect(settings: Settings, server: str | None, arguments: dict[str, Any]) -> int | None:
        async with open_fleet(settings, server, runtimes=runtimes) as fleet:
            return await command(fleet, settings, **arguments)

    @wraps(command)
    def call(settings: Settings, server: str | None, **arguments: Any) -> None:
        context = click.get_current_context()
        if is_typed(context, "db") and is_typed(context, "server"):
            raise click.UsageError("give --db or --server, not both")
        context.exit(anyio.run(connect, settings, chosen_server(context), arguments) or 0)

    return _server_option(call)


def open_fleet(
    settings: Settings, server: str | None, *, runtimes: bool = False
) -> AbstractAsyncContextManager[Fleet]:
    if not server:
        return local_fleet(settings, runtimes=runtimes)
    from idleness_adapters.fleet.remote import RemoteFleet  # Only here, because httpx is slow to import.

    return RemoteFleet(server, os.environ.get("IDLENESS_TOKEN", ""))


@asynccontextmanager
async def local_fleet(settings: Settings, *, runtimes: bool = False) -> AsyncIterator[LocalFleet]:
    """It owns no workspace. It needs their `runtimes` only for `gc`, which discards snapshots."""
    async with AsyncExitStack() as stack:
        store, home = await stack.enter_async_context(open_store(settings.db)), Home(settings.db)
        named: dict[str, Any] = {PROXY_RUNTIME: Snapshots(home)}
        if runtimes and "runtimes" in settings.file:
            from idleness_adapters.cli.runtimes import open_runtimes

            named |= await stack.enter_async_context(open_runtimes(settings, store.clock))
        controller = SleepController(
            store, named, settings.policy, clock=store.clock, retention=settings.retention, owner=NOBODY
        )
        yield LocalFleet(controller, home)


def print_json(value: object) -> None:
    click.echo(json.dumps(value))


def plain(text: object) -> str:
    """Users' names stay text: nothing in one can move the cursor or start a line."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in str(text))


def name_unreadable(kind: str, ids: Sequence[str]) -> None:
    for id in ids:
        click.echo(plain(f"idleness: the stored {kind} {id!r} cannot be read, and is left out"), err=True)


def print_table(rows: Sequence[Sequence[object]]) -> None:
    """The first row is the heading."""
    cells = [[plain(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for number, row in enumerate(cells):
        click.secho("  ".join(map(str.ljust, row, widths)).rstrip(), bold=not number or None)


def local_time(at: Instant) -> str:
    return datetime.fromtimestamp(at / SECOND).strftime("%Y-%m-%d %H:%M:%S")
