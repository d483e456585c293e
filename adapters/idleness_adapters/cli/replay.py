"""`idleness replay`."""

import json
import sys
from collections.abc import Iterator
from dataclasses import astuple

import click

from idleness import Policy
from idleness.durations import SECOND, Instant
from idleness.evidence.ledger import TURN
from idleness_adapters.cli.common import json_option, plain, print_table
from idleness_adapters.cli.settings import Settings, with_settings
from idleness_adapters.service.page.replayed import replay_page
from idleness_adapters.text import sentences
from idleness_adapters.traces.recording import read_trace
from idleness_adapters.traces.replay import Replay, Sleep, Totals, Work


@click.command()
@with_settings(Policy, db=False)
@click.argument(
    "traces", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, allow_dash=True)
)
@click.option("--totals", "totals_only", is_flag=True, help="Leave out the timelines.")
@click.option("--html", "as_html", is_flag=True, help="Print the timelines as one self-contained page.")
@json_option
def replay(
    settings: Settings, traces: tuple[str, ...], totals_only: bool, as_html: bool, as_json: bool
) -> None:
    """Show when recorded agents would have slept, under any policy, beside a plain turn-end timer.

    With --json it prints one object for each trace, a line each.

    \b
    Example:
      idleness run --observe --record day.jsonl -- claude-agent-acp
      idleness replay day.jsonl --idle-after 5m
    """
    if totals_only + as_html + as_json > 1:
        raise click.UsageError("give only one of --totals, --html and --json")
    read = ((path, read_trace(path)) for path in traces)
    runs = ((path, Replay(lines, settings.policy)) for path, lines in read)
    if as_html:
        sys.stdout.buffer.writelines(map(str.encode, replay_page(read, settings.policy)))
    elif as_json:
        for path, run in runs:
            _print_json(path, run)
    else:
        _print_text(runs, totals_only)


def _print_text(runs: Iterator[tuple[str, Replay]], totals_only: bool) -> None:
    ours, timer = Totals(), Totals()
    for path, run in runs:
        for line in _timeline(path, run):
            if not totals_only:
                click.echo(plain(line))
        ours, timer = _sum(ours, run.totals), _sum(timer, run.timer)
    heading = "", "SLEEPS", "ASLEEP", "THEN WORKED UNPROMPTED"
    print_table([heading, ("idleness", *ours.in_words()), ("turn-end timer", *timer.in_words())])


def _sum(one: Totals, other: Totals) -> Totals:
    return Totals(*map(sum, zip(astuple(one), astuple(other), strict=True)))


def _print_json(path: str, run: Replay) -> None:
    """Piece by piece, because a long trace has many sleeps."""
    opening = f'{{"trace": {json.dumps(path)}, "sleeps": ['
    lead = opening
    for event in run:
        if isinstance(event, Sleep):
            click.echo(lead + event.to_json(), nl=False)
            lead = ", "
    rest = {"beganAt": run.began_at, "endedAt": run.ended_at, "totals": run.totals.to_dict()}
    click.echo(f"{opening * (lead == opening)}], {json.dumps(rest | {'timer': run.timer.to_dict()})[1:]}")


def _timeline(path: str, run: Replay) -> Iterator[str]:
    """Each line is printed when its subject ends."""
    yield path
    for event in run:
        start = run.began_at or 0
        if isinstance(event, Sleep):
            why = (
                sentences.slept(event.reason, event.lapsed) + "; then it worked UNPROMPTED" * event.unprompted
            )
            yield f"{_span(event.at, event.until, start)}  asleep: {why}"
        else:
            yield f"{_span(event.since, event.until, start)}  {_work(event)}"
    if run.remark:
        yield f"  {run.remark}"
    yield ""


def _work(work: Work) -> str:
    if work.source == TURN:
        return "turn"
    return f"  {sentences.source(work.source)}" + (f", until its {work.lapsed}" if work.lapsed else "")


def _span(since: Instant, until: Instant | None, start: Instant) -> str:
    def offset(at: Instant) -> str:
        minutes, seconds = divmod(round((at - start) / SECOND, 1), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:04.1f}"

    return f"  {offset(since):>10} - {'' if until is None else offset(until):>10}"
