"""`idleness wake`."""

import secrets
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

import click

from idleness import SystemClock
from idleness.durations import SECOND, Duration, Instant
from idleness_adapters.cli.common import json_option, local_time, on_fleet, plain, print_json
from idleness_adapters.cli.completion import workspace_names
from idleness_adapters.cli.naming import meant
from idleness_adapters.cli.settings import DurationType, Settings, with_settings
from idleness_adapters.fleet.ports import Fleet
from idleness_adapters.text import troubles


class _TimeType(click.ParamType[int]):
    """A time with no zone is local, and one with no date is the next such."""

    name = "time"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        now, text = datetime.now(), value.strip()
        with suppress(ValueError):
            clock = datetime.strptime(text, "%H:%M:%S" if text.count(":") > 1 else "%H:%M")
            today = datetime.combine(now, clock.time())
            text = (today if today > now else today + timedelta(days=1)).isoformat()
        try:
            at = datetime.fromisoformat(text).timestamp()
        except (ValueError, OverflowError):
            self.fail(
                f"{value!r} is not a time: give one such as 09:00 or 2027-03-01T09:00+01:00", param, ctx
            )
        if at < now.timestamp():
            self.fail(f"{value!r} has passed", param, ctx)
        return round(at * SECOND)


@click.command()
@with_settings()
@click.argument("workspace", required=False, shell_complete=workspace_names)
@click.option("--in", "delay", type=DurationType(), help="Set an alarm for this long from now.")
@click.option("--at", type=_TimeType(), help="Set an alarm, such as 09:00 or 2027-03-01T09:00+01:00.")
@click.option("--key", help="A name for the alarm, by which to move it or cancel it.")
@click.option("--cancel", metavar="KEY", help="Cancel an alarm. `why` lists them.")
@json_option
@on_fleet
async def wake(
    fleet: Fleet,
    settings: Settings,
    workspace: str | None,
    delay: Duration | None,
    at: Instant | None,
    key: str | None,
    cancel: str | None,
    as_json: bool,
) -> None:
    """Wake a workspace, now or at a set time, and start a full idle interval.

    \b
    Examples:
      idleness wake my-project
      idleness wake my-project --at 08:55
    """
    if sum(each is not None for each in (delay, at, cancel)) > 1 or (key and delay is None and at is None):
        raise click.UsageError("give one of --in, --at and --cancel; --key goes with the first two")
    workspace = await meant(fleet, workspace)
    if delay is not None:
        at = SystemClock().now() + delay
    if cancel is not None:
        await fleet.cancel_alarm(workspace, cancel)
        click.echo(f"Cancelled {plain(cancel)}.")
    elif at is not None:
        alarm = await fleet.set_alarm(workspace, key or f"alarm-{secrets.token_hex(3)}", at)
        said = f"{plain(workspace)} will be woken at {local_time(at)}, by {plain(alarm.key)}."
        print_json(alarm.to_dict()) if as_json else click.echo(said)
    else:
        view = await fleet.wake(workspace)
        print_json(view.to_dict()) if as_json else click.echo(f"{plain(workspace)} is awake.")
        for sentence in troubles.of_its_group(view):
            click.echo(plain(sentence), err=True)
