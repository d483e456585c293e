"""`idleness hold`."""

import os
import secrets
import signal
from contextlib import suppress

import anyio
import click
from anyio.abc import Process

from idleness import IdlenessError, Invalid, NotFound, Refused, SystemClock
from idleness.durations import Duration, format_duration
from idleness_adapters.cli.common import json_option, local_time, on_fleet, plain, print_json, print_table
from idleness_adapters.cli.completion import workspace_names
from idleness_adapters.cli.naming import OWN, here, meant, the_one
from idleness_adapters.cli.settings import DurationType, Settings, with_settings
from idleness_adapters.fleet.local import LocalFleet
from idleness_adapters.fleet.ports import Fleet
from idleness_adapters.processes.programs import as_a_shell_would


@click.command(context_settings={"allow_interspersed_args": False})
@with_settings()
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
@click.option("--for", "duration", type=DurationType(), help="Hold for this long, up to max_work.")
@click.option(
    "--workspace",
    envvar=OWN,
    shell_complete=workspace_names,
    help="Not needed in an agent's shell or folder, or if there is only one.",
)
@click.option("--key", help="A name for the hold, by which to release it.")
@click.option("--list", "listing", is_flag=True, help="List the workspace's holds.")
@click.option("--release", metavar="KEY", help="End a hold.")
@json_option
@on_fleet
async def hold(
    fleet: Fleet,
    settings: Settings,
    command: tuple[str, ...],
    duration: Duration | None,
    workspace: str | None,
    key: str | None,
    listing: bool,
    release: str | None,
    as_json: bool,
) -> int:
    """Keep a workspace awake for work that no protocol shows.

    With a command, the hold lasts while the command does, and the exit code is the command's. With both a
    command and --for, it ends with whichever ends first.

    \b
    Examples:
      idleness hold -- make release
      idleness hold --for 2h --key deploy
      idleness hold --release deploy
    """
    if (bool(command) or duration is not None) + listing + (release is not None) != 1:
        raise click.UsageError("give a command or --for, or else --list or --release")
    workspace = await _workspace(fleet, workspace)
    key = key or f"hold-{secrets.token_hex(3)}"
    if command:
        return await _hold_command(fleet, workspace, key, duration, command)
    if release is not None:
        await fleet.release(workspace, release)
        click.echo(f"Released {plain(release)}.")
        return 0

    view = await (fleet.holds(workspace) if listing else fleet.hold(workspace, key, duration))
    holds = [each for each in view.holds if listing or each.key == key]
    if as_json:
        print_json({"holds": [each.to_dict() for each in holds]})
    elif holds:
        rows = [
            (
                each.key,
                format_duration(view.now - each.since),
                local_time(each.until) if each.timed else "it exits",
            )
            for each in holds
        ]
        print_table([("HOLD", "AGE", "UNTIL"), *rows])
    else:
        click.echo("No holds.")
    return 0


async def _workspace(fleet: Fleet, name: str | None) -> str:
    if name:
        return name if name == os.environ.get(OWN) else await meant(fleet, name)
    if not isinstance(fleet, LocalFleet):
        raise Invalid("--workspace", "a service needs it")
    found = await here(fleet) or await fleet.ids(after="", ended=False, limit=10)
    return await the_one(fleet, found, "there is none", "--workspace")


async def _hold_command(
    fleet: Fleet, workspace: str, key: str, duration: Duration | None, command: tuple[str, ...]
) -> int:
    view = await fleet.hold(workspace, key, duration)
    try:
        if not view.state.running:
            await _until_awake(fleet, workspace)
        with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals:
            process = await anyio.open_process(command, stdin=None, stdout=None, stderr=None)

            async def pass_on() -> None:
                async for number in signals:
                    _signal(process, number)

            async with anyio.create_task_group() as group:
                group.start_soon(pass_on)
                if duration is None:
                    group.start_soon(_renew, fleet, workspace, key, view.renew_every)
                code = await process.wait()
                group.cancel_scope.cancel()
        return as_a_shell_would(code)
    except OSError as error:
        click.echo(f"Error: cannot run {command[0]}: {error.strerror}", err=True)
        return 127
    finally:
        with suppress(IdlenessError):  # Unreleased, it expires.
            await fleet.release(workspace, key)


async def _until_awake(fleet: Fleet, workspace: str) -> None:
    """The command may be `ssh`."""
    try:
        await fleet.wake(workspace)
    except IdlenessError as error:
        click.echo(f"idleness: it may not be awake yet: {error}", err=True)


def _signal(process: Process, number: signal.Signals) -> None:
    # A terminal sends Ctrl-C to the command as well, and twice often means "give up at once".
    if number != signal.SIGINT or not os.isatty(0):
        with suppress(ProcessLookupError):
            process.send_signal(number)


async def _renew(fleet: Fleet, workspace: str, key: str, every: Duration) -> None:
    """The command outlives any trouble with its hold."""
    while True:
        await SystemClock().sleep(every)
        try:
            every = (await fleet.hold(workspace, key, renewal=True)).renew_every
        except (Refused, NotFound) as error:
            return click.echo(f"idleness: no longer holding: {error}", err=True)
        except IdlenessError as error:
            click.echo(f"idleness: could not renew the hold: {error}", err=True)
