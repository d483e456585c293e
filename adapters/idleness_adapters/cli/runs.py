"""`idleness runs`."""

import click

from idleness import Run
from idleness.durations import format_duration
from idleness_adapters import words
from idleness_adapters.cli.common import json_option, local_time, on_fleet, plain, print_json
from idleness_adapters.cli.settings import Settings, with_settings
from idleness_adapters.fleet import Fleet


@click.command()
@with_settings()
@click.argument("workspace", required=False)
@click.option("--archived", is_flag=True, help="Read the archive of deleted workspaces.")
@click.option("--limit", type=click.IntRange(1, 1000), default=20, show_default=True, metavar="N")
@json_option
@on_fleet
async def runs(
    fleet: Fleet, settings: Settings, workspace: str | None, archived: bool, limit: int, as_json: bool
) -> None:
    """Show runs and their receipts, newest first. Without WORKSPACE: everybody's, and the sweeps.

    \b
    Example:
      idleness runs my-project --limit 5
    """
    found = await fleet.runs(workspace, archived=archived, limit=limit)
    if as_json:
        return print_json({"runs": [run.to_dict() for run in found]})
    if not found:
        click.echo("No runs.")
    for run in found:
        subject = f" of {run.workspace_name or run.workspace_id}" if run.workspace_id else ""
        outcome = words.outcome(run)
        heading = f"{local_time(run.at)}  {run.kind}{subject} ({run.trigger}): {run.phase}"
        click.secho(plain(f"{heading}, {outcome}" if outcome else heading), bold=True)
        for line in _details(run):
            click.echo(plain(f"    {line}"))


def _details(run: Run) -> list[str]:
    facts = {
        "run": run.id,
        "policy": run.policy_digest,
        "fence": run.fence,
        "checkpoint": run.checkpoint,
        "continues": run.continues,
        "deleted": run.archived_at and local_time(run.archived_at),
    }
    lines = [", ".join(f"{name} {value}" for name, value in facts.items() if value)]
    for receipt in run.receipts:
        took = "" if receipt.ended_at is None else format_duration(receipt.ended_at - receipt.begun_at)
        note = receipt.category or (receipt.verdict.reason if receipt.verdict else "")
        lines.append(f"{receipt.action:<15}{receipt.status:<10}{took:>6}  {note}".rstrip())
    for each in run.deferred:
        retry = f", retry at {local_time(each.retry_at)}" if each.retry_at else ""
        lines.append(f"deferred {each.workspace_id}: {each.reason}, evidence {each.evidence_version}{retry}")
    return lines
