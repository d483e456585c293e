"""`idleness status`."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import click

from idleness import Invalid, Selection, State
from idleness.controller.controller import Summary
from idleness.durations import format_duration
from idleness_adapters.cli.common import json_option, name_unreadable, on_fleet, print_json, print_table
from idleness_adapters.cli.settings import Settings, with_settings
from idleness_adapters.fleet.ports import Fleet
from idleness_adapters.text import counts, explaining
from idleness_adapters.text.views import WorkspaceView

_MISSING = "missing"
_COLUMNS: dict[str, Callable[[WorkspaceView], object]] = {
    "WORKSPACE": lambda view: view.id,
    "STATE": explaining.condition,
    "FOR": lambda view: format_duration(view.now - view.state_since),
    "SLEEPS": lambda view: view.sleeps,
    "SLEPT": lambda view: format_duration(view.slept_for),
    "LOSSES": lambda view: view.losses or "",
    "NAME": lambda view: view.name or "",
    "GROUP": lambda view: view.group or "",
    "AGENT": explaining.agent,
    "CONNECTED": explaining.connected,
    "FOLDER": explaining.folder,
    "MEMORY": lambda view: "" if view.memory is None else explaining.size(view.memory),
    "WHY": lambda view: "needs attention: " * bool(view.attention) + explaining.in_brief(view),
}


@click.command()
@with_settings()
@click.option(
    "--search", default="", metavar="WORDS", help="Only those with these in their id, name or labels."
)
@click.option("--label", "labels", multiple=True, metavar="KEY=VALUE", help="Only those with this label.")
@click.option(
    "--state", type=click.Choice([*map(str, State), _MISSING]), help="Only workspaces in this state."
)
@click.option("--working/--idle", default=None, help="Only the awake ones that something holds, or the rest.")
@click.option("--flagged", is_flag=True, help="Only workspaces that need attention.")
@click.option(
    "--limit",
    type=click.IntRange(1, 1000),
    default=200,
    show_default=True,
    metavar="N",
    help="The most to list.",
)
@click.option("--all", "show_ended", is_flag=True, help="Also list workspaces whose proxy has ended.")
@json_option
@on_fleet
async def status(
    fleet: Fleet,
    settings: Settings,
    search: str,
    labels: tuple[str, ...],
    state: str | None,
    working: bool | None,
    flagged: bool,
    limit: int,
    show_ended: bool,
    as_json: bool,
) -> None:
    """List the workspaces, and what keeps each awake.

    \b
    Examples:
      idleness status --state asleep
      idleness status --search 'zebra migration' --label team=payments
    """
    selection = Selection(
        state=State(state) if state and state != _MISSING else None,
        missing=state == _MISSING if state else None,
        working=working,
        flagged=flagged,
        labels=[*map(_key_and_value, labels)],
        text=search,
        ended=None if show_ended else False,
    )
    summary = await fleet.summary()
    views = await fleet.workspaces(selection, limit=limit)
    if views.unreadable:  # Reading them has flagged them.
        summary = await fleet.summary()
    name_unreadable("workspace", views.unreadable)
    # What was observed of a proxy is of most interest once it has ended.
    ended = (
        [] if show_ended or not summary.ended else await fleet.workspaces(Selection(ended=True), limit=1000)
    )
    would = _observed([*views, *ended])
    freed = await fleet.memory_freed()
    if as_json:
        totals = summary.to_dict() | {"observed": would, "memoryFreed": freed}
        listed = [view.to_dict() for view in views]
        return print_json({"workspaces": listed, "summary": totals, "unreadable": views.unreadable})

    if not (summary.ended or any(summary.states.values())):
        click.echo("No workspaces yet. Start one with: idleness run -- AGENT")
    elif views:
        columns = [[name, *map(cell, views)] for name, cell in _COLUMNS.items()]
        print_table([*zip(*(each for each in columns if set(each[1:]) != {""}), strict=True)])
        more = views.next and await fleet.workspaces(selection, after=views.next, limit=1)
        if search or labels:
            click.echo(f"{counts.matches(await fleet.count(selection) if more else len(views))}.")
        click.echo(f"These are the first {len(views)}: search, or raise --limit.\n" if more else "")
    elif (search or labels or state or flagged or working is not None) and not views.unreadable:
        click.echo("No workspace matches.\n")
    for line in _totals(summary, freed, would):
        click.echo(line)


def _key_and_value(label: str) -> tuple[str, str]:
    key, equals, value = label.partition("=")
    if not (key and equals):
        raise Invalid("--label", "write it as KEY=VALUE")
    return key, value


def _observed(views: Sequence[WorkspaceView]) -> dict[str, Any] | None:
    observed = [view.observed.ended(view.now, prompted=True) for view in views if view.observed]
    totals = {
        "sleeps": sum(each.sleeps for each in observed),
        "unprompted": sum(each.unprompted for each in observed),
        "sleptFor": sum(each.slept_for for each in observed),
    }
    return totals if observed else None


def _totals(summary: Summary, freed: int | None, would: dict[str, Any] | None) -> Iterator[str]:
    if totals := counts.totals(summary):
        yield f"{totals}."
    if freed:
        yield f"Sleep is saving {explaining.size(freed)} now."
    if summary.flagged:
        yield f"Needing attention: {summary.flagged}. `idleness status --flagged` lists them."
    if summary.paused:
        yield "Scheduled sleeps are paused, until `idleness resume`."
    if would:
        yield (
            f"Observed: {would['sleeps']} sleeps would have saved {format_duration(would['sleptFor'])};"
            f" after {would['unprompted']} of them the agent worked unprompted."
        )
