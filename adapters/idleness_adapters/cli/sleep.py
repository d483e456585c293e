"""`idleness sleep`."""

from collections.abc import Iterator

import anyio
import click

from idleness import Depth, IdlenessError, Phase, Run, Selection, SleepRefused, State
from idleness_adapters.cli.common import json_option, name_unreadable, on_fleet, plain, print_json
from idleness_adapters.cli.completion import workspace_names
from idleness_adapters.cli.naming import meant
from idleness_adapters.cli.settings import Settings, with_settings
from idleness_adapters.fleet.ports import Fleet
from idleness_adapters.text import history, sentences

_AT_ONCE = 8
"""Well within a service's default `concurrent_sleeps`, beyond which it refuses."""


@click.command()
@with_settings()
@click.argument("workspace", required=False, shell_complete=workspace_names)
@click.option("--all", "every", is_flag=True, help="Try every workspace that is awake.")
@click.option("--if-due", is_flag=True, help="Also wait for the idle interval, as the scheduler does.")
@click.option(
    "--force",
    is_flag=True,
    help="Ignore the verdict. It still snapshots and verifies, and needs a whole name.",
)
@json_option
@on_fleet
async def sleep(
    fleet: Fleet,
    settings: Settings,
    workspace: str | None,
    every: bool,
    if_due: bool,
    force: bool,
    as_json: bool,
) -> int:
    """Put a workspace to sleep now, unless it is working. The exit code is 1 if any stays awake.

    \b
    Examples:
      idleness sleep my-project
      idleness sleep --all
    """
    if every:
        if force or workspace is not None:
            raise click.UsageError("--all goes with neither a WORKSPACE nor --force")
        return await _sleep_all(fleet, if_due, as_json)
    id = await meant(fleet, workspace, exactly=force)
    try:
        run = await fleet.sleep(id, if_due=if_due, force=force)
    except SleepRefused as refusal:
        raise click.ClickException(plain(f"{id} was not put to sleep: {_why(refusal)}")) from None
    print_json(run.to_dict()) if as_json else click.echo("\n".join(map(plain, _told(id, run))))
    return int(run.phase is not Phase.COMPLETED)


async def _sleep_all(fleet: Fleet, if_due: bool, as_json: bool) -> int:
    runs: list[Run] = []
    refused: dict[str, str] = {}

    async def one_by_one(ids: Iterator[str]) -> None:
        for id in ids:
            try:
                runs.append(run := await fleet.sleep(id, if_due=if_due))
                lines = [*_told(id, run)]
            except IdlenessError as error:
                refused[id] = _why(error)
                lines = [f"{id} was not put to sleep: {refused[id]}."]
            if not as_json:
                click.echo("\n".join(map(plain, lines)))

    after: str | None = None
    while True:
        page = await fleet.workspaces(Selection(state=State.AWAKE), after=after)
        name_unreadable("workspace", page.unreadable)
        ids = iter([view.id for view in page if view.may_sleep])
        async with anyio.create_task_group() as group:
            for _ in range(_AT_ONCE):
                group.start_soon(one_by_one, ids)
        if (after := page.next) is None:
            break
    if as_json:
        print_json({"runs": [run.to_dict() for run in runs], "refused": refused})
    elif not (runs or refused):
        click.echo("No workspace is awake.")
    return int(bool(refused) or any(run.phase is not Phase.COMPLETED for run in runs))


def _why(error: IdlenessError) -> str:
    return sentences.reason(error.reason) if isinstance(error, SleepRefused) else str(error)


def _told(id: str, run: Run) -> Iterator[str]:
    if run.phase is Phase.COMPLETED:
        lapsed = f" Lapsed: {sentences.lapses(run.lapsed)}." * bool(run.lapsed)
        yield f"{id} is asleep{', frozen' * (run.depth is Depth.FROZEN)}.{lapsed}"
    elif run.failure:
        yield f"{id} was not put to sleep: {history.outcome(run)}. The log has more, under run {run.id}."
    else:
        yield f"{id} stays awake: {history.outcome(run)}."
        for blocker in run.verdict.blockers if run.verdict else ():
            yield f"  - {sentences.blocker(blocker, run.at)}"
