"""`idleness replay`."""

import json
from collections.abc import Iterator
from dataclasses import astuple

import click

from idleness import Policy
from idleness.durations import SECOND, Instant, format_duration
from idleness.ledger import TURN
from idleness_adapters import words
from idleness_adapters.acp.replay import Replay, Sleep, Totals, Work
from idleness_adapters.acp.traces import read_trace
from idleness_adapters.cli.common import json_option, plain, print_table
from idleness_adapters.cli.settings import Settings, with_settings


@click.command()
@with_settings(Policy, db=False)
@click.argument(
    "traces", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, allow_dash=True)
)
@click.option("--totals", "totals_only", is_flag=True, help="Leave out the timelines.")
@json_option
def replay(settings: Settings, traces: tuple[str, ...], totals_only: bool, as_json: bool) -> None:
    """Show when recorded agents would have slept, under any policy, beside a plain turn-end timer.

    With --json it prints one object for each trace, a line each.

    \b
    Example:
      idleness run --observe --record day.jsonl -- claude-agent-acp
      idleness replay day.jsonl --idle-after 5m
    """
    ours, timer = Totals(), Totals()
    for path in traces:
        run = Replay(read_trace(path), settings.policy)
        if as_json:
            _print_json(path, run)
            continue
        for line in _timeline(path, run):
            if not totals_only:
                click.echo(plain(line))
        ours, timer = _sum(ours, run.totals), _sum(timer, run.timer)
    if not as_json:
        rows = [
            (name, each.sleeps, format_duration(each.slept_for), each.unprompted)
            for name, each in (("idleness", ours), ("turn-end timer", timer))
        ]
        print_table([("", "SLEEPS", "ASLEEP", "THEN WORKED UNPROMPTED"), *rows])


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
            ending = "" if event.until is None else "; then the agent worked UNPROMPTED" * event.unprompted
            lapsed = f"; lapsed: {words.lapses(event.lapsed)}" if event.lapsed else ""
            why = words.reason(event.reason)
            yield f"{_span(event.at, event.until, start)}  asleep: {why}{lapsed}{ending}"
        elif event.source != "acp_request":
            yield f"{_span(event.since, event.until, start)}  {_work(event, run.policy)}"
    if run.began_at is None:
        yield "  It is empty."
    elif run.verdict is None or not run.verdict.idle:
        yield f"  It never sleeps: {words.reason(run.verdict.reason) if run.verdict else 'it shows no work'}."
    yield ""


def _work(work: Work, policy: Policy) -> str:
    if work.source == TURN:
        return "turn"
    lapse = work.lease.lapse(work.until, policy) if work.lease and work.until else None
    return f"  {words.source(work.source)}" + (f", until its {lapse.bound}" if lapse else "")


def _span(since: Instant, until: Instant | None, start: Instant) -> str:
    def offset(at: Instant) -> str:
        minutes, seconds = divmod(round((at - start) / SECOND, 1), 60)
        return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{seconds:04.1f}"

    return f"  {offset(since):>10} - {'' if until is None else offset(until):>10}"
