"""`idleness why`."""

import shlex

import click

from idleness_adapters.cli.common import json_option, on_fleet, plain, print_json
from idleness_adapters.cli.completion import workspace_names
from idleness_adapters.cli.naming import meant
from idleness_adapters.cli.settings import Settings, with_settings
from idleness_adapters.fleet.ports import Fleet
from idleness_adapters.text import history, troubles
from idleness_adapters.text.explaining import RUNS, explain


@click.command()
@with_settings()
@click.argument("workspace", required=False, shell_complete=workspace_names)
@json_option
@on_fleet
async def why(fleet: Fleet, settings: Settings, workspace: str | None, as_json: bool) -> None:
    """Say what keeps a workspace awake, since when, and until when.

    The start of a name is enough, and in the agent's folder no name is needed.

    \b
    Example:
      idleness why my-project
    """
    view = await fleet.workspace(await meant(fleet, workspace))
    if as_json:
        return print_json(view.to_dict())
    runs = await fleet.runs(view.id, limit=RUNS)
    said = explain(view, runs)
    lines = [
        said.state,
        said.verdict,
        *(f"  - {each}" for each in said.blockers),
        *said.kept,
        *said.remarks,
        *said.lost,
        *said.troubles,
    ]
    if troubles.may_retry(view):
        lines.append(f"To retry: idleness retry {shlex.quote(view.id)}")
    if troubles.may_delete(view):
        lines.append(f"To delete its record: idleness delete {shlex.quote(view.id)}")
    for line in filter(None, [*lines, *map(history.last_run, runs[:1])]):
        click.echo(plain(line))
