"""`idleness retry`, `pause`, `resume` and `delete`."""

import click

from idleness_adapters.cli.common import json_option, on_fleet, plain, print_json
from idleness_adapters.cli.completion import workspace_names
from idleness_adapters.cli.naming import meant
from idleness_adapters.cli.settings import Settings, with_settings
from idleness_adapters.fleet.ports import Fleet
from idleness_adapters.text.explaining import in_brief


@click.command()
@with_settings()
@click.argument("workspace", required=False, shell_complete=workspace_names)
@json_option
@on_fleet
async def retry(fleet: Fleet, settings: Settings, workspace: str | None, as_json: bool) -> None:
    """Clear a workspace's flag, its failures and its back-off, and try again what failed.

    \b
    Example:
      idleness retry my-project
    """
    run = await fleet.retry(id := await meant(fleet, workspace))
    if as_json:
        return print_json(run.to_dict())
    view = await fleet.workspace(id)
    click.echo(plain(f"Retried {id}: {in_brief(view) or f'it is {view.state}'}."))


@click.command()
@with_settings()
@on_fleet
async def pause(fleet: Fleet, settings: Settings) -> None:
    """Hold every scheduled sleep until `resume`. Wakes and `sleep` go on working.

    It covers all the proxies that share the database, also those that start later, or else the service.

    \b
    Example:
      idleness pause
    """
    await fleet.pause(True)
    click.echo("Scheduled sleeps are paused, until `idleness resume`.")


@click.command()
@with_settings()
@on_fleet
async def resume(fleet: Fleet, settings: Settings) -> None:
    """End a pause. Whatever has been idle for long enough then sleeps at once.

    \b
    Example:
      idleness resume
    """
    await fleet.pause(False)
    click.echo("Scheduled sleeps are resumed.")


@click.command()
@with_settings()
@click.argument("workspace", shell_complete=workspace_names)
@on_fleet
async def delete(fleet: Fleet, settings: Settings, workspace: str) -> None:
    """Forget a workspace, and archive its newest runs. This stops nothing, and needs a whole name.

    \b
    Example:
      idleness delete my-project && idleness runs my-project --archived
    """
    archived = await fleet.delete(await meant(fleet, workspace, exactly=True))
    click.echo(f"Deleted {plain(workspace)}; runs archived: {archived}.")
