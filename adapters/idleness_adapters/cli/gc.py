"""`idleness gc`."""

from functools import partial
from pathlib import Path

import click
from pydantic.alias_generators import to_snake

from idleness import Retention, SystemClock
from idleness_adapters.cli.common import json_option, on_fleet, print_json, print_table
from idleness_adapters.cli.settings import Settings, with_settings
from idleness_adapters.files.events import EventLog, InUse
from idleness_adapters.fleet.ports import Fleet


@click.command()
@with_settings(Retention)
@click.option("--dry-run", is_flag=True, help="Report what would be pruned, and change nothing.")
@click.option(
    "--events",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Also move this file's old lines into FILE.1.",
)
@json_option
@partial(on_fleet, runtimes=True)
async def gc(fleet: Fleet, settings: Settings, dry_run: bool, events: Path | None, as_json: bool) -> None:
    """Prune finished runs, old snapshots and all else that nothing needs any more.

    \b
    Example:
      idleness gc --max-age 7d --dry-run
    """
    rotated = None
    if events:
        try:
            with EventLog(events) as file:
                rotated = await file.rotate(SystemClock().now(), settings.retention.max_age, dry_run=dry_run)
        except InUse as error:
            click.echo(f"Left alone: {error}, and rotates it by itself.", err=True)
    pruned = await fleet.gc(settings.retention, dry_run=dry_run)
    if as_json:
        counts = {name: each.to_dict() for name, each in pruned.items()}
        return print_json(
            {"dryRun": dry_run, "pruned": counts, "events": rotated.to_dict() if rotated else None}
        )

    rows = [(to_snake(name).replace("_", " "), each.count, each.bytes) for name, each in pruned.items()]
    print_table([("WOULD PRUNE" if dry_run else "PRUNED", "COUNT", "BYTES"), *rows])
    if kept := sum(each.kept for each in pruned.values()):
        click.echo(
            f"Kept for next time: {kept}."
            " They cannot be read, their discard failed, or --config lacks their runtime."
        )
    if rotated:
        click.echo(
            f"{'Would move' if dry_run else 'Moved'} {rotated.moved} lines"
            f" ({rotated.bytes} bytes, {rotated.malformed} malformed)"
            f" to {events}.1, which drops its oldest {rotated.dropped}."
        )
