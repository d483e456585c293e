"""`idleness usage`."""

from datetime import datetime

import click

from idleness_adapters.cli.common import json_option, on_fleet, print_json, print_table
from idleness_adapters.cli.settings import Settings, with_settings
from idleness_adapters.fleet.ports import Fleet
from idleness_adapters.text.usage import as_csv, as_table

_DAY = click.DateTime(["%Y-%m-%d"])


@click.command()
@with_settings()
@click.option("--from", "first", type=_DAY, metavar="DAY", help="The first day. [default: 30 days in all]")
@click.option("--to", "last", type=_DAY, metavar="DAY", help="The last day. [default: today]")
@click.option("--by", metavar="KEY", help="Give each value of this label its own rows.")
@click.option("--csv", "wants_csv", is_flag=True, help="Print CSV.")
@json_option
@on_fleet
async def usage(
    fleet: Fleet,
    settings: Settings,
    first: datetime | None,
    last: datetime | None,
    by: str | None,
    wants_csv: bool,
    as_json: bool,
) -> None:
    """Show the time awake, frozen and stopped, by the day in UTC.

    The time awake is work, the idle interval, kept because a stop would lose something, or unknown.

    \b
    Example:
      idleness usage --by team --from 2026-03-01 --to 2026-03-31 --csv
    """
    if wants_csv and as_json:
        raise click.UsageError("give --csv or --json, not both")
    found = await fleet.usage(first.date() if first else None, last.date() if last else None, by or None)
    if first and first.date() < found.first:
        click.echo(f"idleness: usage from before {found.first} is not kept: see usage_age", err=True)
    if found.unreadable:
        click.echo(f"idleness: {found.unreadable} stored records cannot be read, and are left out", err=True)
    if as_json:
        print_json(found.to_dict())
    elif wants_csv:
        click.echo(as_csv(found), nl=False)
    elif found.rows:
        print_table([*as_table(found)])
    else:
        click.echo("No usage in those days.")
