"""`idleness runs`."""

from collections.abc import Iterator

import click

from idleness import NotFound, Run
from idleness.records.runs import Receipt
from idleness_adapters.cli.common import json_option, local_time, name_unreadable, on_fleet, plain, print_json
from idleness_adapters.cli.completion import workspace_names
from idleness_adapters.cli.naming import meant
from idleness_adapters.cli.settings import Settings, with_settings
from idleness_adapters.fleet.ports import Fleet
from idleness_adapters.text import history, sentences

_MOST = 1000


@click.command()
@with_settings()
@click.argument("workspace", required=False, shell_complete=workspace_names)
@click.option("--archived", is_flag=True, help="Read the archive of deleted workspaces.")
@click.option(
    "--sweeps", is_flag=True, help=f"Add the sweeps that found WORKSPACE due, of the last {_MOST} runs."
)
@click.option(
    "--limit",
    type=click.IntRange(1, _MOST),
    default=20,
    show_default=True,
    metavar="N",
    help="The most to list.",
)
@json_option
@on_fleet
async def runs(
    fleet: Fleet,
    settings: Settings,
    workspace: str | None,
    archived: bool,
    sweeps: bool,
    limit: int,
    as_json: bool,
) -> None:
    """Show runs and their receipts, newest first. Without WORKSPACE: everybody's, and the sweeps.

    \b
    Example:
      idleness runs my-project --limit 5
    """
    if workspace == "":  # An unset shell variable must not read as "everybody".
        raise NotFound("there is no workspace ''")
    try:
        workspace = await meant(fleet, workspace) if workspace and not archived else workspace
        found = await fleet.runs(workspace, archived=archived, limit=limit)
    except NotFound as error:
        if archived or not await fleet.runs(workspace, archived=True, limit=1):
            raise
        raise NotFound(f"{error}; it was deleted, and --archived shows its runs") from None
    name_unreadable("run", found.unreadable)
    if workspace and sweeps:
        found += [run for run in await fleet.runs(None, limit=_MOST) if workspace in (run.queue or ())]
        found[:] = sorted(found, key=lambda run: (run.at, run.id), reverse=True)[:limit]
    if as_json:
        return print_json({"runs": [run.to_dict() for run in found], "unreadable": found.unreadable})
    if not found:
        click.echo("No runs.")
    for run in found:
        click.secho(plain(_heading(run)), bold=True)
        for line in _details(run):
            click.echo(plain(f"    {line}"))


def _heading(run: Run) -> str:
    subject = f" of {run.workspace_name or run.workspace_id}" if run.workspace_id else ""
    heading = f"{local_time(run.at)}  {run.kind}{subject} ({run.trigger}): {run.phase}"
    return ", ".join(filter(None, (heading, sentences.outcome(run))))


def _details(run: Run) -> Iterator[str]:
    facts = {
        "run": run.id,
        "policy": run.policy_digest,
        "fence": run.fence,
        "failed while": run.failure and run.failure.phase,
        "checkpoint": run.checkpoint,
        "continues": run.continues,
        "deleted": run.archived_at and local_time(run.archived_at),
    }
    yield ", ".join(f"{name} {value}" for name, value in facts.items() if value)
    for receipt in run.receipts:
        status, took = history.status(run, receipt), history.took(receipt)
        yield f"{receipt.action:<15}{status:<11}{took:>5}  {_grounds(receipt)}".rstrip()
    if run.queue:
        yield f"due: {', '.join(run.queue)}"
    for each in run.deferred:
        retry = f", retry at {local_time(each.retry_at)}" if each.retry_at else ""
        yield f"deferred {each.workspace_id}: {each.reason}, evidence {each.evidence_version}{retry}"
    if run.handoff:
        yield f"handed off: {', '.join(run.handoff)}"


def _grounds(receipt: Receipt) -> str:
    """In the codes of `--json` and of the manual's tables."""
    found = (
        receipt.category,
        receipt.verdict and f"{receipt.verdict.reason}, evidence {receipt.evidence_version}",
        receipt.choice and receipt.choice.ground,
        receipt.snapshot_id and f"snapshot {receipt.snapshot_id}",
        receipt.wait_id and f"wait {receipt.wait_id}",
    )
    return ", ".join(str(each) for each in found if each)
